"""`joint serve`."""

import argparse
import os
import signal
from typing import Any

from joint.cli.command import add_command
from joint.cli.options import add_model_options, load_model, parse_positive_int
from joint.serve.settings import ServerSettings
from joint.signals import HANGUP_SIGNALS, handle_signals

_LIMIT_OPTIONS = {
    "workers": "number of inference steps that run concurrently",
    "queue": "maximum number of concurrent requests; further ones get status 429",
    "max_megabytes": "maximum request size",
    "max_seconds": "maximum duration of a recording or a live stream",
    "timeout": "seconds after which a client that sends or reads nothing is dropped",
    "shutdown_timeout": "seconds that requests in progress get to finish after a signal",
}


def add_commands(subparsers: Any) -> None:
    """Add `serve` to `subparsers`."""
    parser = add_command(subparsers, "serve", run_serve)
    parser.add_argument(
        "--host", default=ServerSettings.host, help="a non-loopback one needs an API key (default: %(default)s)"
    )
    parser.add_argument(
        "--port", type=_parse_port, metavar="N", help=f"0 for any free port (default: {ServerSettings.port})"
    )
    parser.add_argument(
        "--grpc-port",
        type=_parse_port,
        metavar="N",
        help=f"0 for any free port (default: {ServerSettings.grpc_port}, or any if --port is given)",
    )
    parser.add_argument("--api-key", metavar="KEY", help="default: $JOINT_API_KEY, which `ps` does not show")
    for name, description in _LIMIT_OPTIONS.items():
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=parse_positive_int,
            default=getattr(ServerSettings, name),
            metavar="N",
            help=f"{description} (default: %(default)s)",
        )
    add_model_options(parser, with_decoder=True, with_vocoder=True, with_store=True)


def run_serve(args: argparse.Namespace) -> None:
    """Serve the model over HTTP and gRPC, with a web page."""
    from joint.serve.server import Server, warm_up_model

    port, grpc_port = (ServerSettings.port, ServerSettings.grpc_port) if args.port is None else (args.port, 0)
    settings = ServerSettings(
        args.host,
        port,
        grpc_port if args.grpc_port is None else args.grpc_port,
        args.api_key or os.environ.get("JOINT_API_KEY"),
        **{name: getattr(args, name) for name in _LIMIT_OPTIONS},
    )
    server = Server(lambda: warm_up_model(load_model(args)), settings)
    # uvicorn shuts down on SIGINT and SIGTERM, then raises the signal again for the previous handler.
    with handle_signals([signal.SIGTERM], signal.SIG_DFL), handle_signals(HANGUP_SIGNALS, server.handle_exit):
        server.run()


def _parse_port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, not {text!r}")
    return int(text)
