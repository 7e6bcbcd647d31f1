"""Our answers beside those that real Hadoop gave for the same files."""

import json
import os
import pwd

import pytest

from secureio import Config, ConfigError
from tests.config.helpers import load_xml, prop
from tests.support.hadoop import FIXTURES

FOLDER = FIXTURES / "conf"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
CASES = {case["case"]: case for case in EXPECTED["cases"]}
OWN_TESTS = ("13_system_property", "21_file_absent")
ERROR = "an error"


def attempt(read):
    try:
        return read()
    except ConfigError:
        return ERROR


def hadoops(answer):
    return ERROR if isinstance(answer, dict) else answer


def load(case):
    return Config.load(*(FOLDER / name for name in case["files"]))


def answers(config, key):
    return {
        "get": attempt(lambda: config.get(key)),
        "bools": [attempt(lambda d=default: config.get_bool(key, default=d)) for default in (True, False)],
        "int": attempt(lambda: config.get_int(key, default=7)),
        "list": attempt(lambda: config.get_list(key)),
        "final": config.is_final(key),
    }


@pytest.mark.parametrize("name", [name for name in CASES if "keys" in CASES[name] and name not in OWN_TESTS])
def test_every_read_matches_hadoop(name, monkeypatch):
    for variable, value in EXPECTED["env"].items():
        monkeypatch.setenv(variable, value)
    config = load(CASES[name])
    for key, theirs in CASES[name]["keys"].items():
        bools = [hadoops(theirs["bool_default_true"]), hadoops(theirs["bool_default_false"])]
        if theirs["get"] is not None and bools == [True, False]:
            bools = [ERROR, ERROR]  # on purpose: Hadoop silently took each default
        assert answers(config, key) == {
            "get": hadoops(theirs["get"]),
            "bools": bools,
            "int": hadoops(theirs["int_default_7"]),
            "list": hadoops(theirs["list"]),
            "final": theirs["final"],
        }, key


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "load_error" in case])
def test_what_hadoop_cannot_load_is_an_error_with_file_and_line(name):
    with pytest.raises(ConfigError, match=rf"{name}\.xml, line \d+: "):
        load(CASES[name])


def test_a_named_file_that_is_missing_is_an_error_unlike_in_hadoop():
    with pytest.raises(ConfigError, match=r"21_file_absent\.xml: does not exist"):
        load(CASES["21_file_absent"])


def test_a_java_property_beats_a_key_in_references_only(tmp_path):
    config = load_xml(tmp_path, prop("file.separator", "from-conf"), prop("ref", "${file.separator}"))
    assert (config.get("file.separator"), config.get("ref")) == ("from-conf", "/")


def test_references_reach_hadoops_defaults(tmp_path):
    names = {account.pw_uid: account.pw_name for account in reversed(pwd.getpwall())}
    config = load_xml(tmp_path, prop("dir", "${hadoop.tmp.dir}/x"))
    assert config.get("dir") == f"/tmp/hadoop-{names.get(os.getuid(), os.getuid())}/x"
    assert config.get("hadoop.tmp.dir") is None
