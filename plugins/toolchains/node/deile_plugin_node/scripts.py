"""Expands a command's calls of package.json scripts, to find the programs that it really starts."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

Runner = Literal["jest", "vitest", "mocha", "node"]

RUNNERS: Mapping[str, Runner] = {
    "jest": "jest",
    "jest.js": "jest",
    "vitest": "vitest",
    "vitest.mjs": "vitest",
    "mocha": "mocha",
    "mocha.js": "mocha",
    "_mocha": "mocha",
}
MANAGERS = ("npm", "pnpm", "yarn")
COVERAGE_WRAPPERS = ("nyc", "c8", "istanbul")
WRAPPERS = (*COVERAGE_WRAPPERS, *MANAGERS, "npx", "node", "tsx", "env", "cross-env", "dotenv", "corepack")
CHECKERS = re.compile(
    r"(^|[\s/])(eslint|prettier|standard|semistandard|ts-standard|xo|biome|oxlint|oxfmt|dprint|jshint|tslint|stylelint"
    r"|markdownlint(-cli2?)?|tsd|attw|publint|knip|flow|(vue-)?tsc\b.*--noEmit"
    r"|(nyc|c8|istanbul) (check-coverage|report))(\s|$)"
)
# A command that runs scripts in a workspace's packages: a monorepo tool, or a manager with an option such as `-r`.
WORKSPACE_COMMAND = re.compile(
    r"\b(turbo|lerna|nx|wsrun|wireit)\b|\b(npm|pnpm|yarn)\b.*\s(-r|--recursive|-ws?|(--)?workspaces?|--filter|-F)\b"
)
AUDIT = re.compile(r"\b(npm|pnpm|yarn)\S* (npm )?(audit|outdated)\b|(^|\s)(aud|audit-ci|snyk test)(\s|$)")
# One shell word with its quotes and escapes, or the operator `&&` or `&`.
WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s"'\\&])+|&&|&""")


@dataclass(frozen=True)
class Step:
    """One of the commands that `&&` joins."""

    words: tuple[str, ...]
    """As written, with their quotes."""
    script: str = ""
    """The name of the script that this step is in."""

    @property
    def text(self) -> str:
        return " ".join(self.words)

    @property
    def runner(self) -> Runner | None:
        position = self.runner_position
        if position is None:
            return None
        return RUNNERS.get(posixpath.basename(self.words[position]), "node")

    @property
    def runner_position(self) -> int | None:
        """The index of the word that starts a test runner, or None if the step starts none."""
        programs = [posixpath.basename(word) for word in self.words if not re.match(r"\w+=", word)]
        if not programs or programs[0] not in (*WRAPPERS, *RUNNERS) or self.runs_workspaces:
            return None
        if programs[0] in MANAGERS and {"install", "i", "add", "remove"} & set(programs):
            return None
        for position, word in enumerate(self.words):
            program = posixpath.basename(word)
            if program in RUNNERS or (program in ("node", "tsx") and "--test" in self.words[position:]):
                return position
        return None

    @property
    def is_check(self) -> bool:
        """Whether it is a linter, formatter, type checker or coverage report, whose output the tests do not need."""
        return self.runner is None and bool(CHECKERS.search(self.text) or re.search("lint|format", self.script))

    @property
    def needs_network(self) -> bool:
        return bool(AUDIT.search(self.text))

    @property
    def runs_workspaces(self) -> bool:
        return bool(WORKSPACE_COMMAND.search(self.text))

    @property
    def tests_workspaces(self) -> bool:
        return self.runs_workspaces and "test" in self.text

    @property
    def is_simple(self) -> bool:
        """Whether the step does the same when run alone: it has no shell operators, `cd` or npm variables."""
        unquoted = re.sub(r"""'[^']*'|"[^"]*\"""", "", self.text)
        return not re.search(r"[;|&<>()`]|^(cd|export|source|\.) ", unquoted) and "$npm_" not in self.text


def split_steps(command: str, script: str = "") -> list[Step]:
    groups: list[list[str]] = [[]]
    for word in WORD.findall(command):
        if word == "&&":
            groups.append([])
        else:
            groups[-1].append(word)
    return [Step(tuple(words), script) for words in groups if words]


@dataclass(frozen=True)
class Scripts:
    by_name: Mapping[str, str]
    runs_pre_and_post: bool

    def expand(self, command: str, callers: tuple[str, ...] = ()) -> list[Step]:
        """The command's steps, with each call of a script replaced by that script's steps."""
        steps = []
        for step in split_steps(command, callers[-1] if callers else ""):
            variables, names, arguments = self._parse_call(step)
            if not names or any(name in callers for name in names):
                steps.append(step)
                continue
            for name in names:
                called = self._expand_script(name, arguments, callers)
                steps += [Step((*variables, *inner.words), inner.script) for inner in called]
        return steps

    def called_by(self, command: str) -> list[str]:
        """The scripts that this command calls directly."""
        return [name for step in split_steps(command) for name in self._parse_call(step)[1]]

    def _expand_script(self, name: str, arguments: list[str], callers: tuple[str, ...]) -> list[Step]:
        steps = []
        parts = (f"pre{name}", name, f"post{name}") if self.runs_pre_and_post else (name,)
        for part in parts:
            if part in self.by_name:
                command = " ".join([self.by_name[part], *(arguments if part == name else [])])
                steps += self.expand(command, (*callers, name, part))
        return steps

    def _parse_call(self, step: Step) -> tuple[list[str], list[str], list[str]]:
        """The variables that a step sets, the scripts that it calls, and the arguments that it gives them."""
        words = [word for word in step.words if word not in ("cross-env", "corepack", "-s", "--silent", "--if-present")]
        variables = []
        while words and re.match(r"\w+=", words[0]):
            variables.append(words.pop(0))
        if len(words) < 2 or step.runs_workspaces or not step.is_simple:
            return [], [], []

        program, *rest = words
        if program in ("run-s", "run-p", "npm-run-all"):
            patterns = [word.strip("\"'") for word in rest]
            matching = [name for pattern in patterns for name in self.by_name if fnmatchcase(name, pattern)]
            return variables, matching, []
        is_manager_run = program in MANAGERS and rest[0] in ("run", "run-script")
        is_node_run = program == "node" and rest[0] == "--run"
        if is_manager_run or is_node_run:
            rest = rest[1:]
        elif program not in MANAGERS or rest[0] in ("install", "ci"):
            return [], [], []
        if not rest:
            return [], [], []
        name = "test" if rest[0] == "t" else rest[0]
        if name not in self.by_name:
            return [], [], []
        return variables, [name], [word for word in rest[1:] if word != "--"]
