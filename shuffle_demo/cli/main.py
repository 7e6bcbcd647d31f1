"""Picks the subcommand, and turns every user error into one line and an exit status."""

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

from secureio import MissingExtra, printable
from shuffle_demo.cli import demo, fetch, jobs, register, serve, unregister
from shuffle_demo.cli.common import BAD_USAGE, REFUSED, add_config_arguments

_COMMANDS = (demo, serve, register, unregister, jobs, fetch)


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"shuffle-demo: {printable(record.getMessage())}"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="shuffle-demo",
        description="A MapReduce shuffle server that reads every spill through secureio. Start with `demo`.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(
            name, help=module.SUMMARY, description=module.SUMMARY, allow_abbrev=False
        )
        module.add_arguments(command)
        add_config_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _prepare_streams() -> None:
    """A closed stream's number would go to the next file or socket, and the log with it."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # text that the locale cannot show is no error


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    # Whoever catches a refusal reports it; the guard's own record would say it twice.
    handler.addFilter(lambda record: not hasattr(record, "refusal"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)


def main(argv: Sequence[str] | None = None) -> int:
    _prepare_streams()
    _log_to_stderr()
    args = build_parser().parse_args(argv)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (MissingExtra, ValueError, OSError) as error:
        logging.getLogger("shuffle_demo").error("%s", error)
        return REFUSED if isinstance(error, OSError) else BAD_USAGE
    return status
