"""`mkdir`, and tenant labels."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from secureio import ANY, MissingExtra, Policy, Root
from tests.guard.helpers import SECRET, directory, link, mode_of, outcome, put, refused, snapshot
from tests.guard.kernels import KERNELS, block, degrade, mount
from tests.support.processes import ALICE, BOB, SERVICE, SERVICE_GROUP, in_child, private_mounts

LABEL = "security.secureio.tenant"


@pytest.mark.root
def test_exist_ok_refuses_a_strangers_directory(root, public_dir):
    directory(public_dir / "predictable", 0o777, ALICE)
    os.makedirs(public_dir / "predictable", exist_ok=True)
    with refused("OWNER"):
        root.mkdir("predictable", exist_ok=True)
    with refused("OWNER"):
        root.mkdir("predictable", exist_ok=True, owner=BOB)
    root.mkdir("predictable", exist_ok=True, owner=ALICE)
    root.mkdir("predictable", exist_ok=True, dir_owner=ANY)
    assert mode_of(public_dir / "predictable") == 0o777


@pytest.mark.root
def test_parents_that_are_made_get_the_owner_and_those_that_exist_are_left(root, public_dir):
    directory(public_dir / "a")
    root.mkdir("a/b/c/", 0o2750, parents=True, owner=ALICE, group=SERVICE_GROUP)
    found = {
        name: (mode & 0o7777, uid, gid) for name, (mode, uid, gid, _) in snapshot(public_dir / "a").items()
    }
    made = (0o2750, ALICE, SERVICE_GROUP)
    assert found == {".": (0o755, 0, 0), "b": made, "b/c": made}


def test_parents_are_made_behind_a_link_that_stays_inside(public_dir):
    link(public_dir / "a/link", "../b")
    directory(public_dir / "b")
    with Root(public_dir, Policy(owner=ANY, symlinks=True)) as root:
        root.mkdir("a/link/c/d", parents=True)
    assert (public_dir / "b/c/d").is_dir()


@pytest.mark.root
@pytest.mark.parametrize(
    ("uid", "groups", "can_unshare", "mode"),
    [
        (0, [], True, 0o2750),
        (ALICE, [SERVICE_GROUP], True, 0o2750),
        (ALICE, [], True, 0o2750),
        (ALICE, [], False, 0o2700),
    ],
)
def test_an_inherited_setgid_bit_is_kept(public_dir, uid, groups, can_unshare, mode):
    directory(public_dir, 0o2755, ALICE, SERVICE_GROUP)

    def make():
        if not can_unshare:
            block("unshare")
        os.umask(0o077)
        Root(public_dir, Policy(owner=ANY)).mkdir("a/b", 0o750, parents=True)
        assert os.umask(0) == 0o077

    in_child(make, uid=uid, groups=groups)
    for name in ("a", "a/b"):
        assert (mode_of(public_dir / name), os.stat(public_dir / name).st_gid) == (mode, SERVICE_GROUP)


def test_callers_may_make_the_same_directories_at_once(root, public_dir):
    def make(worker):
        for number in range(50):
            root.mkdir(f"{number}/a/{worker}", 0o775, parents=True, exist_ok=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(make, range(4)))
    assert len(snapshot(public_dir)) == 1 + 50 * 6


@pytest.mark.root
@pytest.mark.parametrize("swapped_in", ["roots", "strangers", "link"])
def test_a_directory_swapped_in_after_mkdir_is_not_given_away(root, public_dir, monkeypatch, swapped_in):
    put(public_dir / "roots/secret", SECRET)
    directory(public_dir / "strangers", uid=BOB)
    link(public_dir / "link", directory(public_dir / "empty"))
    held = [os.open(public_dir / name, os.O_PATH) for name in ("roots", "strangers", "empty")]

    def swap(name, mode, *, dir_fd):
        os.rename(public_dir / swapped_in, name, dst_dir_fd=dir_fd)

    monkeypatch.setattr(os, "mkdir", swap)
    assert outcome(root.mkdir, "new", owner=ALICE)[0] in ("ENOTEMPTY", "OWNER", "SYMLINK")
    assert [os.fstat(fd).st_uid for fd in held] == [0, BOB, 0]
    for fd in held:
        os.close(fd)


@pytest.mark.root
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_missing_or_different_label_is_refused(root, public_dir, kernel):
    root.mkdir("alices", 0o750, owner=ALICE, group=SERVICE, tenant="alice")
    assert os.getxattr(public_dir / "alices", LABEL) == b"alice"  # the stored format
    directory(public_dir / "unlabelled")
    os.setxattr(directory(public_dir / "forged"), "user.secureio.tenant", b"alice")

    def as_service():
        return {
            (name, tenant): {
                outcome(root.subroot, name, tenant=tenant)[0],
                outcome(Root, public_dir / name, root.policy, tenant=tenant)[0],
                outcome(root.mkdir, name, exist_ok=True, dir_owner=ANY, tenant=tenant)[0],
            }
            for name, tenant in expected
        }

    expected = {
        ("alices", "alice"): {"ok"},
        ("alices", "bob"): {"TENANT"},
        ("alices", "alic"): {"TENANT"},
        ("unlabelled", "alice"): {"TENANT"},
        ("forged", "alice"): {"TENANT"},
    }
    assert in_child(lambda: degrade(kernel) or in_child(as_service, uid=SERVICE)) == expected


@pytest.mark.root
def test_only_root_writes_a_label_and_anyone_reads_it(root, public_dir):
    root.mkdir("job", 0o700, owner=ALICE, tenant="alice")

    def as_owner():
        relabel = outcome(os.setxattr, public_dir / "job", LABEL, b"bob")[0]
        return relabel, outcome(root.mkdir, "job/inner", tenant="bob")[0], os.listdir(public_dir / "job")

    assert in_child(as_owner, uid=ALICE) == ("EPERM", "EPERM", [])
    assert in_child(lambda: outcome(root.subroot, "job", tenant="alice")[0], uid=SERVICE) == "ok"


@pytest.mark.root
def test_a_file_system_without_labels_refuses(public_dir):
    def on_ramfs():
        private_mounts()
        mount("-t", "ramfs", "none", public_dir)
        Root(public_dir, Policy(owner=ANY), tenant="alice")

    with refused("TENANT") as caught:
        in_child(on_ramfs)
    assert "cannot be stored" in str(caught.value)


def test_without_the_extra_the_check_is_an_error(root, monkeypatch):
    monkeypatch.setitem(sys.modules, "xattr", None)
    with pytest.raises(MissingExtra, match=r"secureio\[labels\]"):
        root.subroot(".", tenant="alice")
