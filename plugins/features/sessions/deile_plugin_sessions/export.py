"""`deile export`."""

import base64
import io
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import click

from deile.api import (
    App,
    AssistantMessage,
    Foreground,
    Sessions,
    StoredMessage,
    ToolResult,
    UsageError,
    UserMessage,
    with_app,
    write_atomically,
)
from deile_plugin_sessions.index import Card, find

_FORMATS = ("md", "json", "zip")


@click.command()
@click.argument("form", required=False, type=click.Choice(_FORMATS, case_sensitive=False))
@click.option(
    "--path", type=click.Path(path_type=Path), help="A new file, whose suffix can name the format, or a folder."
)
@click.option("--no-artifacts", is_flag=True, help="Leave the images out of a zip.")
@with_app
async def export(app: App, form: str | None, path: Path | None, no_artifacts: bool) -> None:
    """Write this session's whole conversation, tool calls included. A zip has both forms, and the images."""
    card, path = await find(app, await Foreground.of(app).required()), (path or Path()).expanduser()
    form = form or next((name for name in _FORMATS if path.suffix.lower() == f".{name}"), "md")
    if (path := path / f"deile-{card.id}.{form}" if path.is_dir() else path).exists():
        raise UsageError(f"{path} exists. Choose another name with --path.")
    transcript = await Sessions(app).transcript(card.id)
    texts = {"md": "\n\n".join(_markdown(card, transcript)) + "\n", "json": _json(card, transcript)}
    data = _zip(texts, () if no_artifacts else transcript) if form == "zip" else texts[form].encode()
    write_atomically(path, data, mode=0o600)
    app.out.result({"path": path, "session_id": card.id}, f"Wrote {len(transcript)} messages to {path}.")


def _markdown(card: Card, transcript: Sequence[StoredMessage]) -> Iterator[str]:
    yield f"# {card.title}"
    for stored in transcript:
        match stored.message:
            case UserMessage(text=text, images=images):
                yield from (f"## You, {stored.at:%Y-%m-%d %H:%M} UTC", text, *["(An image.)"] * len(images))
            case AssistantMessage(text=text, calls=calls, model=model):
                yield from (f"## {model or 'DEILE'}", text) if text.strip() else ()
                yield from (_fenced(f"{call.name} {call.arguments}") for call in calls)
            case ToolResult(text=text):
                yield _fenced(text)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}\n{text}\n{fence}"


def _json(card: Card, transcript: Sequence[StoredMessage]) -> str:
    messages = [{"at": stored.at.isoformat(), **asdict(stored.message)} for stored in transcript]
    for message in messages:
        message.pop("native", None)
    return json.dumps({**card.as_data(), "messages": messages}, indent=2, ensure_ascii=False, default=str) + "\n"


def _zip(texts: dict[str, str], transcript: Sequence[StoredMessage]) -> bytes:
    images = [
        image for stored in transcript if isinstance(stored.message, UserMessage) for image in stored.message.images
    ]
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for form, text in texts.items():
            archive.writestr(f"conversation.{form}", text)
        for number, image in enumerate(images, 1):
            archive.writestr(f"images/{number}.{image.media_type.rpartition('/')[2]}", base64.b64decode(image.base64))
    return data.getvalue()
