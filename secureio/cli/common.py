"""Options and output that the subcommands share."""

import argparse
import json

from secureio.config.config import Config

FINE, REFUSED, BAD_USAGE = 0, 1, 2


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--conf", action="append", default=[], metavar="PATH", help="a configuration file or folder"
    )
    parser.add_argument(
        "-D",
        dest="overrides",
        action="append",
        default=[],
        type=_key_and_value,
        metavar="KEY=VALUE",
        help="set one setting",
    )


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def load_config(args: argparse.Namespace, *, root_only: bool = False) -> Config:
    return Config.load(*args.conf, overrides=dict(args.overrides), root_only=root_only)


def name_or_id(text: str) -> str | int:
    return int(text) if text.isascii() and text.isdigit() else text


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2))


def _key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value
