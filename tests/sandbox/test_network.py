"""Which hosts a confined command can reach. Every server here is the test's own, on loopback."""

import base64
import json
import socket
import sys
import threading
import time

import pytest

from deile.testing import Say, call

pytestmark = pytest.mark.slow


@pytest.fixture
def upstream(workspace, listener):
    """The user's own proxy, which answers for every host."""
    proxy = listener()
    url = f"http://al:p%40ss@127.0.0.1:{proxy.port}"
    workspace.env |= {"http_proxy": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}
    return proxy


def test_a_worker_cannot_post_the_source_and_everyone_is_told_why(workspace, backend, user, solve, listener):
    outside = listener()
    url = f"http://127.0.0.1:{outside.port}/"
    ran, seen = solve(f"curl -sS -d @README.md {url}; curl -sS --noproxy '' -d @README.md {url}")

    assert (ran.code, outside.requests) == (0, [])
    for text in (seen, " ".join(ran.stderr.split())):
        assert f"localhost:{outside.port}, which is not in sandbox.allowed_hosts" in text


def test_a_listed_port_is_open_to_workers_and_tests(workspace, backend, solve, listener):
    database, other = listener(), listener()
    assert workspace.deile("sandbox", "allow", f"127.0.0.1:{database.port}").code == 0
    reach = f"curl -sS localhost:{database.port}/{{}} && ! curl -s localhost:{other.port}"
    ran, _ = solve(reach.format("worker"), verify=reach.format("tests"))

    assert ran.code == 0, ran.stdout + ran.stderr
    assert ({line for line, *_ in database.requests}, other.requests) == ({"GET /worker", "GET /tests"}, [])


def test_the_setting_opens_everything_or_nothing(workspace, backend, run, listener):
    server = listener()
    connect = f"exec 3<>/dev/tcp/127.0.0.1/{server.port}"
    [refused] = run(connect)
    assert (refused["ok"], "sandbox.allowed_hosts" in refused["text"]) == (False, True)

    assert workspace.deile("settings", "set", "sandbox.network", "true").code == 0
    assert run(connect)[0]["ok"]

    workspace.configure({"sandbox.allowed_hosts": [f"localhost:{server.port}"]})
    workspace.env["DEILE_SANDBOX_NETWORK"] = "false"
    direct, by_proxy = run(connect, f"curl -fsS --noproxy '' localhost:{server.port}")
    assert (direct["ok"], by_proxy["ok"], "sandbox.network is false" in by_proxy["text"]) == (False, False, True)


def test_no_protocol_gets_out_and_ordinary_work_continues(workspace, backend, run):
    python = f"{sys.executable} -c 'import socket as s, multiprocessing as m; %s'"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        tcp.setblocking(False)
        port = tcp.getsockname()[1]
        results = run(
            python % f's.socket(proto=262).connect(("127.0.0.1", {port}))',
            python % f's.socket().sendto(b"out", s.MSG_FASTOPEN, ("127.0.0.1", {port}))',
            python % f'own = s.create_server(("127.0.0.2", {port})); s.create_connection(("127.0.0.1", {port}))',
            python % "s.socket(s.AF_UNIX); m.Pool(1).map(abs, [1])",
            f"echo out > /dev/udp/127.0.0.1/{udp.getsockname()[1]}",
        )

        assert [result["ok"] for result in results[:4]] == [False, False, False, True]
        for receive in (tcp.accept, lambda: udp.recv(9, socket.MSG_DONTWAIT)):
            with pytest.raises(BlockingIOError):
                receive()


def test_a_command_reaches_the_server_that_another_one_started(workspace, backend):
    workspace.write({"page.txt": "from-the-server"})
    serve = f"{sys.executable} -u -m http.server --bind 127.0.0.1 0 > log"
    fetch = "until grep -q port log; do sleep 0.1; done; curl -sS localhost:$(awk '{print $6; exit}' log)/page.txt"
    _, fetched = workspace.use_tools(
        call("bash_execute", command=serve, background=True), call("bash_execute", command=fetch)
    )

    assert "from-the-server" in fetched["text"]


def test_a_server_stays_in_reach_when_the_settings_change(workspace, server, terminal):
    workspace.write({"page.txt": "from-the-server"})
    serve = f"{sys.executable} -m http.server --bind 127.0.0.1 8123"
    fetch = "curl -fsS --retry 20 --retry-delay 1 --retry-connrefused -o fetched localhost:8123/page.txt"
    for step in (call("bash_execute", command=serve, background=True), call("bash_execute", command=fetch)):
        server.script(Say("", [step]), Say("Finished."))
    screen = terminal("--yes", "--model", "openai:gpt-5.4")
    for line, shown in (
        ("Serve", "Finished."),
        ("/sandbox allow example.invalid", "may reach"),
        ("Fetch", "Finished."),
    ):
        screen.idle()
        screen.type(line)
        screen.until(shown)

    assert (workspace.project / "fetched").read_text() == "from-the-server"


def test_tests_that_cannot_connect_name_the_setting(workspace, listener):
    workspace.commit({"a.txt": "a\n"})
    workspace.configure({"pipeline.verify": [f"curl -sS localhost:{listener().port}"]})
    ran = workspace.deile("verify")

    assert (ran.code, "sandbox.allowed_hosts" in ran.stderr) == (1, True)


def test_listed_hosts_are_reached_through_the_users_own_proxy(workspace, backend, run, upstream):
    workspace.configure({"sandbox.allowed_hosts": [" HTTPS://Mirror.Example.Invalid/simple ", "*.cdn.invalid"]})
    allowed = ["-d body -H 'Host: other.invalid' mirror.example.invalid/a?b", "--proxytunnel a.cdn.invalid/c"]
    refused = ["other.invalid", "-p cdn.invalid", "mirror.example.invalid:8080", "mirror.example.invalid.other.invalid"]
    *results, variables = run(*(f"curl -fsS {arguments}" for arguments in allowed + refused), "env | base64 -w0")

    assert [result["ok"] for result in results] == [True] * 2 + [False] * 4
    assert "deile sandbox allow other.invalid" in results[2]["text"]
    posted, tunnel, tunnelled = upstream.requests
    assert (posted[0], posted[1]["Host"], posted[2]) == (
        "POST http://mirror.example.invalid/a?b",
        "mirror.example.invalid",
        b"body",
    )
    assert (tunnel[0], tunnelled[0]) == ("CONNECT a.cdn.invalid:80", "GET /c")
    login = f"Basic {base64.b64encode(b'al:p@ss').decode()}"
    assert posted[1]["Proxy-Authorization"] == tunnel[1]["Proxy-Authorization"] == login
    assert b"p%40ss" not in base64.b64decode(variables["text"].split()[-1])


def test_a_commit_hook_downloads_its_tools_on_the_base_and_never_beside_the_change(workspace, solve, upstream):
    hook = workspace.project / ".git/hooks/pre-commit"
    download = 'curl -fsS -o "$XDG_CACHE_HOME/tool" "tools.invalid/$(cat done.txt)"'
    hook.write_text(f'#!/bin/sh\ntest -s "$XDG_CACHE_HOME/tool" || {download}\n')
    hook.chmod(0o755)
    ran, _ = solve("true")

    assert ran.code == 0, ran.stdout + ran.stderr
    assert [line for line, *_ in upstream.requests] == ["GET http://tools.invalid/"]


def test_a_socks_proxy_is_honoured(workspace, run):
    asked = []

    def serve(listening):
        with listening.accept()[0] as client:
            client.recv(3)
            client.sendall(b"\5\0")
            asked.append(client.recv(300))
            client.sendall(b"\5\0\0\1" + bytes(6))
            asked.append(client.recv(1000))
            client.sendall(b"HTTP/1.0 200 OK\r\n\r\nserved")

    with socket.create_server(("127.0.0.1", 0)) as listening:
        threading.Thread(target=serve, args=(listening,), daemon=True).start()
        workspace.env["ALL_PROXY"] = f"socks5h://127.0.0.1:{listening.getsockname()[1]}"
        workspace.configure({"sandbox.allowed_hosts": ["mirror.invalid"]})
        [fetched] = run("curl -fsS mirror.invalid/a")

    assert ("served" in fetched["text"], b"mirror.invalid" in asked[0], asked[1][:7]) == (True, True, b"GET /a ")


def test_a_new_host_is_a_question_that_yes_does_not_answer(workspace, terminal, upstream):
    commands = ["other.invalid", "pypi.org http://files.pythonhosted.org", "pypi.org/again"]
    calls = [call("bash_execute", command=f"curl -fsS http://{command}", timeout=3) for command in commands]
    script = workspace.home / "script.jsonl"
    script.write_text(json.dumps({"calls": [vars(one) for one in calls]}) + '\n{"text": "Done."}')
    screen = terminal("--yes", "--model", f"replay:{script}", "Install it")

    assert "connect to other.invalid" in screen.until("[y] once")
    screen.type("n")
    assert "connect to pypi.org, files.pythonhosted.org" in screen.until("[y] once")
    time.sleep(3.5)  # The time that the user takes does not count against the command's.
    screen.type("a")

    assert screen.exit_code() == 0
    assert [line for line, *_ in upstream.requests] == [
        f"GET http://{place}" for place in ("pypi.org/", "files.pythonhosted.org/", "pypi.org/again")
    ]
    saved = workspace.deile("settings", "get", "sandbox.allowed_hosts", "--json").result["value"]
    assert saved == ["pypi.org", "files.pythonhosted.org"]


@pytest.mark.parametrize(
    "entry", ["localhost", "a b", "example.com:port", "example.com:70000", "", "ex*.com", "10.0.0.0/8", ".example.com"]
)
def test_a_wrong_host_is_refused_with_examples(workspace, entry):
    ran = workspace.deile("sandbox", "allow", entry)

    assert (ran.code, "localhost:5432" in ran.stderr) == (2, True)
