"""`jobs`: lists registrations, without their secrets. One that is damaged hides no other."""

import argparse
import json

from shuffle_demo.cli import common
from shuffle_demo.formats.writable import FormatError
from shuffle_demo.store.registry import Registry

SUMMARY = "list the registered jobs"

_COLUMNS = ("job", "user", "uid", "state")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_state_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    common.load_config(args)  # no setting applies, but a bad --conf is an error to every command
    registry = Registry(args.state_dir, for_service=True)
    rows: list[tuple[str, str | None, int | None, str]] = []
    for job in registry.job_ids():
        try:
            if registration := registry.get(job):
                rows.append((job, registration.user, registration.uid, "registered"))
        except (OSError, FormatError) as error:
            common.log.warning("%s", error)
            rows.append((job, None, None, "unreadable"))
    if args.json:
        print(json.dumps([dict(zip(_COLUMNS, row, strict=True)) for row in rows], indent=2))
    else:
        common.print_table([[column.upper() for column in _COLUMNS], *rows])
    return common.FINE if all(user for _, user, _, _ in rows) else common.REFUSED
