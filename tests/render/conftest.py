"""Fixtures for the tests of the page."""

import pytest

from stacktree import render
from tests.render import browsers
from tests.render.page import Page


@pytest.fixture(scope="module")
def chromium():
    with browsers.chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with browsers.firefox(tmp_path_factory.mktemp("firefox")) as browser:
        yield browser


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("chromium", "firefox")])
def browser(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report from a file. The test fails if the page then has an error, or asks for anything else."""
    file = tmp_path / "report.html"

    def open_page(report, link="", size=(1280, 800), **settings):
        file.write_bytes(render(report, "html"))
        browser.open(file.as_uri() + link, *size, **settings)
        page = Page(browser)
        if settings.get("scripts", True):
            page.box("#selected:not(:empty), #fallback")
            assert not page.texts("#fallback"), browser.trouble
        return page

    browser.trouble.clear()
    yield open_page
    browser.close()
    assert browser.trouble == []
