import pytest

from tests.support.browser import new_page, without_key


@pytest.fixture
def visit(browser, dashboard_on, scripted):
    """Open a page of the dashboard as its owner. None may have an error, or ask another server."""
    url, pages = dashboard_on(scripted.db), []

    def open_page(path="/studies/1", **options):
        pages.append(page := new_page(browser, **options))
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        assert page.goto(url + path).status < 500
        page.evaluate("typeof firstDrawing === 'undefined' || firstDrawing")
        return page

    yield open_page
    for page in pages:
        page.close()
        assert [error for error in page.errors if "404" not in error] == []
        assert all(asked.startswith((without_key(url), "blob:", "data:")) for asked in page.requested)
