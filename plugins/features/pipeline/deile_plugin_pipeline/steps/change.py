"""What a change touches, read from git alone.

It is what merging would do to the base. The commits' own diff can show far less, for their author chose their parents.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from deile.api import Git, GitError, Recipe

_PROTECTED = (
    *(".deile", ".deile/*", ".mcp.json", ".gitmodules", "*codeowners", ".pre-commit-config.yaml"),
    *(".github/workflows*", ".github/actions/*", ".gitea/workflows*", ".forgejo/workflows*", ".ci/*", ".circleci/*"),
    *(".gitlab-ci.yml", ".gitlab/ci/*", ".buildkite/*", ".woodpecker*", ".drone.yml", ".travis.yml", "jenkinsfile"),
    *("azure-pipelines.yml", "bitbucket-pipelines.yml", ".github", ".gitea"),
    *(".env", ".envrc", ".husky/*", ".githooks/*"),  # Settings, and hooks that the merge itself would run.
)
_CI: tuple[str, ...] = (
    ".github/workflows",
    ".gitea/workflows",
    ".forgejo/workflows",
    ".gitlab-ci.yml",
    ".circleci",
    ".buildkite",
)
_CI += (".woodpecker", ".woodpecker.yml", ".drone.yml", ".travis.yml", "Jenkinsfile", "azure-pipelines.yml")
# These two are read by git and by Python, so they keep to what the two dialects share.
_A_TEST = r"#\[(tokio::)?test\]|@Test|def test_|func Test[A-Z]|>>> "
_SKIP = (
    r"[.@][Ss]kip|xfail|#\[ignore|@Disabled|@Ignore|\.only\(|[ \t]x(it|describe)\(|collect_ignore|deselect|modifyitems"
)
_RUNNERS = ("Makefile", "makefile", "GNUmakefile", "package.json")
_SCRIPT = re.compile(r"(?:\b(?:sh|bash|node|python[\d.]*)[ \t]+(?:-\S+[ \t]+)*|(?<![\w.])\./)([\w./-]+)")
_PLAIN = ("--no-ext-diff", "--no-textconv", "--no-renames", "--ignore-submodules=none")


@dataclass(frozen=True)
class Change:
    git: Git
    base: str
    fork: str
    """The last commit that it shares with the base."""
    head: str
    tree: str | None
    """What merging gives. None for a conflict."""
    paths: dict[str, str]
    """Each path with git's letter for it: A, M, D or T."""

    @classmethod
    async def between(cls, git: Git, base: str, head: str) -> Change:
        found = await git.attempt("merge-base", base, head)
        if not found.ok:
            raise GitError("The change shares no history with its base.")
        change = cls(git, base, found.stdout.decode().strip(), head, await git.combine(base, head), {})
        fields = (await git("diff", *_PLAIN, "--name-status", "-z", *change._ends)).split("\0")
        return replace(change, paths=dict(zip(fields[1::2], fields[::2], strict=False)))

    @property
    def _ends(self) -> tuple[str, str]:
        return (self.base, self.tree) if self.tree else (self.fork, self.head)

    async def is_empty(self) -> bool:
        """Its commits change nothing, which is not the same as that the base has their changes already."""
        return not self.paths and (await self.git.attempt("diff", "--quiet", self.fork, self.head)).ok

    @property
    def tests(self) -> list[str]:
        return [path for path in self.paths if Recipe.is_test(path)]

    async def altered_tests(self) -> list[str]:
        """Old test files that it changes, and any other file in which it removes or switches off a test."""
        found = await self.git("diff", *_PLAIN, "--name-only", "-z", f"-G{_A_TEST}|{_SKIP}", *self._ends)
        paths = {path for path in self.tests if self.paths[path] != "A"}
        for path in sorted(set(found.split("\0")) - paths - {""})[:200]:
            switches = self.paths[path] != "A" or Recipe.is_harness(path)
            if switches and re.search(f"^-.*(?:{_A_TEST})|^\\+.*(?:{_SKIP})", await self.diff(path), re.MULTILINE):
                paths.add(path)
        return sorted(paths)

    async def weakens(self, paths: list[str]) -> bool:
        """Whether these lose a line, or gain one that can switch a test off."""
        return bool(
            re.search(
                rf"^-(?!-- (?:a/|/dev))|^deleted file|^\+.*(?:{_SKIP}|\b(?:return|exit)\b)",
                await self.diff(*paths),
                re.M,
            )
        )

    def protected(self, more: Iterable[str]) -> list[str]:
        globs = [posixpath.normpath(glob).strip("/") for glob in more]
        globs += [glob.replace("**/", "") for glob in globs]
        patterns = [*_PROTECTED, *globs, *(f"{glob}/*" for glob in globs)]
        return [path for path in self.paths if any(fnmatchcase(path.lower(), glob.lower()) for glob in patterns)]

    async def harness(self, commands: Iterable[str], *, arguments: bool = True) -> list[str]:
        """Changed files that decide what these commands do: the usual ones, scripts they run, modules they shadow.

        Without `arguments`, a file that they only name is taken for what they check.
        """
        text = " ".join(commands)
        words = re.findall(r"[\w./-]+", text)
        scripts = _SCRIPT.findall(f"{text}\n{await self._targets(words)}")
        named = {posixpath.normpath(word) for word in [*scripts, *(words if arguments else words[:1])]}
        modules = re.findall(r"-m\s+(\w+)", text)
        return [
            path
            for path, letter in self.paths.items()
            if Recipe.is_harness(path)
            or (path in named and (path.endswith(".sh") or not Recipe.is_test(path)))
            or (letter == "A" and re.split(r"[./]", path.removeprefix("src/"))[0] in modules)
        ]

    async def _targets(self, names: Iterable[str]) -> str:
        """What the base's make targets and npm scripts of these names run."""
        top = (await self.git("ls-tree", "--name-only", "-z", self.base)).split("\0")
        texts = [await self.git.attempt("cat-file", "blob", f"{self.base}:{name}") for name in _RUNNERS if name in top]
        name = f"(?:pre|post)?(?:{'|'.join(map(re.escape, names))})"
        target = rf'^{name}[ \t]*:.*(?:\n\t.*)*|"{name}"\s*:\s*"(?:[^"\\]|\\.)*"'
        return "\n".join(re.findall(target, "\n".join(text.text for text in texts if text.ok), re.MULTILINE))

    async def diff(self, *paths: str) -> str:
        text = await self.git("--literal-pathspecs", "diff", *_PLAIN, *self._ends, "--", *paths[:2000])
        return text.encode(errors="replace").decode()

    async def diffstat(self) -> str:
        return await self.git("diff", *_PLAIN, "--stat=78", "--stat-count=30", *self._ends)

    async def ci_files(self) -> str:
        """The base's CI configuration, by name and content."""
        return await self.git("ls-tree", self.base, "--", *_CI)

    async def conflict_markers(self) -> list[str]:
        found = await self.git("diff", *_PLAIN, "--name-only", "-z", "-G^<<<<<<< HEAD$", *self._ends)
        added = [path for path in found.split("\0") if path]
        return [path for path in added if "\n+<<<<<<< HEAD\n" in await self.diff(path)]

    async def secret(self, redact: Callable[[str], str]) -> str | None:
        """Where any of its commits adds one. Removing it in a later commit does not help: history is pushed too."""
        commits = f"{self.base}..{self.head}"
        if redact(messages := await self.git("log", "--format=%B", commits)) != messages:
            return "a commit message"
        patches = await self.git("log", "--format=", "--patch", "--text", "--diff-merges=remerge", *_PLAIN, commits)
        for patch in f"\n{patches}".split("\ndiff --git ")[1:]:
            header, *lines = patch.split("\n")
            added = "\n".join(line[1:] for line in lines if line.startswith("+"))
            if redact(added) != added:
                return header.rpartition(" b/")[2]
        return None
