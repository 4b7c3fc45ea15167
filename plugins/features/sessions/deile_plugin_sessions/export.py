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

from deile.api import App, AssistantMessage, Foreground, Image, ToolResult, UsageError, UserMessage, with_app
from deile.internal import write_atomically
from deile_plugin_sessions.lookup import SessionInfo, find_session
from deile_support.sessions import Sessions, StoredMessage

_FORMATS = ("md", "json", "zip")


@click.command()
@click.argument("file_format", required=False, type=click.Choice(_FORMATS, case_sensitive=False))
@click.option(
    "--path", type=click.Path(path_type=Path), help="A directory, or a new file whose suffix may give the format."
)
@click.option("--no-artifacts", is_flag=True, help="Leave the images out of a zip.")
@with_app
async def export(app: App, file_format: str | None, path: Path | None, no_artifacts: bool) -> None:
    """Write this session's whole conversation, with its tool calls. A zip has Markdown, JSON and the images."""
    session = await find_session(app.runtime, await Foreground.of(app).required())
    path = path.expanduser() if path else Path()
    if file_format is None:
        suffix = path.suffix.lower().removeprefix(".")
        file_format = suffix if suffix in _FORMATS else "md"
    if path.is_dir():
        path /= f"deile-{session.id}.{file_format}"
    if path.exists():
        raise UsageError(f"{path} exists. Choose another name with --path.")
    transcript = await Sessions(app.runtime).transcript(session.id)
    texts = {"md": "\n\n".join(_markdown_blocks(session, transcript)) + "\n", "json": _to_json(session, transcript)}
    if file_format == "zip":
        data = _to_zip(texts, images=[] if no_artifacts else _images(transcript))
    else:
        data = texts[file_format].encode()
    write_atomically(path, data, mode=0o600)
    app.out.result({"path": path, "session_id": session.id}, f"Wrote {len(transcript)} messages to {path}.")


def _markdown_blocks(session: SessionInfo, transcript: Sequence[StoredMessage]) -> Iterator[str]:
    yield f"# {session.title}"
    for stored in transcript:
        match stored.message:
            case UserMessage(text=text, images=images):
                yield f"## You, {stored.at:%Y-%m-%d %H:%M} UTC"
                yield text
                for _ in images:
                    yield "(An image.)"
            case AssistantMessage(text=text, calls=calls, model=model):
                if text.strip():
                    yield f"## {model or 'DEILE'}"
                    yield text
                for call in calls:
                    yield _code_block(f"{call.name} {call.arguments}")
            case ToolResult(text=text):
                yield _code_block(text)


def _code_block(text: str) -> str:
    longest_backticks = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_backticks + 1)
    return f"{fence}\n{text}\n{fence}"


def _to_json(session: SessionInfo, transcript: Sequence[StoredMessage]) -> str:
    messages = [{"at": stored.at.isoformat(), **asdict(stored.message)} for stored in transcript]
    for message in messages:
        message.pop("native", None)  # The provider's own encoding of the message.
    return json.dumps({**session.as_data(), "messages": messages}, indent=2, ensure_ascii=False, default=str) + "\n"


def _images(transcript: Sequence[StoredMessage]) -> list[Image]:
    return [
        image for stored in transcript if isinstance(stored.message, UserMessage) for image in stored.message.images
    ]


def _to_zip(texts: dict[str, str], images: Sequence[Image]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for suffix, text in texts.items():
            archive.writestr(f"conversation.{suffix}", text)
        for number, image in enumerate(images, 1):
            suffix = image.media_type.rpartition("/")[2]
            archive.writestr(f"images/{number}.{suffix}", base64.b64decode(image.base64))
    return buffer.getvalue()
