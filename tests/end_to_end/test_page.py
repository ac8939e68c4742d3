"""The status page of the real daemon, in real Chromium."""

import base64
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.daemon import eventually, get
from tests.support.needs import linux_only, module
from tests.support.strix_halo import strix_halo

MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(2)&amp;<!--.py"


@pytest.fixture(scope="module")
def driver():
    module("selenium")
    from tests.support import browser

    with browser.chromium() as chromium:
        chromium.look = lambda *arguments: browser.look(chromium, *arguments)
        yield chromium


@pytest.fixture
def browser(driver):
    driver.get("about:blank")
    driver.get_log("browser")
    driver.look(1100)
    return driver


def value(browser, expression):
    return browser.execute_script(f"return {expression}")


def text(browser, selector):
    return value(browser, f"document.querySelector('{selector}')?.innerText") or ""


def wait_for_a_refresh(browser):
    before = value(browser, "heard")
    eventually(lambda: value(browser, "heard") > before, "a refresh", 20)


def is_stale(browser):
    return value(browser, "document.getElementById('silence').checkVisibility()")


@pytest.fixture
def proxy():
    """Serves a daemon under /box/, for the password `secret`. `instead` replaces its replies."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.add(self.path)
            if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:secret').decode()}":
                status, headers, body = 401, {"WWW-Authenticate": 'Basic realm="box"'}, b""
            elif server.instead:
                status, headers, body = server.instead, {}, b"<h1>Sign in</h1>"
            else:
                with get(server.target + self.path.removeprefix("/box")) as reply:
                    status, headers, body = reply.status, reply.headers, reply.read()
            self.send_response(status)
            for name, content in headers.items():
                self.send_header(name, content)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.instead = set(), None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.alone
def test_a_live_page_with_a_process_named_in_markup(start, spawn, browser, tmp_path):
    daemon = start("--processes.scan-interval", "0.2")
    daemon.until_probed(10)
    browser.look(320)
    browser.get(daemon.url)
    curve = "document.querySelector('path.latency').getAttribute('d')"
    first = value(browser, curve)
    assert first.count(",") >= 10, "the history is there on the first load"
    browser.execute_script("scrollTo(0, 300)")

    (tmp_path / MARKUP).write_text("import time\nheld = b'x' * 2**29\ntime.sleep(120)")
    spawn(sys.executable, tmp_path / MARKUP)
    eventually(lambda: MARKUP in text(browser, "#top-processes"), lambda: text(browser, "main"))
    assert value(browser, curve) != first
    assert (
        value(browser, "scrollY") > 100
    )  # The browser follows the content when the verdict's length changes.

    browser.refresh()  # Now the name comes in the document itself.
    assert MARKUP in text(browser, "#top-processes")
    assert value(browser, "[document.images.length, document.scripts.length]") == [0, 1]
    assert value(browser, "document.documentElement.scrollWidth") == 320
    assert browser.get_log("browser") == []

    browser.execute_script(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = true'}))"
    )
    assert value(browser, "window.ran") is None, "the policy lets no other script run"


@pytest.mark.alone
def test_a_hung_or_stopped_daemon_never_looks_healthy(start, browser):
    daemon = start("--canary.cpu", "off")
    browser.get(daemon.url)
    assert not is_stale(browser)
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: is_stale(browser), "the banner", 20)
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    eventually(lambda: not is_stale(browser), "the recovery", 20)
    assert browser.title == "No verdict · latmond"
    assert daemon.stop() == 0
    eventually(lambda: is_stale(browser), "the banner", 20)
    assert text(browser, "#silence").startswith("latmond is not answering")
    assert browser.title == "No answer · latmond"
    assert value(browser, "getComputedStyle(document.querySelector('main')).filter") == "grayscale(1)"


def test_behind_a_proxy_with_a_sub_path_and_a_password(start, browser, proxy):
    proxy.target = start("--canary.cpu", "off").url
    browser.get(f"http://me:secret@127.0.0.1:{proxy.server_port}/box/")
    wait_for_a_refresh(browser)
    assert value(browser, "[...document.links].map(a => a.pathname)") == ["/box/metrics", "/box/api/status"]
    for proxy.instead, said in ((502, "HTTP 502"), (200, "Something else answers")):
        eventually(lambda said=said: said in text(browser, "#silence"), said, 20)
        assert is_stale(browser)
    assert proxy.paths == {"/box/"}


@linux_only
def test_a_synthetic_strix_halo_in_light_dark_and_on_a_phone(start, browser, tmp_path):
    halo = strix_halo(tmp_path / "host")
    daemon = start("--canary.cpu", "off", "--path.sysfs", halo.sysfs, "--path.procfs", halo.procfs)
    daemon.until(lambda metrics: metrics.all("process_memory_bytes", pool="npu"))
    browser.look(360)
    browser.get(daemon.url)
    shown = " ".join(text(browser, "main").split())
    for words in ("93% 3.3 W", "gpu0 gtt 25 GiB of 96 GiB", "room for 71.4 GiB", "flm"):
        assert words in shown
    assert value(browser, "document.documentElement.scrollWidth") == 360
    browser.execute_script("scrollTo(0, 150)")
    wait_for_a_refresh(browser)
    assert value(browser, "scrollY") == 150
    for scheme, background in (("light", "rgb(244, 245, 247)"), ("dark", "rgb(13, 16, 22)")):
        browser.look(1100, scheme)
        assert value(browser, "getComputedStyle(document.body).backgroundColor") == background
