"""Reads the manual's Markdown pages, for the tests in tests/docs."""

import re

import pytest

from support.processes import ROOT

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def for_each(pages):
    """Runs a test once for each of these files, as its argument `page`."""
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def code_blocks(page, *languages):
    """Returns the text of the page's fenced blocks in these languages, in order."""
    blocks = FENCED_BLOCK.findall(page.read_text())
    return [text for language, text in blocks if language in languages]


def prose(page):
    """Returns the page without its fenced blocks."""
    return FENCED_BLOCK.sub("", page.read_text())


def code_spans(page):
    """Returns the page's `inline code`, with each span on one line."""
    return [" ".join(span.split()) for span in re.findall("`([^`]+)`", prose(page))]
