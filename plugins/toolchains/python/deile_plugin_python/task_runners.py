"""The test environment that a project describes for tox or Hatch. DEILE runs neither, because they need the network."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from deile_plugin_python.files import Table, parse_ini, read_ini, read_toml, strings, table
from deile_plugin_python.manifest import Manifest

_CONDITION = re.compile(r"([\w!{},. -]+):\s+(.*)")
# tox's reference to a setting in another section: `{[section]name}`.
_REFERENCE = re.compile(r"\{\[([^\]]+)\](\w+)\}")
_DEFAULT_FACTOR = re.compile(r"!.*|py3?|tests?|unit|linux|posix")


@dataclass(frozen=True)
class TaskEnvironment:
    requirements: list[str] = field(default_factory=list)
    """In pip's syntax."""
    conditional: list[str] = field(default_factory=list)
    """Requirements of only some of tox's environments."""
    extras: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    """Each as NAME=VALUE."""


def read_task_environment(manifest: Manifest) -> TaskEnvironment:
    project = manifest.project
    legacy = parse_ini(str(manifest.tool("tox").get("legacy_tox_ini", "")), "legacy_tox_ini in pyproject.toml")
    for sections in (read_ini(project, "tox.ini"), manifest.setup_cfg, legacy):
        if "testenv" in sections:
            return _from_tox_ini(sections)
    for tox in (manifest.tool("tox"), read_toml(project, "tox.toml")):
        if base := table(tox, "env_run_base"):
            return _from_tox_toml(base)
    return _from_hatch(table(read_toml(project, "hatch.toml"), "envs") or manifest.tool("hatch", "envs"))


def _from_tox_ini(sections: Table) -> TaskEnvironment:
    def lines(*keys: str) -> list[str]:
        return [line for key in keys for line in _lines(sections, "testenv", key, set())]

    def default_lines(*keys: str) -> list[str]:
        """The lines that apply to tox's ordinary test environment."""
        return [_expand_placeholders(line) for line in map(_without_condition, lines(*keys)) if line]

    conditions = [_CONDITION.fullmatch(line) for line in lines("deps") if not _without_condition(line)]
    return TaskEnvironment(
        requirements=[line for line in default_lines("deps") if "{" not in line],
        conditional=[match[2] for match in conditions if match],
        extras=re.findall(r"[\w.-]+", " ".join(default_lines("extras"))),
        groups=re.findall(r"[\w.-]+", " ".join(default_lines("dependency_groups"))),
        commands=default_lines("commands"),
        variables=[re.sub(r"\s*=\s*", "=", line, count=1) for line in default_lines("setenv", "set_env")],
    )


def _lines(sections: Table, section: str, key: str, seen: set[tuple[str, str]]) -> Iterator[str]:
    """The lines of a setting, with each reference such as `{[base]deps}` replaced by the lines that it names."""
    seen.add((section, key))
    for line in strings(table(sections, section).get(key)):
        reference = _REFERENCE.fullmatch(line)
        if not reference:
            yield line
        elif (reference[1], reference[2]) not in seen:
            yield from _lines(sections, reference[1], reference[2], seen)


def _without_condition(line: str) -> str:
    """The line without its `factor:` prefix. Empty if it is only for a special environment, as `lint: flake8` is."""
    match = _CONDITION.fullmatch(line)
    if not match or "{posargs" in match[1] or re.search(r"[^,] ", match[1].strip()):
        return line
    alternatives = [alternative.strip().split("-") for alternative in match[1].split(",")]
    applies = any(all(map(_DEFAULT_FACTOR.fullmatch, factors)) for factors in alternatives)
    return match[2] if applies else ""


def _expand_placeholders(line: str) -> str:
    line = re.sub(r"\{tox_?(ini_?dir|root)\}", ".", line.replace("{/}", "/"))
    line = re.sub(r"\{env_?python\}", "python", line)
    line = re.sub(r"\{env:\w+:([^{}]*)\}", r"\1", line)
    # A placeholder such as `{posargs:tests}` becomes its default. `[]`, an older spelling of `{posargs}`, is removed.
    return re.sub(r"\{(?:posargs|args|tty:[^:}]*):?([^{}]*)\}|\[\]", r"\1", line).strip()


def _from_tox_toml(base: Table) -> TaskEnvironment:
    def words(command: object) -> Iterator[str]:
        for word in command if isinstance(command, list) else []:
            yield from strings(table(word).get("default") or [word])

    commands = base.get("commands")
    lines = [shlex.join(filter(None, map(_expand_placeholders, words(command)))) for command in _as_list(commands)]
    return TaskEnvironment(
        requirements=[line for line in map(_expand_placeholders, strings(base.get("deps"))) if "{" not in line],
        extras=strings(base.get("extras")),
        groups=strings(base.get("dependency_groups")),
        commands=lines,
        variables=[f"{name}={value}" for name, value in table(base, "set_env").items()],
    )


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _from_hatch(environments: Table) -> TaskEnvironment:
    name = next((name for name in ("hatch-test", "test", "tests") if name in environments), "default")
    inherited = {} if name == "hatch-test" else table(environments, "default")
    environment = {**inherited, **table(environments, name)}
    requirements = strings(environment.get("dependencies")) + strings(environment.get("extra-dependencies"))
    return TaskEnvironment(
        requirements=[line for line in requirements if "{" not in line],
        extras=strings(environment.get("features")),
        groups=strings(environment.get("dependency-groups")),
        commands=[_expand_placeholders(line) for line in strings(table(environment, "scripts").get("test"))],
    )
