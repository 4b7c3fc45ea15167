"""A plan's steps and their dependencies, as a model or a person writes them."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import PurePosixPath
from typing import Annotated, Self

from pathspec import GitIgnoreSpec
from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from deile.internal import Answer

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=20_000)]
_Id = Annotated[
    str, BeforeValidator(lambda value: str(value).strip().lower()), StringConstraints(pattern=r"^\w[\w.-]{0,39}$")
]
_OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
# If a step's patterns match one of these sample paths, it could change any file, or what CI and DEILE execute.
_SENSITIVE_SAMPLES = [
    "any-file",
    ".deile/settings.json",
    ".mcp.json",
    ".github/workflows/any-file.yml",
    ".gitlab-ci.yml",
]
_SENSITIVE_DIRECTORIES = (".github/", ".deile/")


class Step(Answer):
    id: _Id
    task: _Text
    persona: str = "developer"
    paths: Annotated[tuple[_Text, ...], _OneOrMany] = Field((), max_length=200)
    """The files that it may change, as gitignore patterns from the project's root."""
    check: _Text
    """A shell command that exits 0 if the step is done."""
    after: Annotated[tuple[_Id, ...], _OneOrMany] = ()
    risky: bool = False

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: object) -> object:
        """Reject unknown keys, and put the known ones in lower case.

        A misspelt key could lose a dependency or an approval. `state` is allowed, because `plan show --json` adds it.
        """
        if not isinstance(data, dict):
            return data
        fields = {key.lower(): value for key, value in data.items()}
        unknown = sorted(fields.keys() - {*cls.model_fields, "state"})
        if unknown:
            raise ValueError(f"a step has no key '{unknown[0]}', only {', '.join(cls.model_fields)}")
        return fields

    @field_validator("paths")
    @classmethod
    def _validate_paths(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        for path in paths:
            if path.startswith(("/", "~")) or ".." in PurePosixPath(path).parts:
                raise ValueError(f"{path} is not a relative path inside the project")
        _compile_patterns(paths)  # Raises ValueError for a malformed pattern.
        return paths

    def out_of_scope(self, changed: list[str]) -> list[str]:
        """The changed paths that this step may not change.

        Each pattern also counts as a literal path, because directory names such as `app/[id]` are common.
        """
        literal_paths = [PurePosixPath(pattern.removesuffix("**")) for pattern in self.paths]
        unmatched = _compile_patterns(self.paths).match_files(changed, negate=True)
        return [path for path in unmatched if not any(map(PurePosixPath(path).is_relative_to, literal_paths))]

    @property
    def needs_approval(self) -> bool:
        """Whether the step is marked as risky, or may change files that CI or DEILE would execute."""
        matches_sample = len(self.out_of_scope(_SENSITIVE_SAMPLES)) < len(_SENSITIVE_SAMPLES)
        in_sensitive_directory = any(path.removeprefix("./").startswith(_SENSITIVE_DIRECTORIES) for path in self.paths)
        return self.risky or matches_sample or in_sensitive_directory

    def describe(self) -> str:
        """The step's task, paths, check and dependencies, as indented lines."""
        paths = ", ".join(self.paths) if self.paths else "nothing"
        text = f"{self.task}\nas {self.persona}, may change {paths}\ncheck: {self.check}"
        if self.after:
            text += f"\nafter {', '.join(self.after)}"
        return "\n".join(f"    {line}" for line in text.split("\n"))


def _compile_patterns(paths: tuple[str, ...]) -> GitIgnoreSpec:
    """Compile a step's paths as gitignore patterns, each anchored at the project's root by a leading slash."""
    patterns = ["**" if path in (".", "./") else path.removeprefix("./") for path in paths]
    return GitIgnoreSpec.from_lines(f"/{pattern}" for pattern in patterns)


class Graph(Answer):
    form = (
        '{"steps": [{"id": "1", "task": "...", "persona": "developer", "paths": ["Makefile", "tests/**"],'
        ' "check": "...", "after": [], "risky": false}]}'
    )

    objective: str = ""
    steps: tuple[Step, ...] = Field(min_length=1, max_length=100)

    @model_validator(mode="after")
    def _validate_dependencies(self) -> Self:
        id_counts = Counter(step.id for step in self.steps)
        for step_id, count in id_counts.items():
            if count > 1:
                raise ValueError(f"two steps have the id {step_id}")
        for step in self.steps:
            for dependency in step.after:
                if dependency not in id_counts:
                    raise ValueError(f"a step comes after {dependency}, and there is no such step")
        try:
            TopologicalSorter({step.id: step.after for step in self.steps}).prepare()
        except CycleError as cycle:
            raise ValueError(f"the steps wait for each other in a cycle: {' -> '.join(cycle.args[1])}") from None
        return self

    def in_order(self) -> list[Step]:
        """The steps in their written order, except that each comes after its dependencies."""
        ordered: dict[str, Step] = {}
        while len(ordered) < len(self.steps):
            ready = next(step for step in self.steps if step.id not in ordered and ordered.keys() >= set(step.after))
            ordered[ready.id] = ready
        return list(ordered.values())
