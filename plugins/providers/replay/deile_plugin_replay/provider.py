"""Plays the replies in a JSON Lines file, each one once. The output of `deile --json` is such a file."""

import json
from collections.abc import AsyncGenerator
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from deile.api import (
    AssistantMessage,
    Chunk,
    DeileError,
    Provider,
    Reply,
    Request,
    TextDelta,
    ToolCall,
    UsageError,
    UserMessage,
)

_MAX_BYTES = 50_000_000


class Call(BaseModel, extra="allow"):
    name: str
    arguments: str | dict[str, Any] = "{}"
    id: str = ""

    def to_tool_call(self) -> ToolCall:
        arguments = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        return ToolCall(self.id, self.name, arguments)


class Line(BaseModel, extra="allow"):
    """One line of a script. Lines of any type but `reply` are skipped."""

    type: str = "reply"
    text: str = ""
    calls: tuple[Call, ...] = ()
    when: str = ""
    """The reply is played only if the user's latest message contains this text."""


class Replay(Provider):
    @cached_property
    def _unplayed(self) -> dict[str, list[Line]]:
        """For each script's path, the replies that have not been played yet."""
        return {}

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        if request.model not in self._unplayed:
            self._unplayed[request.model] = _read_script(Path(request.model).expanduser())
        lines = self._unplayed[request.model]
        prompt = next(message.text for message in reversed(request.messages) if isinstance(message, UserMessage))
        index = next((index for index, line in enumerate(lines) if line.when in prompt), None)
        if index is None:
            raise DeileError(f"{request.model} has no reply left for: {prompt[:60]!r}. Add one to the script.")
        line = lines.pop(index)
        if line.text:
            yield TextDelta(line.text)
        yield Reply(AssistantMessage(line.text, tuple(call.to_tool_call() for call in line.calls)))


def _read_script(path: Path) -> list[Line]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise UsageError(f"The replay script {path} is over 50 MB.")
        texts = path.read_text("utf-8-sig").split("\n")
    except OSError as error:
        raise UsageError(f"Cannot read the replay script {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"The replay script {path} is not UTF-8 text. Save it again as UTF-8.") from None
    replies = []
    for number, text in enumerate(texts, 1):
        try:
            line = Line.model_validate_json(text) if text.strip() else Line(type="blank")
        except ValidationError as error:
            problem = error.errors()[0]
            reason = " ".join([*map(str, problem["loc"]), problem["msg"]])
            raise UsageError(f"{path}, line {number}: {reason}. Each line must be one JSON object.") from None
        if line.type == "reply":
            if not line.model_fields_set & {"text", "calls"}:
                raise UsageError(f'{path}, line {number}: a reply needs "text" or "calls".')
            # Unknown keys are allowed in a recording, whose lines have a `type`: it may come from a later release.
            unknown_keys = [key for part in (line, *line.calls) for key in part.model_extra or ()]
            if unknown_keys and "type" not in line.model_fields_set:
                known = '"when", "text" and "calls", and a call has "name" and "arguments"'
                raise UsageError(f"{path}, line {number}: unknown key {unknown_keys[0]!r}. A reply has {known}.")
            replies.append(line)
    return replies
