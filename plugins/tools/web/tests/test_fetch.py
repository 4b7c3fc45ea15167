"""web_fetch against a loopback server, which has two names: 127.0.0.1 and localhost."""

import gzip
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from json import dumps

import pytest

from deile.testing import Call, Workspace, call
from deile_plugin_web.page import to_markdown

HTML = b"""<html><head><title>Guide</title><style>p {}</style><script>let a = "<p>";</script></head><body>
<h2>Use <a href="#use">it</a></h2><p>One &amp;
   two, <a href="/more">more</a>.</p><svg><text>drawn</text></svg><ul><li>a</li> <li>b</li></ul>
<pre>if x:
    <b>go</b>()</pre></body></html>"""
PAGES = {
    "/html": ({"Content-Type": "text/html"}, HTML),
    "/latin": ({"Content-Type": "text/plain; charset=windows-1252"}, b"ma\xe7\xe3\x1b\x07\r\n"),
    "/json": ({"Content-Type": "application/json", "Content-Encoding": "gzip"}, gzip.compress('["界"]'.encode())),
    "/layers": ({"Content-Encoding": "gzip, gzip"}, gzip.compress(gzip.compress(b"a"))),
    "/zip": ({"Content-Type": "application/zip"}, b"PK\0"),
    "/long": ({}, b"a" * 30_000 + b"the rest"),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.server.seen.append(self.headers["Host"].partition(":")[0] + self.path)
        path, _, target = self.path.partition("?")
        headers, body = PAGES.get(path, ({}, b"nothing here"))
        if path in ("/to", "/loop"):
            self.send_response(302)
            self.send_header("Location", target or path)
        else:
            self.send_response(404 if path == "/missing" else 200)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)
            while path == "/endless":
                self.wfile.write(b"x" * 100_000)
            while path == "/drip" and not self.server.closing.wait(0.05):
                self.wfile.write(b"x")

    def log_message(self, *arguments: object) -> None:
        pass


@pytest.fixture
def site() -> Iterator[ThreadingHTTPServer]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.seen, site.closing = [], threading.Event()
        site.url, site.other = (f"http://{host}:{site.server_port}" for host in ("127.0.0.1", "localhost"))
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        yield site
        site.closing.set()
        site.shutdown()


def fetch(url: str, **more: object) -> Call:
    return call("web_fetch", url=url, **more)


def test_what_a_fetch_shows(workspace: Workspace, site: ThreadingHTTPServer) -> None:
    workspace.configure({"permissions.allow": ["web_fetch(127.0.0.1)", "web_fetch(local*)"]})
    paths = [*PAGES, "/missing", "/endless", "/loop", f"/to?{site.other}/json"]
    *results, rest = workspace.use_tools(
        *(fetch(site.url + path) for path in paths), fetch(f"{site.url}/long", start=30_000), yes=False
    )
    html, latin, json, layers, binary, long, missing, endless, loop, moved = (result["text"] for result in results)
    page = "Guide\n\n## Use it\n\nOne & two, [more](/more).\n\n- a\n- b\n\n```\nif x:\n    go()\n```"
    assert html == f"HTTP 200 {site.url}/html\n{page}"
    assert latin.endswith("\nmaçã\n") and json.endswith('\n["界"]')
    assert "compressed in a way" in layers and binary.endswith("[The response is application/zip, not text.]")
    assert long.endswith("a\n[Cut: the page has 30,008 characters. Continue with start=30000.]")
    assert rest["text"].endswith("/long\nthe rest")
    assert missing == f"HTTP 404 {site.url}/missing\nnothing here"
    assert "Only the first 2,000,000 bytes" in endless and len(endless) < 31_000
    assert "after 5 redirects" in loop and site.seen.count("127.0.0.1/loop") == 6
    assert moved == f'HTTP 200 {site.other}/json\n["界"]'
    assert [path for path, result in zip(paths, results, strict=True) if not result["ok"]] == [
        "/layers",
        "/missing",
        "/loop",
    ]


def test_deeply_nested_html_still_gives_its_text() -> None:
    assert to_markdown("<div>" * 5000 + "deep") == "deep"


@pytest.mark.parametrize("yes", [False, True])
def test_only_listed_hosts_are_reached(workspace: Workspace, site: ThreadingHTTPServer, yes: bool) -> None:
    workspace.configure({"permissions.allow": ["web_fetch(127.0.0.1)"]})
    workspace.write({"file": "private"})
    cases = [
        (f"{site.other}/html", "Refused"),
        (f"{site.url}/to?{site.other}/html", "localhost is not on the allowlist"),
        (f"{site.url}/to?/to?{site.other.upper()}/html", "localhost is not on the allowlist"),
        (f"{site.url}/to?{site.other.removeprefix('http:')}/html", "localhost is not on the allowlist"),
        (f"{site.url}/to?file://{workspace.project}/file", "Only http"),
        (f"file://{workspace.project}/file", "Only http"),
        (site.other.replace("//", "//127.0.0.1@"), "no user or password"),
        ("127.0.0.1/html", "Only http"),
        ("http://127.0.0.1:port/", "not a valid URL"),
    ]
    results = workspace.use_tools(*(fetch(url) for url, _ in cases), yes=yes)
    for result, (_, expected) in zip(results, cases, strict=True):
        assert not result["ok"] and expected in result["text"], result
    assert all(request.startswith("127.0.0.1/to?") for request in site.seen)


def test_a_deny_rule_beats_the_list_and_a_slow_page_times_out(workspace: Workspace, site: ThreadingHTTPServer) -> None:
    workspace.configure({"permissions.allow": ["web_fetch"], "permissions.deny": ["web_fetch(localhost)"]})
    workspace.configure({"web.timeout_s": 2})
    slow, direct, moved = workspace.use_tools(
        fetch(f"{site.url}/drip"), fetch(site.other.upper()), fetch(f"{site.url}/to?{site.other}"), yes=False
    )
    assert "after 2 s" in slow["text"] and "denies it" in direct["text"] and "not fetched" in moved["text"]
    assert not [request for request in site.seen if request.startswith("localhost")]


def test_a_pipeline_worker_is_held_to_the_list(workspace: Workspace, site: ThreadingHTTPServer) -> None:
    workspace.commit({"a": ""})
    workspace.configure({"permissions.allow": ["web_fetch(127.0.0.1)"]})
    calls = [vars(fetch(url)) for url in (f"{site.other}/html", f"{site.url}/to?{site.other}/html")]
    verdict = '```json\n{"verdict": "clear", "type": "feature", "reason": "plain"}\n```'
    script = workspace.home / "script.jsonl"
    script.write_text(f"{dumps({'calls': calls})}\n{dumps({'text': verdict})}")
    workspace.deile("solve", "--model", f"replay:{script}", "Read the page")
    assert site.seen == [f"127.0.0.1/to?{site.other}/html"]
