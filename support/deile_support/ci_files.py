"""Which files of a commit tell a CI system what to run. A push runs them with the repository's secrets."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase, translate

import yaml

from deile._contracts.text import decode
from deile._system.git import Git

OWN_JOB = "deile-pipeline"
"""The name of the CI job that runs the pipeline itself, and of its file. It is no part of the project's CI."""

# In these patterns `*` also matches a slash, and a directory stands for everything in it.
_KNOWN_PLACES = (
    *(f".{forge}/{directory}" for forge in ("github", "gitea", "forgejo") for directory in ("workflows", "actions")),
    *("*.gitlab-ci.y*ml", ".gitlab/ci", ".ci", ".circleci", ".buildkite", "buildkite.y*ml", ".woodpecker*"),
    *(".drone.*", ".travis.y*ml", "bitbucket-pipelines.y*ml"),
    *("jenkinsfile*", "*/jenkinsfile", "*/jenkinsfile.*", "*/jenkinsfile-*", "*/jenkinsfile_*", "*.jenkinsfile"),
    *("*azure-pipelines*.y*ml", ".azure-pipelines", ".pipelines", ".vsts-ci.yml", "*appveyor.y*ml", ".cirrus.*"),
    *(".semaphore", ".teamcity", ".tekton", ".harness", ".builds", ".build.y*ml", "codemagic.y*ml", "bitrise.y*ml"),
    *("*cloudbuild*.y*ml", "cloudbuild.json", "*buildspec*.y*ml", "codefresh.y*ml", "bamboo-specs", ".zuul.*"),
    *("zuul.yaml", "zuul.d", ".taskcluster.yml"),
)
_POSSIBLE_PLACES = ("*/jenkinsfile*",)
"""Such as ci/JenkinsfileRelease, but also src/JenkinsfileParser.java."""
_ANY_YAML = ("*.yml", "*.yaml")
_SYMBOLIC_LINK = "120000"
_VARIABLE = re.compile(r"\$\[\[.*?\]\]|\$\{\{.*?\}\}|\$\{\w+\}|\$\w+")

Tree = Mapping[str, str]
"""Each file's path, with its mode and object id."""


async def read_tree(git: Git, revision: str) -> Tree:
    listing = await git("ls-tree", "-r", "-z", revision)
    entries = (line.partition("\t") for line in listing.split("\0") if line)
    return {path: f"{fields.split()[0]} {fields.split()[2]}" for fields, _, path in entries}


def matching(paths: Collection[str], patterns: Collection[str]) -> list[str]:
    """The paths that match a pattern, that are inside a match, or that take the place of a directory above one."""
    if not patterns:
        return []
    prefixes = tuple(f"{pattern.lower()}/" for pattern in patterns if "*" not in pattern)
    globs = [re.sub(r"[?[]", r"[\g<0>]", pattern.lower()) for pattern in patterns if "*" in pattern]
    expression = re.compile("|".join(translate(f"{glob}/*") for glob in globs))
    directories = {parent.lower() for pattern in patterns for parent in _parents(pattern)}

    def matches(path: str) -> bool:
        return f"{path}/".startswith(prefixes) or bool(expression.fullmatch(f"{path}/")) or path in directories

    return [path for path in paths if matches(path.lower())]


async def patterns_in(git: Git, tree: Tree, *, only_known: bool = False) -> set[str]:
    """The usual places of CI files, and whatever the tree's CI files include, use as an action, or link to.

    Unless `only_known` is set, they also cover all that merely may be a CI file.
    """
    patterns: set[str] = set()
    read: set[str] = set()
    new_patterns = set(_KNOWN_PLACES if only_known else (*_KNOWN_PLACES, *_POSSIBLE_PLACES))
    while new_patterns:
        patterns |= new_patterns
        paths = [path for path in matching(tree, new_patterns) if path not in read]
        read.update(paths)
        links = {path for path in paths if tree[path].startswith(_SYMBOLIC_LINK)}
        documents = [path for path in paths if path in links or _is_yaml(path)]
        found: set[str] = set()
        for path, text in (await _read_files(git, tree, documents)).items():
            if path in links:
                found.add(_resolve(posixpath.dirname(path), text))
            else:
                found.update(_references(path, text, only_known))
        new_patterns = found - patterns
    return patterns


def in_usual_places(paths: Collection[str]) -> list[str]:
    return matching(paths, _KNOWN_PLACES)


async def among(paths: Collection[str], git: Git, revision: str) -> list[str]:
    """Those of `paths` that are in a usual place, or that the revision's CI files are known to include."""
    return matching(paths, await patterns_in(git, await read_tree(git, revision), only_known=True))


def _is_yaml(path: str) -> bool:
    return any(fnmatchcase(path.lower(), pattern) for pattern in _ANY_YAML)


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


async def _read_files(git: Git, tree: Tree, paths: list[str]) -> dict[str, str]:
    if not paths:
        return {}
    object_ids = "".join(f"{tree[path].split()[1]}\n" for path in paths)
    output = os.fsencode(await git("cat-file", "--batch=%(objectsize)", stdin=object_ids.encode())) + b"\n"
    texts = {}
    for path in paths:
        header, _, output = output.partition(b"\n")
        if header.isdigit():  # A submodule has no object here.
            texts[path], output = decode(output[: int(header)]), output[int(header) + 1 :]
    return texts


def _references(path: str, text: str, only_known: bool) -> list[str]:
    """Patterns for the files that a CI file brings in. If it cannot be parsed, that may be any YAML file."""
    try:
        values = list(_values_by_key(text))
    except (yaml.YAMLError, RecursionError):
        return [] if only_known else list(_ANY_YAML)
    patterns = []
    for key, value in values:
        value = _VARIABLE.sub("*", value.strip()).replace("**/", "*")
        if key == "uses" and (value == "." or value.startswith("./")):
            # An action at the top of the repository is the project itself, so only its definition counts.
            target = _resolve("", value)
            only_definition = target == "." or (only_known and target == "*")
            patterns.append(_resolve(target, "action.y*ml") if only_definition else target)
        elif key in ("include", "local") and _is_yaml(value) and "://" not in value:
            patterns.append(_resolve("", value))
        elif key == "template" and _is_yaml(value := value.removesuffix("@self")):
            patterns.append(_resolve(posixpath.dirname(path), value))
    return patterns


def _values_by_key(text: str) -> Iterator[tuple[str, str]]:
    """Each scalar of a YAML text, with the nearest key above it. An alias is followed once for each key."""
    pending = [("", document) for document in yaml.compose_all(text, yaml.BaseLoader)]
    seen = set()
    while pending:
        key, node = pending.pop()
        if (key, id(node)) in seen:
            continue
        seen.add((key, id(node)))
        if isinstance(node, yaml.MappingNode):
            pending += [(name.value, value) for name, value in node.value if isinstance(name, yaml.ScalarNode)]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(key, item) for item in node.value]
        else:
            yield key, node.value


def _resolve(directory: str, reference: str) -> str:
    """The path from the top of the repository. A reference that starts with a slash is such a path already."""
    return posixpath.normpath(posixpath.join(directory, reference)).lstrip("/") or "."
