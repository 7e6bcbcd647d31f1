import doctest
import os
import re
from types import SimpleNamespace

from tests.guard.helpers import refused
from tests.support.docs import run_example
from tests.support.python import CHECKOUT

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def test_the_api_references_examples_run(public_dir, monkeypatch):
    monkeypatch.chdir(public_dir)
    failed, attempted = doctest.testfile(
        str(CHECKOUT / "docs/api.md"), module_relative=False, encoding="utf-8"
    )
    assert (failed, attempted > 20) == (0, True)


def test_the_readmes_example_runs(fs, monkeypatch, capsys):
    fs.add_real_file(CHECKOUT / "README.md")
    fs.create_file("/var/log/jobs/7/stdout", contents="hello")
    fs.create_symlink("/var/log/jobs/7/link-to-shadow", "/etc/shadow")
    monkeypatch.setattr("pwd.getpwnam", lambda name: SimpleNamespace(pw_uid=os.getuid()))
    with refused("SYMLINK"):
        run_example("README.md", "Root(")
    assert capsys.readouterr().out == "hello\n"


def test_each_test_that_a_page_names_exists():
    sources = "".join(path.read_text() for path in CHECKOUT.glob("tests/**/test_*.py"))
    named = {name for page in PAGES for name in re.findall(r"[`:](test_\w+)`", page.read_text())}
    assert named
    assert named - set(re.findall(r"def (test_\w+)", sources)) == set()


def test_each_link_leads_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())
    ]
    assert links
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), (page.name, link)
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], link
