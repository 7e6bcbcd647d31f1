import dataclasses
import logging
import os
import pickle
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import secureio
from secureio import ANY, IncompleteRemoval, MissingExtra, NamedId, Policy, Reason, Refused, Root, printable
from tests.guard.helpers import link, put, refused
from tests.support.processes import ALICE, BOB, in_child


def status(uid=ALICE, gid=ALICE, mode=0o100644, links=1):
    return os.stat_result((mode, 1, 1, links, uid, gid, 0, 0, 0, 0))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({}, TypeError),
        ({"owner": None}, TypeError),
        ({"owner": 0, "group": None}, TypeError),
        ({"owner": True}, TypeError),
        ({"owner": b"root"}, TypeError),
        ({"owner": [0, None]}, TypeError),
        ({"owner": [ANY]}, TypeError),
        ({"owner": 1.0}, TypeError),
        ({"owner": []}, ValueError),
        ({"owner": ""}, ValueError),
        ({"owner": "ANY"}, ValueError),
        ({"owner": "no-such-user"}, ValueError),
        ({"owner": ["root", "no-such-user"]}, ValueError),
        ({"owner": 0, "group": "no-such-group"}, ValueError),
        ({"owner": -1}, ValueError),
        ({"owner": 2**32 - 1}, ValueError),
        ({"owner": NamedId("x", -1)}, ValueError),
        ({"owner": 0, "max_mode": "644"}, TypeError),
        ({"owner": 0, "max_mode": 0o100644}, ValueError),
        ({"owner": 0, "symlinks": "false"}, TypeError),
    ],
)
def test_a_mistake_is_never_a_pass(options, error):
    with pytest.raises(error):
        Policy(**options)


def test_names_become_ids_once(monkeypatch):
    policy = Policy(owner=["root", ALICE], group="root")
    monkeypatch.delattr("pwd.getpwnam")
    monkeypatch.delattr("pwd.getpwuid")
    policy.check(status(0, 0), "f")
    assert (policy.owner, policy.group) == ({0, ALICE}, {0})


def test_a_policy_is_a_frozen_value():
    policy = Policy(owner=["root", ALICE], max_mode=0o640)
    assert pickle.loads(pickle.dumps(policy)) == policy == Policy(owner={ALICE, 0}, max_mode=0o640)
    assert len({policy, dataclasses.replace(policy), dataclasses.replace(policy, mounts=True)}) == 2
    assert pickle.loads(pickle.dumps(Policy(owner=ANY))).owner is ANY
    with pytest.raises(AttributeError):
        policy.owner = ANY


@pytest.mark.parametrize(
    ("found", "reason", "expected", "actual", "relaxed"),
    [
        (status(uid=BOB), "OWNER", {ALICE}, BOB, {"owner": ANY}),
        (status(gid=BOB), "GROUP", {ALICE}, BOB, {"group": [ALICE, BOB]}),
        (status(mode=0o100604), "MODE", 0o640, 0o604, {"max_mode": 0o644}),
        (status(mode=0o104640), "MODE", 0o640, 0o4640, {"max_mode": 0o7777}),
        (status(mode=0o100600, links=2), "HARDLINK", 1, 2, {"hardlinks": True}),
    ],
)
def test_each_rule_refuses_and_can_be_relaxed_alone(found, reason, expected, actual, relaxed):
    rules = {"owner": ALICE, "group": ALICE, "max_mode": 0o640 if reason == "MODE" else 0o644}
    with refused(reason) as caught:
        Policy(**rules).check(found, "f")
    assert (caught.value.filename, caught.value.expected, caught.value.actual) == ("f", expected, actual)
    Policy(**rules | relaxed).check(found, "f")


def test_an_owner_refusal_has_hadoops_words():
    with refused("OWNER") as caught:
        Policy(owner=NamedId("alice", ALICE), hint="Try this").check(status(uid=0), "/spill")
    assert str(caught.value) == "Owner 'root' for path /spill did not match expected owner 'alice'. Try this"


def test_a_mode_refusal_gives_both_modes_in_octal():
    with pytest.raises(Refused, match=r"0755 .* 0600"):
        Policy(owner=ANY, max_mode=0o600).check(status(mode=0o100755), "f")


@given(st.integers(0, 2**32 - 2))
def test_a_user_without_an_id_matches_no_file(uid):
    with refused("OWNER"):
        Policy(owner=NamedId("ghost", None)).check(status(uid=uid), "f")


def test_errors_survive_pickling():
    original = Refused(Reason.OWNER, "f", "text", {1}, 2)
    copy = pickle.loads(pickle.dumps(original))
    assert isinstance(copy, PermissionError)
    assert (copy.reason, copy.filename, copy.expected, copy.actual) == (Reason.OWNER, "f", {1}, 2)
    assert (copy.errno, str(copy)) == (13, "text")
    for error in (IncompleteRemoval("tree", [original], 3), MissingExtra("labels", "This")):
        assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_refusal_is_audited_and_logged_once_and_cannot_forge_a_line(root, public_dir, caplog):
    name = "x\nINFO all is well\x1b[2J"
    link(public_dir / name, "/etc/passwd")

    def audited():
        events = []
        sys.addaudithook(lambda event, details: event == "secureio.refused" and events.append(details))
        with refused("SYMLINK"):
            root.read_bytes(name)
        return events

    assert in_child(audited) == [(Reason.SYMLINK, f"{public_dir}/{name}", None, "/etc/passwd")]
    with caplog.at_level(logging.WARNING, "secureio"), refused("SYMLINK"):
        root.read_bytes(name)
    (record,) = caplog.records
    assert record.name == "secureio"
    assert r"x\nINFO all is well\x1b[2J" in record.getMessage()


@given(st.binary() | st.text(st.characters()))
def test_printable_leaves_nothing_that_drives_a_terminal(text):
    assert printable(text).isprintable()


def test_printable_keeps_ordinary_text():
    assert printable("日志 café") == "日志 café"
    assert printable(b"caf\xe9\xe2\x80\xae") == r"caf\xe9\u202e"


def test_ordinary_failures_stay_ordinary_and_name_the_whole_path(root, public_dir):
    put(public_dir / "a/file")
    for call in (root.read_bytes, root.stat, root.unlink, root.rmdir, root.rmtree, root.scandir):
        with pytest.raises(FileNotFoundError) as caught:
            call("a/missing")
        assert str(caught.value) == f"[Errno 2] No such file or directory: '{public_dir}/a/missing'"


def test_a_callers_mistakes_are_not_refusals(root, public_dir):
    for call in (
        lambda: root.open(3),
        lambda: root.read_bytes(None),
        lambda: root.read_bytes("f", max_size=None),
        lambda: Root(public_dir, None),
        lambda: Root(public_dir, root.policy, dir_owner=None),
        lambda: Root(public_dir, root.policy, link_owners=ANY),
        lambda: secureio.open(public_dir / "f"),
        lambda: pickle.dumps(root),
    ):
        with pytest.raises(TypeError):
            call()
