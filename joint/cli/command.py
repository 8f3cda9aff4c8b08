"""Parsing and dispatch of a subcommand, and its exit status."""

import argparse
import io
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from joint.cli.console import EXIT_USAGE_ERROR, discard_stdout, guard_stdout, report_error
from joint.errors import INSTALL_TRAIN_EXTRA, JointError
from joint.plugins import import_plugins
from joint.signals import unwind_on_termination

_EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 130, 141
Handler = Callable[[argparse.Namespace], int | None]


class CommandParser(argparse.ArgumentParser):
    """An argument parser that reports usage errors in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(EXIT_USAGE_ERROR, f"{self.prog}: {message} (see {self.prog} --help)\n")


def add_command(subparsers: Any, name: str, handler: Handler) -> argparse.ArgumentParser:
    """Add the subcommand `name` to `subparsers`, and return its parser. The docstring of `handler` is its help."""
    parser: argparse.ArgumentParser = subparsers.add_parser(name, help=handler.__doc__, description=handler.__doc__)
    parser.set_defaults(handler=handler)
    return parser


def run_command(parser: CommandParser, argv: Sequence[str] | None, packages: Sequence[str] = ("joint",)) -> int:
    """Parse `argv`, enable the loggers of `packages`, import plugins and call the handler. Return the exit status."""
    for stream, errors in ((sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):  # on Windows a pipe defaults to the ANSI code page
            stream.reconfigure(encoding="utf-8", errors=errors)
    args = parser.parse_args(argv)
    for log in map(logging.getLogger, packages):
        log.handlers, log.level = [logging.StreamHandler()], logging.INFO
    try:
        with unwind_on_termination():
            import_plugins(getattr(args, "plugin", ()))
            status = int(args.handler(args) or 0)
        with guard_stdout():
            print(end="", flush=True)
        return status
    except BrokenPipeError:
        discard_stdout()
        return _EXIT_BROKEN_PIPE
    except (JointError, OSError) as error:
        return report_error(error)
    except ModuleNotFoundError as error:  # the base installation has only the dependencies of inference
        message = f"this command needs {error.name}, which is not installed: {INSTALL_TRAIN_EXTRA}"
        return report_error(JointError(message))
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
