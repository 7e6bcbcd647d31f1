"""Picks the subcommand, and turns every user error into one line and an exit status."""

import argparse
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

from secureio.cli.common import BAD_USAGE, REFUSED, add_config_arguments
from secureio.config.errors import ConfigError
from secureio.guard.errors import MissingExtra, printable

COMMANDS = {
    "explain": "show why the guard opens or refuses a path",
    "scan": "list all that the guard would refuse in a tree",
    "doctor": "show the settings in force, what the kernel offers, and what conflicts",
    "run": "run a command as a confined job",
    "clean": "remove a finished job's directories",
    "run-as": "show the account that a submitter's jobs run as",
    "credential": "make signing keys and job credentials",
    "getent": "print the passwd and group lines of each running job",
    "jobs": "list the jobs on this node",
    "hosts": "show this node's status, load and thresholds",
    "governor": "suspend and resume jobs by load",
}


def build_parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="secureio", allow_abbrev=False)
    subparsers = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:  # importing every command would slow each job's launch
            module = importlib.import_module(f"secureio.cli.{name.replace('-', '_')}")
            add_config_arguments(subparser)
            module.add_arguments(subparser)
            subparser.set_defaults(handler=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot show is no error
    handler = logging.StreamHandler()
    # A command reports a refusal itself; the guard's log line would say it twice.
    handler.addFilter(lambda record: not hasattr(record, "refusal"))
    logging.basicConfig(format="secureio: %(message)s", level=logging.WARNING, handlers=[handler])
    try:
        if not words:
            build_parser(None).print_help(sys.stderr)
            return BAD_USAGE
        args = build_parser(words[0]).parse_args(words)
        status: int = args.handler(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (ConfigError, MissingExtra, ValueError) as error:
        return _fail(error, BAD_USAGE)
    except OSError as error:
        return _fail(error, REFUSED)
    return status


def _fail(error: Exception, status: int) -> int:
    print(f"secureio: {printable(str(error))}", file=sys.stderr)
    return status
