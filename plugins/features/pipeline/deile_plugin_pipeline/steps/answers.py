"""Reading a worker's answer: the last fenced `json` block of its final message."""

import re
from typing import Annotated, ClassVar, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from deile_plugin_pipeline.labels import Kind
from deile_plugin_pipeline.state.records import Claim, Finding, Question

_Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_Listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_LONGEST = 40_000


class Unreadable(Exception):
    pass


class Answer(BaseModel):
    form: ClassVar[str]

    @model_validator(mode="before")
    @classmethod
    def without_nulls(cls, data: object) -> object:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class Classification(Answer):
    form = '{"verdict": "clear" or "vague", "type": "bug", "feature", "refactor" or "intent", "reason": "..."}'

    verdict: Annotated[Literal["clear", "vague"], _Word]
    type: Annotated[Kind, _Word]
    reason: str = ""


class Child(Answer):
    title: str = Field(pattern=r"\S")
    body: str = Field(default="", max_length=_LONGEST)
    after: Annotated[tuple[int | str, ...], _Listed] = ()


class Doubt(Answer):
    text: str = ""
    options: tuple[str | float, ...] = Field(default=(), max_length=20)
    recommended: str | int = ""

    def question(self) -> Question | None:
        options = tuple(map(str, self.options))
        return (
            Question(text=self.text, options=options, recommended=str(self.recommended)) if self.text.strip() else None
        )


class Refinement(Answer):
    form = (
        '{"title": "...", "body": "...", "question": {"text": "...", "options": ["..."], "recommended": "..."},'
        ' "children": [{"title": "...", "body": "...", "after": ["..."]}]}, where each field may be left out'
    )

    title: str = ""
    body: str = Field(default="", max_length=_LONGEST)
    question: Doubt = Doubt()
    children: tuple[Child, ...] = Field(default=(), max_length=200)


class FollowUp(Answer):
    title: str = ""
    body: str = Field(default="", max_length=_LONGEST)


class FollowUps(Answer):
    form = '{"issues": [{"title": "...", "body": "..."}]}'

    issues: tuple[FollowUp, ...] = ()


class Implementation(Answer):
    form = '{"summary": "...", "claims": [{"text": "...", "command": "..."}], "blocked": null}'

    summary: str = ""
    claims: tuple[Claim, ...] = Field(default=(), max_length=20)
    blocked: bool | str = False


class Review(Answer):
    form = '{"verdict": "approve" or "request_changes", "findings": [{"path": "...", "line": 1, "text": "..."}]}'

    verdict: Annotated[Literal["approve", "request_changes"], _Word]
    findings: tuple[Finding, ...] = ()
    summary: str = ""


_A = TypeVar("_A", bound=Answer)
_OPENING = re.compile(r"(?:^|(?<=\s))(?:```|~~~)[`~]*+[ \t]*+json\b", re.IGNORECASE)
_BLOCK = re.compile(r"((?:[^`~\"]|\"(?:[^\"\\]|\\.)*+\")*+)(?:```|~~~)", re.DOTALL)


def read_answer(message: str, kind: type[_A]) -> _A:
    """An earlier block never stands in for a last one that is broken: it may be a quote, or a verdict taken back."""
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
        return kind.model_validate_json(block[1])
    except ValidationError as error:
        fault = error.errors()[0]
        raise Unreadable(f"{'.'.join(map(str, fault['loc'])) or 'its json block'}: {fault['msg']}") from None
