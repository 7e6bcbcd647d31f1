"""Hadoop's own classes as a test client, and the fixtures that they made. Use the `hadoop` marker."""

import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

HADOOP = Path(__file__).resolve().parents[1] / "hadoop"
FIXTURES = HADOOP / "fixtures"
FIXTURE_JOBS = json.loads((FIXTURES / "expected.json").read_text())["jobs"]
VECTORS = json.loads((FIXTURES / "vectors.json").read_text())


class Fetched(NamedTuple):
    status: int  # 0 fine, 1 the shuffle failed, 3 deadline, 4 finished only after failed fetches
    report: dict  # maps, bytes, records, sha256 and sum256; or error
    log: str


def oracle(*arguments, class_path=None):
    environment = os.environ | ({"EXTRA_CP": str(class_path)} if class_path else {})
    command = [HADOOP / "oracle" / "hadoop-oracle", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def real_fetch(
    port, job, reduce, maps, *, secret=None, token_file=None, codec=None, settings=None, class_path=None
):
    """Runs a reducer's whole shuffle against 127.0.0.1. Keys must be Text."""
    arguments = ["--port", port, "--job", job, "--reduce", reduce, "--maps", ",".join(maps), "--timeout", 120]
    arguments += ["--token-file", token_file] if token_file else ["--secret-hex", secret.hex()]
    arguments += ["--codec", codec] if codec else []
    # The oracle's own short waits would count a loaded machine as a failed fetch.
    waits = {f"mapreduce.reduce.shuffle.{wait}.timeout": 30_000 for wait in ("connect", "read")}
    for key, value in (waits | (settings or {})).items():
        arguments += ["-D", f"{key}={value}"]
    done = oracle("RealFetch", *arguments, class_path=class_path)
    assert done.stdout, f"RealFetch did not run:\n{done.stderr}"
    return Fetched(done.returncode, json.loads(done.stdout.splitlines()[-1]), done.stderr)


def conf_dump(files, keys=()):
    """What Hadoop's Configuration reads from these XML files."""
    done = oracle("ConfDump", ",".join(map(str, files)), *keys)
    assert done.stdout, f"ConfDump did not run:\n{done.stderr}"
    return json.loads(done.stdout)
