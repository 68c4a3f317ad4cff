"""The report as one page that needs no server and no network."""

from __future__ import annotations

import base64
import gzip
import hashlib
from html import escape
from importlib.resources import files
from string import Template

import msgspec

from stacktree.model.report import Report
from stacktree.render import text, words
from stacktree.render.html.data import page_data
from stacktree.render.safe import clip

# They share one scope. The last one starts the page.
SCRIPTS = (
    *("dom", "ranks", "hosts", "load", "link", "search"),
    *("verdict", "classes", "frames", "stacks", "tree", "locals", "details", "waits", "collectives"),
    *("colouring", "map_rows", "map_layout", "map_paint", "map"),
    "main",
)


def render(report: Report) -> bytes:
    sources = [_asset(f"script/{name}.js") for name in SCRIPTS]
    script = "\n".join(['"use strict";', *sources])
    style = _asset("page.css")
    # Packed, the data is small, and no name in it can close a tag.
    data = gzip.compress(msgspec.json.encode(page_data(report)), compresslevel=6, mtime=0)
    page = Template(_asset("page.html")).substitute(
        title=escape(clip(f"{report.verdict.status.upper()} {report.job}: {words.headline(report)}", 120)),
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}",
        style=style,
        fallback=escape(text.render(report).decode()),
        data=base64.b64encode(data).decode(),
        script=script,
    )
    return page.encode()


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
