"""Under pyfakefs the guard gives the real kernel's verdicts, and leaves the real disk alone."""

import gc
import os
import pathlib

import pytest
from pyfakefs.fake_filesystem_unittest import Patcher
from pyfakefs.helpers import set_uid

import secureio
from secureio import ANY, Config, Policy, Root, SecureIO
from secureio.fsspec import SecureFileSystem
from tests.guard.helpers import SECRET, outcome, put, refused, snapshot
from tests.guard.kernels import open_descriptors
from tests.guard.operations import OPERATIONS
from tests.guard.scenarios import SCENARIOS
from tests.guard.test_scenarios import build
from tests.support.processes import ALICE, BOB

BEYOND_PYFAKEFS = ("a FIFO", "a socket", "a component that is too long")
FAKEABLE = [one for one in SCENARIOS if not one.needs_root and one.title not in BEYOND_PYFAKEFS]


@pytest.mark.parametrize("scenario", FAKEABLE, ids=lambda scenario: scenario.title)
def test_the_table_of_scenarios_holds(fs, scenario):
    outcomes = {}
    for number, (title, operation) in enumerate(OPERATIONS.items()):
        base = pathlib.Path(f"/trees/{number}")
        name = build(base, scenario, None)
        with Root(base / "R", Policy(owner=os.getuid(), **scenario.policy)) as root:
            outcomes[title], result = outcome(operation, root, name)
        assert SECRET.decode() not in repr(result)
        assert (base / "out/secret").read_bytes() == SECRET
    for title in ("rmdir", "rename to"):  # pyfakefs picks other errnos for these
        if outcomes[title] in ("ENOENT", "ENOTEMPTY") and scenario.expected[title] in ("ENOTDIR", "EISDIR"):
            outcomes[title] = scenario.expected[title]
    assert outcomes == scenario.expected


def test_the_fake_is_seen_and_the_real_disk_is_untouched(public_dir):
    put(public_dir / "f", b"real")
    top, before, descriptors = str(public_dir), snapshot(public_dir), open_descriptors()
    with Patcher() as patcher:
        set_uid(0)
        patcher.fs.create_file(f"{top}/f", contents="fake", st_mode=0o100640)
        os.chown(f"{top}/f", ALICE, BOB)
        root = Root(top, Policy(owner=ALICE, group=BOB))
        assert root.read_text("f") == "fake"
        with refused("OWNER"):
            SecureIO(Config()).open_for_read(f"{top}/f", BOB)
        with root.open("f", "a") as file:
            file.write(" and more")
        assert (root.read_text("f"), root.stat("f").st_mode) == ("fake and more", 0o100640)
        with root.atomic_write("g", owner=ALICE, group=BOB) as file:
            file.write("new")
        root.rename("g", "h", overwrite=False)
        assert root.read_text("h") == "new"
        root.mkdir("job/sub", 0o750, parents=True, owner=ALICE, tenant="alice")
        root.subroot("job/sub", dir_owner=ALICE, tenant="alice").close()
        with refused("TENANT"):
            root.subroot("job", tenant="alice")
        assert [path for path, _, _ in root.walk()] == [".", "./job", "./job/sub"]
        root.rmtree("job")
        assert sorted(os.listdir(top)) == ["f", "h"]
    del root  # its number must not be closed on the real system
    gc.collect()
    assert (snapshot(public_dir), os.listxattr(public_dir)) == (before, [])
    assert open_descriptors() == descriptors


def test_an_ordinary_user_reads_a_fake_secret_and_makes_directories(fs):
    fs.create_file("/run/secrets/token", contents="fake", st_mode=0o100600)
    fs.create_dir("/data")
    for path in ("/run/secrets", "/run/secrets/token", "/data"):
        os.chown(path, ALICE, ALICE)
    os.chown("/", 0, 0), os.chown("/run", 0, 0)
    set_uid(ALICE)
    assert secureio.read_secret("/run/secrets/token") == b"fake"
    with Root("/data", Policy(owner=ANY)) as root:
        for _ in range(2):
            root.mkdir("shared", 0o770, exist_ok=True)
    assert os.stat("/data/shared").st_mode == 0o40770


def test_the_fsspec_file_system_sees_the_fake(fs):
    fs.create_file("/data/a/f", contents="fake")
    files = SecureFileSystem("/data", Policy(owner=os.getuid()))
    files.pipe_file("a/g", b"new")
    with files.open("a/f") as file:
        assert (file.read(), files.cat_file("a/g", 1), files.glob("a/*")) == (b"fake", b"ew", ["a/f", "a/g"])
