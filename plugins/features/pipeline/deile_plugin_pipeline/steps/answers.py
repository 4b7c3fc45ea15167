"""What a worker answers at each stage."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from deile.api import Answer
from deile_plugin_pipeline.labels import Kind
from deile_plugin_pipeline.state.records import Claim, Commands, Finding, Question

_Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_Listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_LONGEST = 40_000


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
    form = '{"summary": "...", "commit_message": "...", "claims": [{"text": "...", "command": "..."}], "blocked": null}'

    summary: str = ""
    commit_message: str = ""
    claims: tuple[Claim, ...] = Field(default=(), max_length=20)
    blocked: bool | str = False
    commands: Commands | None = None


class Review(Answer):
    form = '{"verdict": "approve" or "request_changes", "findings": [{"path": "...", "line": 1, "text": "..."}]}'

    verdict: Annotated[Literal["approve", "request_changes"], _Word]
    findings: tuple[Finding, ...] = ()
    summary: str = ""
