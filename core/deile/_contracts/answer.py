"""Parses a model's structured answer: the JSON object at the end of its final message, in a code fence or not."""

import json
import re
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from deile._contracts.errors import DeileError

_OPENING = re.compile(r"(?:^|(?<=\s))(?:```|~~~)[`~]*+[ \t]*+json\b", re.IGNORECASE)
_BLOCK = re.compile(r"((?:[^`~\"]|\"(?:[^\"\\]|\\.)*+\")*+)(?:```|~~~)", re.DOTALL)
_OBJECT_START = re.compile(r'(?<!\S)(?=\{\s*+")')
_OBJECT_AT_LINE_START = re.compile(r'^(?=\{\s*+")', re.MULTILINE)
_PLAIN_FENCE_END = re.compile(r"\n(?:```|~~~)\Z")
_MAX_OBJECT_STARTS = 200


def _trailing_object(text: str) -> str | None:
    """The complete JSON object that ends the text, if any. An object nested in a broken one does not count."""
    text, position = _PLAIN_FENCE_END.sub("", text.strip()).rstrip(), 0
    pattern = _OBJECT_START
    for _ in range(_MAX_OBJECT_STARTS):
        if not text.endswith("}") or not (start := pattern.search(text, position)):
            break
        try:
            _, position = json.JSONDecoder().raw_decode(text, start.end())
        except json.JSONDecodeError as error:
            position, pattern = max(error.pos, start.end() + 1), _OBJECT_AT_LINE_START
            continue
        except (RecursionError, ValueError):
            break
        if position == len(text):
            return text[start.end() :]
    return None


class UnreadableAnswer(DeileError):
    """The model's message does not end with JSON of the requested form."""


class Answer(BaseModel):
    """The base class of the structured answers that DEILE asks a model for."""

    model_config = ConfigDict(defer_build=True)

    form: ClassVar[str]
    """A template of the JSON, which is shown to the model."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: object) -> object:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data

    @classmethod
    def request(cls, fault: UnreadableAnswer | None = None) -> str:
        """The text that asks the model for this answer. With `fault`, it also says why the last one was rejected."""
        again = f"Your answer could not be read: {fault}. " if fault else ""
        return f"{again}End your final message with one fenced json block of this form:\n{cls.form}"

    @classmethod
    def read(cls, message: str) -> Self:
        """Parse the answer at the end of `message`. Raises `UnreadableAnswer`.

        If the last block is broken, an earlier one is never used: it may be a quote, or a verdict that was withdrawn.
        """
        block, position = None, 0
        while opening := _OPENING.search(message, position):
            if not (block := _BLOCK.match(message, opening.end())):
                # The fence is never closed. If an object follows, it is broken. Otherwise this is only prose.
                if message[opening.end() : opening.end() + 200].lstrip().startswith("{"):
                    break
                position = opening.end()
                continue
            position = block.end()
        text = _trailing_object(message[position:]) or (block and block[1])
        if not text:
            raise UnreadableAnswer("it does not end with a whole JSON object")
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            fault = error.errors()[0]
            if line := re.search(r"Invalid JSON: .* at line (\d+)", fault["msg"]):  # Models cannot count lines.
                quoted = "".join(text.split("\n")[int(line[1]) - 1 :][:1]).strip()[:200]
                fault["msg"] += f", which is: {quoted}" if quoted else ""
            raise UnreadableAnswer(
                f"{'.'.join(map(str, fault['loc'])) or 'its json block'}: {fault['msg'].removeprefix('Value error, ')}"
            ) from None
