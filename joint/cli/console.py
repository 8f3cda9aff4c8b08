"""Printing of results and errors, with failed writes to standard output reported as errors."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from joint.errors import AudioError, JointError
from joint.files import convert_write_errors

EXIT_USAGE_ERROR = 2


@contextmanager
def guard_stdout() -> Iterator[None]:
    """Report a failed write in the block as an error of standard output."""
    try:
        with convert_write_errors("standard output"):
            yield
    except JointError:
        discard_stdout()
        raise


def discard_stdout() -> None:
    """Redirect standard output to the null device, so that the flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_line(text: object) -> None:
    """Print `text` to standard output and flush it."""
    with guard_stdout():
        print(text, flush=True)


def report_error(error: Exception) -> int:
    """Print each line of `error` to standard error, and return the exit status."""
    print(*(f"joint: {line}" for line in str(error).splitlines()), sep="\n", file=sys.stderr)
    return EXIT_USAGE_ERROR


def print_file_results(
    files: Sequence[str],
    process_file: Callable[[str], str],
    format_failure: Callable[[str, str], str] = lambda file, message: "",
    worker_count: int = 1,
    skip_empty: bool = False,
) -> int:
    """Print `process_file(file)` for each of `files` in order, using `worker_count` threads. Return the exit status.

    An `AudioError` is reported and the remaining files are processed. With several files, the failed one prints
    `format_failure(file, message)`, so that output lines stay aligned with `files`. `skip_empty` omits empty lines.
    """

    def print_result(text: str) -> None:
        if text or not skip_empty:
            print_line(text)

    status, pool = 0, ThreadPoolExecutor(worker_count)
    getters = [
        pool.submit(process_file, file).result if worker_count > 1 else partial(process_file, file) for file in files
    ]
    try:
        for file, get_result in zip(files, getters, strict=True):
            try:
                print_result(get_result())
            except AudioError as error:
                status = report_error(error)
                if len(files) > 1:
                    print_result(format_failure(file, str(error)))
    finally:
        pool.shutdown(cancel_futures=True)
    return status
