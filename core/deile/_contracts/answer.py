"""A model's answer as data: the JSON object that ends its final message, fenced or not."""

import json
import re
from typing import ClassVar, Self

from pydantic import BaseModel, ValidationError, model_validator

from deile._contracts.errors import DeileError

_OPENING = re.compile(r"(?:^|(?<=\s))(?:```|~~~)[`~]*+[ \t]*+json\b", re.IGNORECASE)
_BLOCK = re.compile(r"((?:[^`~\"]|\"(?:[^\"\\]|\\.)*+\")*+)(?:```|~~~)", re.DOTALL)
_OBJECT_START = re.compile(r'(?<!\S)(?=\{\s*+")')
_OBJECT_AT_LINE_START = re.compile(r'^(?=\{\s*+")', re.MULTILINE)
_PLAIN_FENCE_END = re.compile(r"\n(?:```|~~~)\Z")
_MAX_OBJECT_STARTS = 200


def _trailing_object(text: str) -> str | None:
    """One whole object at the very end, bare or in a fence with no language. Part of a broken object is not one."""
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
    pass


class Answer(BaseModel):
    form: ClassVar[str]
    """As the model is shown it."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: object) -> object:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data

    @classmethod
    def request(cls, fault: UnreadableAnswer | None = None) -> str:
        """The words that ask for one, or for another."""
        again = f"Your answer could not be read: {fault}. " if fault else ""
        return f"{again}End your final message with one fenced json block of this form:\n{cls.form}"

    @classmethod
    def read(cls, message: str) -> Self:
        """An earlier block never stands in for a broken last one: it may be a quote, or a verdict taken back."""
        block, position = None, 0
        while opening := _OPENING.search(message, position):
            if not (block := _BLOCK.match(message, opening.end())):
                # Prose that only mentions a fence is no block, but an object that is never closed is a broken one.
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
            raise UnreadableAnswer(
                f"{'.'.join(map(str, fault['loc'])) or 'its json block'}: {fault['msg'].removeprefix('Value error, ')}"
            ) from None
