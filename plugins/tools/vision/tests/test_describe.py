"""vision_describe_image."""

import base64
import json
import os
import threading
from collections.abc import Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from deile.api import Usage
from deile.testing import Call, ModelServer, Say, Workspace, call

PNG = b"\x89PNG\r\n\x1a\n" + b"pixels" * 10
JPEG = b"\xff\xd8\xff\xe0" + b"pixels" * 10
PRICES = {"openai:main": {"input": 1, "output": 1}, "openai:eyes": {"input": 10, "output": 10}}


def describe(**arguments: object) -> Call:
    return call("vision_describe_image", **arguments)


@pytest.fixture
def site(workspace: Workspace) -> Iterator[str]:
    """Serves the project directory on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=workspace.project)) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


def test_an_image_reaches_the_model_and_is_paid_for(workspace: Workspace, server: ModelServer, site: str) -> None:
    workspace.write({"shot.png": PNG, "misnamed.png": JPEG})
    workspace.configure({"model.catalog": PRICES, "permissions.allow": ["vision_describe_image(127.0.0.1)"]})
    calls = [
        describe(image_path="shot.png", prompt="Which colour?"),
        describe(image_url=f"{site}/misnamed.png", model="openai:eyes"),
        describe(image_base64=base64.b64encode(PNG).decode(), mime_type="image/png"),
    ]
    usage = Usage(900, 100)
    server.script(
        Say(calls=calls, usage=usage), *(Say(text, usage=usage) for text in ("Red.", "Cat.", "Dog.", "Done."))
    )
    ran = workspace.deile("--json", "--yes", "--model", "openai:main", "Look.")
    _, *looks, last = server.requests
    assert [(look.model, look.images) for look in looks] == [("main", 1), ("eyes", 1), ("main", 1)]
    for look, kind, data in zip(looks, ("png", "jpeg", "png"), (PNG, JPEG, PNG), strict=True):
        assert f"data:image/{kind};base64,{base64.b64encode(data).decode()}" in json.dumps(look.body)
    assert looks[0].prompt == "Which colour?"
    assert (list(last.results), last.images) == (["Red.", "Cat.", "Dog."], 0)
    assert ran.result["cost_usd"] == pytest.approx(4 * 0.001 + 0.01)


def test_the_users_vision_model_is_held_to_the_cap(workspace: Workspace, server: ModelServer) -> None:
    workspace.write({"shot.png": PNG})
    workspace.configure({"model.catalog": PRICES | {"openai:dear": {"input": 10_000, "output": 10_000}}})
    workspace.env["DEILE_VISION_MODEL"] = "openai:dear"
    server.script(Say(calls=[describe(image_path="shot.png", model="openai:eyes")]), Say("Red.", repeat=True))
    ran = workspace.deile("--json", "--max-cost", "0.5", "--model", "openai:main", "Look.")
    assert (ran.code, [request.model for request in server.requests]) == (3, ["main"])


def test_invalid_or_forbidden_images_are_not_sent(workspace: Workspace, server: ModelServer, site: str) -> None:
    workspace.write({"text.png": "words", "huge.png": PNG * 100_000, "private/a.png": PNG, "a.png": PNG})
    os.mkfifo(workspace.project / "pipe")
    workspace.configure({"permissions.allow": ["vision_describe_image(127.0.0.1)"]})
    workspace.configure({"permissions.deny": ["read_file(private/**)"]})
    cases = [
        (describe(), "give one of"),
        (describe(image_path="a.png", image_url=f"{site}/a.png"), "give one of"),
        (describe(image_path="text.png"), "not a PNG"),
        (describe(image_path="huge.png"), "Scale it down"),
        (describe(image_path="pipe"), "no regular file"),
        (describe(image_path="private/a.png"), "Refused"),
        (describe(image_path="a.png", model="openai:unpriced"), "not a listed model"),
        (describe(image_base64="a"), "not valid base64"),
        (describe(image_url=f"{site}/huge.png"), "Scale it down"),
        (describe(image_url=f"{site}/missing"), "HTTP 404"),
        (describe(image_url=f"{site}/private"), f"redirects to {site}/private/"),
        (describe(image_url=f"{site}/a.png".replace("127.0.0.1", "localhost")), "not on the allowlist"),
        (describe(image_url=f"file://{workspace.project}/a.png"), "Only http"),
    ]
    for result, (_, expected) in zip(workspace.use_tools(*(case[0] for case in cases)), cases, strict=True):
        assert not result["ok"] and expected in result["text"], result
    assert not server.requests
