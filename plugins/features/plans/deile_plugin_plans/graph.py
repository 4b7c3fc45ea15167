"""A plan as a model or a person writes it."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath
from typing import Annotated, Self

from pathspec import GitIgnoreSpec
from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from deile.api import Answer

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=20_000)]
_Id = Annotated[
    str, BeforeValidator(lambda value: str(value).strip().lower()), StringConstraints(pattern=r"^\w[\w.-]{0,39}$")
]
_Listed = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
# A step whose paths cover one of these could change anything, or what CI and DEILE run.
_SENSITIVE = ("any-file", ".deile/settings.json", ".mcp.json", ".github/workflows/any-file.yml", ".gitlab-ci.yml")


class Step(Answer):
    id: _Id
    task: _Text
    persona: str = "developer"
    paths: Annotated[tuple[_Text, ...], _Listed] = Field((), max_length=200)
    """Patterns from the project's top. With none, the step may change nothing."""
    check: _Text
    after: Annotated[tuple[_Id, ...], _Listed] = ()
    risky: bool = False

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: object) -> object:
        """One that is passed over could be an order of steps, or a demand for approval. `plan show` adds `state`."""
        if not isinstance(data, dict):
            return data
        fields = {key.lower(): value for key, value in data.items()}
        if unknown := sorted(fields.keys() - {*cls.model_fields, "state"}):
            raise ValueError(f"a step has no key '{unknown[0]}', only {', '.join(cls.model_fields)}")
        return fields

    @field_validator("paths")
    @classmethod
    def _inside(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        if stray := next((path for path in paths if path[0] in "/~" or ".." in PurePosixPath(path).parts), None):
            raise ValueError(f"{stray} does not start at the project's top")
        _spec(paths)
        return paths

    def strays(self, changed: list[str]) -> list[str]:
        """A path is also taken to the letter, for names such as `app/[id]` are common."""
        plain = [PurePosixPath(path.removesuffix("**")) for path in self.paths]
        unmatched = _spec(self.paths).match_files(changed, negate=True)
        return [path for path in unmatched if not any(map(PurePosixPath(path).is_relative_to, plain))]

    @property
    def needs_approval(self) -> bool:
        wide = len(self.strays([*_SENSITIVE])) < len(_SENSITIVE)
        return (
            self.risky
            or wide
            or any(path.removeprefix("./").startswith((".github/", ".deile/")) for path in self.paths)
        )


def _spec(paths: tuple[str, ...]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines("/" + ("**" if path in (".", "./") else path.removeprefix("./")) for path in paths)


class Graph(Answer):
    form = (
        '{"steps": [{"id": "1", "task": "...", "persona": "developer", "paths": ["Makefile", "tests/**"],'
        ' "check": "...", "after": [], "risky": false}]}'
    )

    objective: str = ""
    steps: tuple[Step, ...] = Field(min_length=1, max_length=100)

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        ids = Counter(step.id for step in self.steps)
        if twice := next((name for name, count in ids.items() if count > 1), None):
            raise ValueError(f"two steps have the id {twice}")
        if missing := next((name for step in self.steps for name in step.after if name not in ids), None):
            raise ValueError(f"a step comes after {missing}, and there is no such step")
        try:
            TopologicalSorter({step.id: step.after for step in self.steps}).prepare()
        except CycleError as cycle:
            raise ValueError(f"the steps wait for each other in a cycle: {' -> '.join(cycle.args[1])}") from None
        return self

    def in_order(self) -> list[Step]:
        """As they are written, as far as their dependencies allow."""
        order: dict[str, Step] = {}
        while ready := next((s for s in self.steps if s.id not in order and order.keys() >= set(s.after)), None):
            order[ready.id] = ready
        return list(order.values())
