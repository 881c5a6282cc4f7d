"""Visit our web pages, with a real headless Chromium or with single requests."""

import base64
import contextlib
import http.client
import json
import re
import shutil
import socketserver
import threading
from types import SimpleNamespace
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIServer, make_server

from playwright.sync_api import expect, sync_playwright

from tests.support.commands import need, wait_for
from tune.web.access import Gate
from tune.web.dashboard import Dashboard

KEY = "the-key"
PATIENCE_MILLISECONDS = 30_000  # it only ends a hung test
expect.set_options(timeout=PATIENCE_MILLISECONDS)


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    need(program, "Chromium was not found. Install it: apt install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )
        with contextlib.closing(browser):
            yield browser


def new_page(browser, **options):
    """A page that lists its scripts' errors in `errors`, and the URLs that it asks for in `requested`."""
    page = browser.new_page(**{"viewport": {"width": 800, "height": 600}} | options)
    page.set_default_timeout(PATIENCE_MILLISECONDS)
    page.errors, page.requested = [], []
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("request", lambda request: page.requested.append(request.url))
    return page


def figure(page, label):
    """One of our plots, drawn and in sight."""
    plot = page.get_by_role("figure", name=label, exact=True)
    plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
    expect(plot.locator(".trace").first).to_be_attached()
    return plot


def traces_in(plot):
    return {trace["name"]: trace for trace in plot.evaluate("plot => plot.data")}


def place(plot, x, y):
    """Where a point of the data is in the window."""
    return plot.evaluate(
        """(plot, [x, y]) => {
            const {xaxis, yaxis} = plot._fullLayout, box = plot.getBoundingClientRect();
            return [box.left + xaxis._offset + xaxis.d2p(x), box.top + yaxis._offset + yaxis.d2p(y)];
        }""",
        [x, y],
    )


def zoom(plot, corner, opposite):
    mouse = plot.page.mouse
    mouse.move(*place(plot, *corner))
    mouse.down()
    mouse.move(*place(plot, *opposite), steps=4)
    mouse.up()


def x_range(plot):
    return plot.evaluate("plot => plot._fullLayout.xaxis.range")


class _Server(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True  # a browser keeps spare connections open


@contextlib.contextmanager
def serving(db, allow_edits=False, password=None):
    """It gives the owner's link, without its last slash."""
    app = Gate(Dashboard(db, allow_edits), frozenset({"localhost", "tune.example"}), password, KEY)
    with make_server("127.0.0.1", 0, app, _Server) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/key/{KEY}"
        finally:
            server.shutdown()


def without_key(url):
    return url.partition("/key/")[0]


def dashboard_url(process):
    """The URL that a spawned `tune dashboard` prints once it accepts requests, without its last slash."""

    def printed():
        assert process.poll() is None, process.log.read_text()
        return re.search(r"^(http://\S+)/$", process.log.read_text(), re.MULTILINE)

    return wait_for(printed)[1]


def fetch(url, method="GET", body=None, password=None, **headers):
    """One request, with no browser and no proxy. The answer has `status`, `headers` and `body`."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if password is not None:
        headers["Authorization"] = "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()
    if body is not None:
        headers["Content-Type"] = "application/json"
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=120)) as connection:
        target = parts._replace(scheme="", netloc="").geturl()
        connection.request(method, target, None if body is None else json.dumps(body), headers)
        answer = connection.getresponse()
        content = answer.read()
    is_json = content and answer.headers.get_content_type() == "application/json"
    return SimpleNamespace(
        status=answer.status, headers=answer.headers, body=json.loads(content) if is_json else content
    )
