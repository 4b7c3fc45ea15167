"""What a change does to tests, and to the files that decide how they run."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from deile.api import Toolchain
from deile_plugin_verify import paths
from deile_plugin_verify.syntax.languages import is_source
from deile_support.change import Change

# These two are read by git and by Python, so they keep to what the two dialects share.
_A_TEST = r"#\[(tokio::)?test\]|@Test|def test_|func Test[A-Z]|>>> "
_SKIP = (
    r"[.@][Ss]kip|xfail|#\[ignore|@Disabled|@Ignore|\.only\(|[ \t]x(it|describe)\(|collect_ignore|deselect|modifyitems"
)
# In a diff: a removed line (but not the `---` header), a deleted file, or an added line that skips or exits.
_WEAKENING = re.compile(rf"^-(?!-- (?:a/|/dev))|^deleted file|^\+.*(?:{_SKIP}|\bexit\b)", re.MULTILINE)
_STARTS_FUNCTION = re.compile(r"\b(def|fn|func|function)\b|=>")
_RUNNERS = ("Makefile", "makefile", "GNUmakefile", "package.json")
# The path of a script that a command runs, as in `bash -e test.sh` or `./test.sh`.
_SCRIPT = re.compile(r"(?:\b(?:sh|bash|node|python[\d.]*)[ \t]+(?:-\S+[ \t]+)*|(?<![\w.])\./)([\w./-]+)")
_MAX_FILES = 200


def with_tests(toolchains: Iterable[Toolchain], path: str, code_from: str, tests_from: str) -> str | None:
    """`Toolchain.with_tests`, from whichever toolchain knows this kind of file."""
    texts = (toolchain.with_tests(path, code_from, tests_from) for toolchain in toolchains)
    return next((text for text in texts if text is not None), None)


@dataclass(frozen=True)
class EmbeddedTests:
    """Two versions of a source file whose tests the change alters."""

    old_code_new_tests: str
    new_code_old_tests: str
    loses_lines: bool


@dataclass(frozen=True)
class ChangedTests:
    change: Change
    toolchains: Sequence[Toolchain]
    embedded: Mapping[str, EmbeddedTests]
    added_text: str
    """The lines that the change adds to tests."""

    @classmethod
    async def of(cls, change: Change, toolchains: Sequence[Toolchain]) -> "ChangedTests":
        embedded = {}
        added_lines: list[str] = []
        modified = [path for path, letter in change.paths.items() if letter == "M" and not paths.is_test(path)]
        readers = {path: reader for path in modified for reader in toolchains if reader.with_tests(path, "", "") == ""}
        for path, reader in list(readers.items())[:_MAX_FILES]:
            old, new = [
                await change.git("cat-file", "blob", f"{end}:{path}") + "\n" for end in (change.base, change.tree)
            ]
            old_code, new_code = reader.with_tests(path, old, new), reader.with_tests(path, new, old)
            if old_code is not None and new_code is not None and (old_code, new_code) != (old, new):
                lost = {line.strip() for line in new_code.splitlines()} - {line.strip() for line in new.splitlines()}
                embedded[path] = EmbeddedTests(old_code, new_code, bool(lost))
                added_lines += set(old_code.splitlines()) - set(old.splitlines())
        if sources := [path for path in change.paths if paths.is_test(path) and is_source(path)]:
            added_lines += [
                line[1:] for line in (await change.diff(*sources)).splitlines() if re.match(r"\+(?!\+\+ )", line)
            ]
        return cls(change, toolchains, embedded, "\n".join(added_lines))

    def with_tests(self, path: str, code_from: str, tests_from: str) -> str | None:
        return with_tests(self.toolchains, path, code_from, tests_from)

    @property
    def runnable_files(self) -> list[str]:
        """The source files with tests that it adds or changes."""
        files = [path for path in self.files if self.change.paths[path] != "D" and is_source(path)]
        return sorted({*self.embedded, *(path for path in files if not paths.is_test_config(path, self.toolchains))})

    @property
    def has_own_tests(self) -> bool:
        files = [path for path in self.files if not paths.is_test_config(path, self.toolchains)]
        return bool(self.embedded) or any(self.change.paths[path] != "D" for path in files)

    @property
    def files(self) -> list[str]:
        """The test files that it adds, changes or deletes."""
        return [path for path in self.change.paths if paths.is_test(path)]

    async def altered(self) -> list[str]:
        """Files with old tests that it changes, and any other file in which it removes or switches off a test."""
        change = self.change
        altered = {*self.embedded, *(path for path in self.files if change.paths[path] != "A")}
        for path in sorted(set(await change.paths_matching(f"{_A_TEST}|{_SKIP}")) - altered)[:_MAX_FILES]:
            can_switch_off = change.paths[path] != "A" or paths.is_test_config(path, self.toolchains)
            if can_switch_off and re.search(f"^-.*(?:{_A_TEST})|^\\+.*(?:{_SKIP})", await change.diff(path), re.M):
                altered.add(path)
        return sorted(altered)

    async def weakened(self, altered: Sequence[str]) -> list[str]:
        """Those of these files whose tests lose a line, or gain one that can switch a test off."""
        found = []
        for path in altered[:_MAX_FILES]:
            if self.embedded[path].loses_lines if path in self.embedded else _weakens(await self.change.diff(path)):
                found.append(path)
        return [*found, *altered[_MAX_FILES:]]

    async def harness(self, commands: Iterable[str], *, arguments: bool = True) -> list[str]:
        """Changed files that decide what these commands do: the usual ones, scripts they run, modules they shadow.

        Without `arguments`, a file that they only name is taken for what they check.
        """
        text = " ".join(commands)
        words = re.findall(r"[\w./-]+", text)
        scripts = _SCRIPT.findall(f"{text}\n{await self._targets(words)}")
        named = {posixpath.normpath(word) for word in [*scripts, *(words if arguments else words[:1])]}
        modules = re.findall(r"-m\s+(\w+)", text)
        roots = ["", "src/", *(f"{name}/{below}" for name in re.findall(r"\bcd (\S+)", text) for below in ("", "src/"))]
        shadows = tuple(f"{root}{module}{end}" for root in roots for module in modules for end in "./")
        return [
            path
            for path, letter in self.change.paths.items()
            if paths.is_test_config(path, self.toolchains)
            or (path in named and (path.endswith(".sh") or not paths.is_test(path)))
            or (letter == "A" and path.startswith(shadows))
        ]

    async def _targets(self, names: Iterable[str]) -> str:
        """What the base's make targets and npm scripts of these names run."""
        git, base = self.change.git, self.change.base
        top = (await git("ls-tree", "--name-only", "-z", base)).split("\0")
        texts = [await git.attempt("cat-file", "blob", f"{base}:{name}") for name in _RUNNERS if name in top]
        name = f"(?:pre|post)?(?:{'|'.join(map(re.escape, names))})"
        target = rf'^{name}[ \t]*:.*(?:\n\t.*)*|"{name}"\s*:\s*"(?:[^"\\]|\\.)*"'
        return "\n".join(re.findall(target, "\n".join(text.text for text in texts if text.ok), re.MULTILINE))


def _weakens(diff: str) -> bool:
    """Whether the diff could weaken a test: it removes a line, or adds a skip, an exit or a `return`.

    A `return` can end an old test early. It is harmless inside a function that the diff adds.
    """
    if _WEAKENING.search(diff):
        return True
    function_indent = None
    for line in diff.splitlines():
        code = line[1:].lstrip()
        indent = len(line) - len(code)
        if not line.startswith("+") or (code and function_indent is not None and indent <= function_indent):
            function_indent = None
        if not line.startswith("+") or function_indent is not None:
            continue
        before_return, *returns = re.split(r"\breturn\b", code)
        if _STARTS_FUNCTION.search(before_return):
            function_indent = indent
        elif returns:
            return True
    return False
