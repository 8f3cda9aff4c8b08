"""The entry point of the `joint` command."""

from collections.abc import Sequence

from joint import __version__
from joint.cli import align, asr, data, models, serve, speaker, tts
from joint.cli.command import CommandParser, run_command


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv[1:]`, and return its exit status."""
    parser = CommandParser(prog="joint", description="Transcribe, synthesize, recognize speakers and convert voices.")
    parser.add_argument("--version", action="version", version=f"joint {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (asr, align, tts, speaker, data, models, serve):
        module.add_commands(subparsers)
    return run_command(parser, argv)
