"""The manual points only at what exists."""

import re

import click
import pytest

from stacktree.cli import stacktree as root
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flags(group):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield from (
            flags(command)
            if isinstance(command, click.Group)
            else (flag for option in command.params for flag in option.opts)
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_long_flag_is_in_the_manual():
    manual = set(re.findall(r"--[\w-]+", " ".join(page.read_text() for page in PAGES)))
    assert {flag for flag in flags(root) if flag.startswith("--")} - manual <= {"--output"}
