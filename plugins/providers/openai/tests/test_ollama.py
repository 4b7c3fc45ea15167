import pytest

from deile.api import Image, UserMessage
from deile.testing import Call, Fail, Say, call

HELLO = UserMessage("Hello")
DONE = {"message": {"content": "Hi"}, "done": True, "done_reason": "stop"}


@pytest.mark.parametrize("form", ["127.0.0.1:{}", ":{}", "http://127.0.0.1:{}/", "http://127.0.0.1:{}/v1"])
def test_the_host_is_read_as_ollama_reads_it(line, server, form):
    server.script(Say("One line\u2028and another"))
    ollama = line("ollama:qwen3", OLLAMA_HOST=form.format(server.url.rpartition(":")[2]))
    assert ollama.ask(HELLO).message.text == "One line\u2028and another"
    assert server.requests[0].path == "/api/chat"


@pytest.mark.parametrize(
    ("version", "usable"), [("0.12.5", False), ("0.9.6", False), ("0.12.6", True), ("0.0.0", True)]
)
def test_a_release_that_would_drop_context_is_not_used(line, canned, version, usable):
    canned.answer("/api/version", {"version": version})
    canned.answer("/api/chat", DONE)
    heard = line("ollama:qwen3", OLLAMA_HOST=canned.url).ask(HELLO)
    assert (len(canned.asked), len(heard.replies), "Upgrade" in str(heard.error)) == (usable, usable, not usable)


@pytest.mark.parametrize("sees", [True, False])
def test_images_go_only_to_a_model_that_sees_them(line, canned, sees):
    canned.answer("/api/show", {"capabilities": ["completion", "vision" if sees else "tools"]})
    canned.answer("/api/chat", DONE)
    heard = line("ollama:qwen3", OLLAMA_HOST=canned.url).ask(UserMessage("What?", (Image("image/png", "cG5n"),)))
    assert (len(heard.replies), "cannot see images" in str(heard.error)) == (sees, not sees)


def test_a_call_that_ollama_cannot_parse_is_worth_another_try(line, server):
    server.script(Say(calls=[Call("look_up", '{"word": ')]))
    heard = line("ollama:qwen3", OLLAMA_HOST=server.url).ask(HELLO)
    assert (heard.error.failure, heard.replies) == ("unavailable", [])


def test_an_overflow_is_compacted_with_a_notice_and_nothing_is_charged(workspace, server):
    workspace.env |= {"OLLAMA_HOST": server.url, "DEILE_OLLAMA_CONTEXT_TOKENS": "40000"}
    workspace.write({"long.txt": "a line of text\n" * 1_000})
    server.script(
        Say(calls=[call("read_file", file_path="long.txt")]),
        Fail(400, "the input length exceeds the context length"),
        Say("Read."),
    )
    ran = workspace.deile("--json", "--model", "ollama:qwen3:8b", "--max-cost", "0.01", "Read long.txt")
    assert (ran.result["text"], ran.result["cost_usd"]) == ("Read.", 0)
    assert "Compacted" in ran.stdout + ran.stderr
    assert {request.body["options"]["num_ctx"] for request in server.requests} == {40_000}


def test_a_window_in_the_catalog_is_the_one_that_is_asked_for(line, server):
    server.script(Say("Hi", repeat=True))
    for model in ("qwen3:8b", "llama3"):
        catalog = '{"ollama:qwen3:8b": {"window": 8192}}'
        line(f"ollama:{model}", OLLAMA_HOST=server.url, DEILE_MODEL_CATALOG=catalog).ask(HELLO)
    assert [request.body["options"]["num_ctx"] for request in server.requests] == [8_192, 65_536]
