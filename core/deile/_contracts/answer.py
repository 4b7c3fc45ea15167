"""A model's answer as data: the last fenced `json` block of its final message."""

import re
from typing import ClassVar, Self

from pydantic import BaseModel, ValidationError, model_validator

from deile._contracts.errors import DeileError

_OPENING = re.compile(r"(?:^|(?<=\s))(?:```|~~~)[`~]*+[ \t]*+json\b", re.IGNORECASE)
_BLOCK = re.compile(r"((?:[^`~\"]|\"(?:[^\"\\]|\\.)*+\")*+)(?:```|~~~)", re.DOTALL)


class Unreadable(DeileError):
    pass


class Answer(BaseModel):
    form: ClassVar[str]
    """As the model is shown it."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: object) -> object:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data

    @classmethod
    def request(cls, fault: Unreadable | None = None) -> str:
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
        if not block:
            raise Unreadable("it does not end with a whole fenced json block")
        try:
            return cls.model_validate_json(block[1])
        except ValidationError as error:
            fault = error.errors()[0]
            raise Unreadable(
                f"{'.'.join(map(str, fault['loc'])) or 'its json block'}: {fault['msg'].removeprefix('Value error, ')}"
            ) from None
