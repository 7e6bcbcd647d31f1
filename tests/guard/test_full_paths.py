"""Which links a full path follows, and what `read_secret` accepts."""

import os
import subprocess

import pytest

import secureio
from secureio import ANY, Policy, Refused, Root, read_secret
from tests.guard.helpers import SECRET, directory, link, outcome, put, refused
from tests.guard.kernels import KERNELS, degrade
from tests.support.processes import ALICE, BOB, CLONE_NEWUSER, SERVICE, in_child, unshare


def read(path, **options):
    with secureio.open(path, "rb", **{"owner": ANY} | options) as file:
        return file.read()


def read_by_root(path, **options):
    with Root(path.parent, Policy(owner=ANY), **options) as root:
        return root.read_bytes(path.name)


@pytest.mark.root
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("link_owner", "dir_owner", "dir_mode", "link_owners", "verdict"),
    [
        (0, 0, 0o755, (), "ok"),
        (0, 0, 0o1777, (), "ok"),
        (0, 0, 0o777, (), "SYMLINK"),
        (0, 0, 0o775, (), "SYMLINK"),
        (0, ALICE, 0o755, (), "SYMLINK"),
        (0, ALICE, 0o1777, (), "SYMLINK"),
        (ALICE, 0, 0o755, (), "SYMLINK"),
        (SERVICE, SERVICE, 0o755, (), "SYMLINK"),  # jobs may run as the service's own uid
        (SERVICE, SERVICE, 0o755, [SERVICE], "ok"),
        (SERVICE, 0, 0o755, SERVICE, "ok"),
        (ALICE, SERVICE, 0o755, [SERVICE], "SYMLINK"),
    ],
)
def test_whose_links_are_followed(public_dir, kernel, link_owner, dir_owner, dir_mode, link_owners, verdict):
    put(public_dir / "real/f", SECRET)
    holder = directory(public_dir / "holder", dir_mode, dir_owner)
    paths = [link(holder / "relative", "../real", link_owner) / "f"]
    paths.append(link(holder / "absolute", public_dir / "real", link_owner) / "f")
    last = link(holder / "last", "../real/f", link_owner)

    def as_service():
        assert {path.read_bytes() for path in [*paths, last]} == {SECRET}
        found = [outcome(call, p, link_owners=link_owners) for p in paths for call in (read, read_by_root)]
        return {*found, outcome(read, last, link_owners=link_owners)}

    found = in_child(lambda: degrade(kernel) or in_child(as_service, uid=SERVICE))
    assert found == {(verdict, SECRET if verdict == "ok" else None)}


@pytest.mark.root
def test_roots_link_does_not_vouch_for_a_link_behind_it(public_dir):
    link(public_dir / "users", put(public_dir / "secret", SECRET), ALICE)
    with refused("SYMLINK") as caught:
        read(link(public_dir / "roots", "users"))
    assert f"{public_dir}/users belongs to '{ALICE}'" in str(caught.value)


@pytest.mark.root
def test_roots_link_with_a_second_name_in_a_shared_directory(public_dir):
    original = link(public_dir / "original", put(public_dir / "secret", SECRET))
    os.link(original, directory(public_dir / "tmp", 0o1777) / "copy", follow_symlinks=False)
    assert read(original) == (public_dir / "tmp/copy").read_bytes() == SECRET
    with refused("SYMLINK"):
        read(public_dir / "tmp/copy")


def test_links_under_a_process_are_never_followed(public_dir):
    with open(put(public_dir / "f", SECRET)) as file:
        for path in (f"/proc/self/fd/{file.fileno()}", f"/proc/{os.getpid()}/root{public_dir}/f"):
            assert subprocess.check_output(["cat", path.replace("self", str(os.getpid()))]) == SECRET
            with refused("SYMLINK"):
                read(path, link_owners=os.geteuid())
    assert read("/proc/self/status").startswith(b"Name:")


@pytest.mark.parametrize("kernel", KERNELS)
def test_ordinary_paths_behave_as_usual(public_dir, kernel):
    put(public_dir / "a/f")
    link(public_dir / "loop", "loop")
    expected = {
        "f": "ok",
        "../a/./f": "ok",
        f"/{public_dir}//a/f": "ok",
        "f/": "ENOTDIR",
        "f/../f": "ENOTDIR",
        "none": "ENOENT",
        "../loop": "ELOOP",
        "/": "TYPE",
        "/dev/null": "TYPE",
        "": "NAME",
        "f\0": "NAME",
    }

    def from_inside():
        degrade(kernel)
        os.chdir(public_dir / "a")
        return {path: outcome(read, path, link_owners=os.geteuid())[0] for path in expected}

    assert in_child(from_inside) == expected


@pytest.mark.root
def test_open_applies_each_rule(public_dir):
    path = put(public_dir / "f", mode=0o644, uid=ALICE, gid=BOB)
    assert read(path, owner=ALICE, group=BOB, max_mode=0o644) == b"plain"
    for reason, rule in {
        "OWNER": {"owner": BOB},
        "GROUP": {"group": ALICE},
        "MODE": {"max_mode": 0o640},
    }.items():
        with refused(reason):
            read(path, **rule)
    os.link(path, public_dir / "again")
    with refused("HARDLINK"):
        read(path)
    assert read(path, hardlinks=True) == b"plain"


@pytest.mark.root
@pytest.mark.parametrize("mode", ["w", "a", "x"])
def test_nothing_is_written_or_created_through_a_users_link(public_dir, mode):
    link(public_dir / "dangling", "new", ALICE)
    link(public_dir / "live", put(public_dir / "secret", SECRET), ALICE)
    for name in ("dangling", "live"):
        verdict, _ = outcome(secureio.open, public_dir / name, mode, owner=ANY)
        assert verdict == ("EEXIST" if mode == "x" else "SYMLINK")
    assert not (public_dir / "new").exists()
    assert (public_dir / "secret").read_bytes() == SECRET


@pytest.mark.root
@pytest.mark.parametrize(
    ("reader", "owner", "mode", "verdict"),
    [
        (SERVICE, SERVICE, 0o600, "ok"),
        (SERVICE, SERVICE, 0o400, "ok"),
        (SERVICE, SERVICE, 0o640, "MODE"),
        (SERVICE, SERVICE, 0o604, "MODE"),
        (SERVICE, SERVICE, 0o620, "MODE"),
        (SERVICE, 0, 0o640, "ok"),
        (SERVICE, 0, 0o644, "ok"),
        (SERVICE, 0, 0o660, "MODE"),
        (SERVICE, 0, 0o646, "MODE"),
        (SERVICE, 0, 0o600, "EACCES"),
        (SERVICE, ALICE, 0o644, "OWNER"),
        (0, 0, 0o644, "ok"),
        (0, SERVICE, 0o600, "OWNER"),
    ],
)
def test_whose_secret_is_read(public_dir, reader, owner, mode, verdict):
    path = put(public_dir / "token", SECRET, mode, owner, SERVICE)
    assert in_child(lambda: outcome(read_secret, path), uid=reader)[0] == verdict


@pytest.mark.root
@pytest.mark.parametrize(
    ("owner", "mode", "verdict"),
    [
        (0, 0o755, "ok"),
        (0, 0o1777, "ok"),
        (SERVICE, 0o700, "ok"),
        (0, 0o775, "ANCESTOR"),
        (SERVICE, 0o757, "ANCESTOR"),
        (ALICE, 0o755, "ANCESTOR"),
        (ALICE, 0o1777, "ANCESTOR"),
    ],
)
def test_no_one_else_may_be_able_to_replace_a_directory_above_a_secret(public_dir, owner, mode, verdict):
    path = put(directory(public_dir / "above", mode, owner) / "below/token", SECRET, 0o600, SERVICE)
    by_link = link(public_dir / "link", path, SERVICE)

    def every_way():
        os.chdir(path.parent)
        verdicts = {outcome(read_secret, one)[0] for one in (path, by_link, "token")}
        return verdicts | {outcome(call, path, ancestor_owners=SERVICE)[0] for call in (read, read_by_root)}

    assert in_child(every_way, uid=SERVICE) == {verdict}


@pytest.mark.root
@pytest.mark.parametrize("mode", [0o640, 0o644])
def test_a_kubernetes_secret(public_dir, mode):
    volume = directory(public_dir / "volume", 0o3777, gid=SERVICE)
    put(volume / "..2026_01_01.1/token", SECRET, mode, gid=SERVICE)
    link(volume / "..data", "..2026_01_01.1")
    path = link(volume / "token", "..data/token")
    assert in_child(lambda: read_secret(path), uid=SERVICE) == SECRET


def test_a_secrets_size_is_bounded(public_dir):
    path = put(public_dir / "token", b"x" * (2**20 + 1), 0o600)
    with refused("SIZE"):
        read_secret(path)
    assert len(read_secret(path, max_size=2**21)) == 2**20 + 1


@pytest.mark.root
def test_an_unmapped_owner_is_never_trusted_implicitly(public_dir):
    path = put(public_dir / "strangers", uid=ALICE)
    by_link = link(public_dir / "link", path, ALICE)
    own = put(public_dir / "nobodys", uid=65534)
    assert read(own, owner="nobody") == b"plain"

    def in_user_namespace():
        unshare(CLONE_NEWUSER)
        assert path.stat().st_uid == os.geteuid() == 65534
        for call in (
            lambda: read(path, owner="nobody"),
            lambda: read(by_link, link_owners=os.geteuid()),
            lambda: read(path, owner=Policy(owner="nobody").owner),
            lambda: read_secret(path),
            lambda: Root(public_dir, Policy(owner=ANY)).mkdir(".", exist_ok=True),
        ):
            with pytest.raises(Refused, match="user namespace"):
                call()
        return read(path, owner=65534)

    assert in_child(in_user_namespace) == b"plain"
