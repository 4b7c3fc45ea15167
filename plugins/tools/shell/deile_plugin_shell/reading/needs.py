"""Everything that a command line will run, read and write."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from deile.api import Execute, Need, Read, ToolContext, ToolError, Write
from deile_plugin_shell.reading.places import Places, is_special, sways_commands
from deile_plugin_shell.reading.readonly import reading
from deile_plugin_shell.reading.syntax import DEEPEST, TOO_DEEP, Part, Script
from deile_plugin_shell.reading.variables import assigned, is_cosmetic, steers
from deile_plugin_shell.reading.words import Word
from deile_plugin_shell.reading.wrappers import program_of, unwrap

Folders = frozenset[Path | None]
"""Where the shell may be at some point. None is a place that cannot be told."""

_LOST: Folders = frozenset([None])
_MOST_FOLDERS = 8
_MOST_PARTS = 1000
_MOST_CHARACTERS = 300_000
_TOO_LONG = "Nothing ran: the command is too long. Write it to a script, and long text with write_file."


def needs_of(command: str, folder: Path, environment: Mapping[str, str], context: ToolContext) -> list[Need]:
    settings = [Word(f"{name}={shlex.quote(value)}", f"{name}={value}") for name, value in environment.items()]
    reader = _Reader(context, settings)
    reader.script(command, frozenset([folder]), 0)
    if any(map(steers, settings)) or not reader.needs:
        reader.needs.append(Execute(_typed([*settings, Word(command)]), opaque=True))
    return list(dict.fromkeys([*reader.needs, Read(folder)]))


class _Reader:
    def __init__(self, context: ToolContext, environment: Sequence[Word]) -> None:
        self.needs: list[Need] = []
        self._env, self._environment, self._places = context.app.env, environment, Places(context)
        self._known = {"TMPDIR": str(context.scratch)} | ({"HOME": self._env["HOME"]} if "HOME" in self._env else {})
        self._parts = self._characters = 0
        self._repeats = self._defers = False

    def script(self, text: str, folders: Folders, depth: int) -> Folders:
        self._characters += len(text)
        if self._characters > _MOST_CHARACTERS:
            raise ToolError(_TOO_LONG)
        script = Script(text, self._known)
        if not script.sure:
            self.needs.append(Execute(text, variants=tuple(dict.fromkeys(_guesses(text))), opaque=True))
        return self._sequence(script.parts, folders, depth)

    def _sequence(self, parts: Sequence[Part], folders: Folders, depth: int) -> Folders:
        """A `cd` can fail or be skipped, so only what follows it through `&&` is known to be in the new folder."""
        here = anywhere = folders
        for index, part in enumerate(parts):
            here = here if part.joint in ("&&", "|") else anywhere
            after = self._part(part, here, depth)
            piped = index + 1 < len(parts) and parts[index + 1].joint == "|"
            here = after if part.joint in ("&&", ";") and not (piped or part.negated) else here | after
            anywhere |= after
            if len(anywhere) > _MOST_FOLDERS:
                anywhere = _LOST
        return anywhere

    def _part(self, part: Part, folders: Folders, depth: int) -> Folders:
        self._parts += 1
        if depth > DEEPEST or self._parts > _MOST_PARTS:
            raise ToolError(TOO_DEEP if depth > DEEPEST else _TOO_LONG)
        for operator, target in part.redirects:
            self._redirect(operator, target, folders)
        repeated, self._repeats = self._repeats, False
        for parts in part.substitutions:
            self._sequence(parts, folders, depth + 1)
        self._repeats = part.kind != "subshell" and (repeated or part.kind in ("loop", "function"))
        if part.kind == "simple":
            after = self._simple(part.words, part.fed, folders, depth)
        else:
            after = self._sequence(part.body, folders, depth + 1)
        if part.kind == "function":
            self._defers = True
            self.needs.append(Execute(f"function {_typed(part.words)}"))
        self._repeats = repeated
        return folders if part.kind == "subshell" else after

    def _redirect(self, operator: str, target: Word, folders: Folders) -> None:
        name, writes = target.literal, operator != "<"
        if name in (os.devnull, *(("/dev/stdout", "/dev/stderr") if writes else ("/dev/stdin",))):
            return
        if operator == ">&" and re.fullmatch(r"[1-9]-?|-", name or ""):
            return
        for folder in folders:
            path = _joined(folder, name)
            copies_input = operator == "<&" or (operator == ">&" and name == "0")
            if path is None or copies_input or is_special(path) or (writes and sways_commands(path)):
                self.needs.append(Execute(f"{operator} {target.text}", opaque=True))
            if path:
                self.needs.append(Write(path) if writes else Read(path))

    def _simple(self, words: Sequence[Word], fed: str, folders: Folders, depth: int) -> Folders:
        assignments = list(takewhile(assigned, words))
        if not (command := list(words[len(assignments) :])):
            self.needs += map(self._assignment, assignments)
            return folders
        settings = [word for word in (*self._environment, *assignments) if not is_cosmetic(word)]
        found = unwrap(command)
        innermost = found.layers[-1]
        program, after = program_of(innermost[0]), folders
        readings = [reading(innermost, folder, self._places) for folder in folders]
        self.needs += [Read(path) for each in readings for path in each.paths]
        harmless, opaque = all(each.harmless for each in readings), found.opaque or any(map(steers, settings))
        if program in ("cd", "pushd", "popd"):
            after = self._cd(command, folders) if command[0].literal == "cd" and not settings else _LOST
            harmless = None not in after
            # Where a loop or a function that has already been read will run is no longer what it was read for.
            opaque |= self._repeats or self._defers
        if found.script is not None:
            ended = self.script(found.script, _LOST if program == "trap" else folders, depth + 1)
            after = ended if program in ("eval", "trap") else folders
            # Other shells have other grammars, and an option could make bash read files first.
            harmless = [word.literal for word in command[:-1]] == ["bash", "-c"] or command[0].literal == "eval"
        for inner in found.commands:
            self._part(Part(";", words=inner), folders if "-execdir" not in _typed(command) else _LOST, depth + 1)
        harmless &= len(found.layers) == 1 and not settings and not opaque
        variants = (_typed([*assignments, *command]), _typed(command), *found.variants)
        need = Execute(_typed([*settings, *command]), variants=tuple(dict.fromkeys(variants)), opaque=opaque)
        if settings and not settings[0].text.partition("=")[0].isupper():
            need = replace(need, command=f"env {need.command}")  # Or `ls=1 rm x` would pass for `ls*`.
        self.needs.append(replace(need, harmless=True) if harmless else replace(need, command=need.command + fed))
        return after

    def _assignment(self, word: Word) -> Execute:
        name = assigned(word) or ""
        if name.isupper():
            return Execute(word.text, harmless=is_cosmetic(word), opaque=steers(word))
        # Such a name means nothing to the shell, and reaches no program unless it is already exported.
        exported = name in self._env or name in map(assigned, self._environment)
        return Execute(word.text, harmless=True, opaque=exported or steers(word))

    def _cd(self, command: Sequence[Word], folders: Folders) -> Folders:
        name = command[1].literal if len(command) == 2 else None
        if not name or name.startswith("-") or ("CDPATH" in self._env and not name.startswith(("/", "./", "../"))):
            return _LOST
        paths = [_joined(folder, name) for folder in folders]
        # Bash takes `..` by the text of the path and, if that leads nowhere, by the links in it.
        ends = {Path(form(path)) for path in paths if path for form in (os.path.normpath, os.path.realpath)}
        self.needs += map(Read, ends)
        return _LOST if None in paths or any(map(is_special, ends)) else frozenset(ends)


def _typed(words: Sequence[Word]) -> str:
    return " ".join(word.text for word in words if word.text)


def _joined(folder: Path | None, name: str | None) -> Path | None:
    if name is None or (folder is None and not name.startswith("/")):
        return None
    return (folder or Path()) / name


def _guesses(text: str) -> Iterator[str]:
    """What might be commands in text that could not be read. A deny rule must hold there too, even under --yes."""
    for fragment in re.split(
        r"[;&|\n\r(){}`!]|\b(?:coproc|then|do|else|elif|if|while|until)\s", text.replace("\\\n", "")
    ):
        words = [Word(word, word) for word in re.sub(r"""['"\\]""", "", fragment).split()]
        if command := words[len(list(takewhile(assigned, words))) :]:
            yield from unwrap(command).variants
