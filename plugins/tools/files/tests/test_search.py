"""list_files and find_in_files. Each test runs with the system's ripgrep, and with none on the PATH."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence

import pytest

from deile.testing import Call, Workspace, call


@pytest.fixture(autouse=True, params=["system", "bundled"])
def engine(request: pytest.FixtureRequest, workspace: Workspace, needs: Callable[[str], None]) -> None:
    programs = workspace.home / "bin"
    programs.mkdir()
    (programs / "git").symlink_to(str(shutil.which("git")))
    if request.param == "system":
        needs("rg")
        (programs / "rg").symlink_to(str(shutil.which("rg", path=os.defpath) or shutil.which("rg")))
    workspace.env["PATH"] = str(programs)


def find(query: str, **more: object) -> Call:
    return call("find_in_files", query=query, **more)


def expect(workspace: Workspace, cases: Sequence[tuple[Call, str]]) -> None:
    results = workspace.use_tools(*(case[0] for case in cases))
    assert [result["text"] for result in results] == [case[1] for case in cases]


@pytest.mark.parametrize(
    ("repository", "nested"), [(True, "src/nested/c.tmp"), (False, "src/nested/c.tmp"), (False, "src/nested/c.txt")]
)
def test_ignore_files_are_honoured(request, workspace: Workspace, repository: bool, nested: str) -> None:
    if request.node.callspec.params["engine"] == "bundled" and not repository and nested.endswith(".tmp"):
        reason = "Outside a repository, ripgrep 15 applies `*.tmp` inside a nested repository too."
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    kept = ["a.py", "keep.log", "only/x.py", "src/[id]/b.py", "src/again.log", "src/lib/top", nested]
    ignored = ["a.log", "top", "build/a.py", "src/build/a.py", "src/b.log", "src/gen/a.py", "src/lib/a.tmp", "notes"]
    ignored += ["src/lib/anchored", "only/x.txt", "src/[id]/deep/skip", "#hash", "build/in/a.log"]
    workspace.write(dict.fromkeys([*kept, *ignored, ".github/ci.yml"], "needle\n"))
    workspace.write(
        {
            ".gitignore": "# c\n*.log\r\n!keep.log\n/top\nbuild/\nsrc/gen\n!src\n\\#hash\n[z-a]\n\n",
            ".ignore": "notes\n",
            "src/.gitignore": "*.tmp  \n!again.log\nlib/anchored\n",
            "src/[id]/.gitignore": "skip\n",
            "only/.gitignore": "*\n!*.py\n",
            "src/nested/.git/HEAD": "needle\n",
            "../.gitignore": "*\n",
        }
    )
    if repository:
        workspace.git("init", "--quiet")
        workspace.write({".git/info/exclude": "mine\n", "src/mine": "needle\n"})

    def hits(*paths: str) -> str:
        return "\n".join(f"{path}:1:needle" for path in paths)

    expect(
        workspace,
        [
            (find("needle"), hits(".github/ci.yml", *kept)),
            (find("needle", path="src"), hits(*kept[3:])),
            (find("needle", path="src/lib"), hits("src/lib/top")),
            (find("needle", path="src/[id]/deep"), "No matches."),
            (find("needle", path="build"), hits("build/a.py", "build/in/a.log")),
            (find("needle", file_pattern="*.log"), hits("keep.log", "src/again.log")),
            (find("needle", file_pattern="src/**/*.py"), hits("src/[id]/b.py")),
            (find("needle", file_pattern="src/*"), hits("src/again.log")),
            (find("needle", file_pattern="*.none"), "No matches."),
            (find("needle", file_pattern="[z-a]"), "No matches."),
            (call("list_files", path="src"), "src/[id]/\nsrc/again.log\nsrc/lib/\nsrc/nested/"),
            (call("list_files", path="only"), "only/x.py"),
            (find("needle", path="src", exclude_dirs=["nested", "lib/"]), hits(*kept[3:5])),
            (find("needle", path="src/nested"), hits(nested)),
            (call("list_files"), "a.py\nkeep.log\nonly/\nsrc/"),
            (call("list_files", path="src", show_hidden=True, pattern="*.*"), "src/.gitignore\nsrc/again.log"),
            (call("list_files", recursive=True), "\n".join(kept)),
            (call("list_files", recursive=True, pattern="*.{yml,log}"), "keep.log\nsrc/again.log"),
            (call("list_files", pattern=".github/*"), ".github/ci.yml"),
        ],
    )


def test_what_a_search_shows(workspace: Workspace) -> None:
    workspace.write(
        {
            "a": "one\nTwo(x)\nthree\nfour\n--flag\n",
            "dos": b"\xef\xbb\xbfsize = 4\r\nma\xe7\xe3 \x1b[0m\r\n\r\n",
            "bin": b"one\0",
            "late": b"one\n" + b"filler\n" * 20_000 + b"\0",
            "wide": "é" * 100_000 + "needle" + "é" * 100_000,
            "-odd: name\n": "AÇÃO\n",
        }
    )
    os.mkfifo(workspace.project / "pipe")
    quoted = "[Searched as plain text, because the query is not a Python regular expression: missing ), unterminated"
    expect(
        workspace,
        [
            (find("two", max_context_lines=1, show_cli=True), "a-1-one\na:2:Two(x)\na-3-three"),
            (find("two", case_sensitive=True), "No matches."),
            (find("Two("), f"a:2:Two(x)\n{quoted} subpattern at position 3.]"),
            (find(r"thr(e)\1|(?<=f)our"), "a:3:three\na:4:four"),
            (find("--flag", path="a"), "a:5:--flag"),
            (find("^size = 4$|^ma|^$", path="dos"), "dos:1:size = 4\ndos:2:ma\ufffd\ufffd \ufffd[0m\ndos:3:"),
            (find("one"), "a:1:one"),
            (find("one", include_binary=True), "a:1:one\nbin: a binary file that matches\nlate:1:one"),
            (find("needle"), f"wide:1:[column 199901] …{'é' * 50}needle{'é' * 97}…"),
            (find("ação"), "-odd: name\ufffd:1:AÇÃO"),
            (find("x", path="pipe"), "pipe is a pipe, socket or device, not a regular file."),
            (find("x", path="missing"), "missing does not exist."),
            (call("list_files", path="missing"), "missing does not exist."),
        ],
    )


def test_output_is_bounded(workspace: Workspace) -> None:
    workspace.write({f"deep/{n:03}": ("needle " * 40 + "\n") * 2 for n in range(600)} | {"top": ""})
    three, many, listed = (
        result["text"].split("\n")
        for result in workspace.use_tools(
            find("needle", max_matches=3), find("needle", max_matches=9999), call("list_files", recursive=True)
        )
    )
    assert [row[:10] for row in three] == ["deep/000:1", "deep/000:2", "deep/001:1", "[Cut: ther"]
    assert many[-1].startswith("[Cut") and len("\n".join(many)) < 21_000
    assert len(listed) == 501 and listed[-2] == "top" and listed[-1].startswith("[Cut: 101 more")


def test_what_may_not_be_read_is_left_out(workspace: Workspace) -> None:
    workspace.configure({"permissions.deny": ["read_file(private/**)"]})
    workspace.write({"open": "word\n", ".env": "word=1\n", "private/plan": "word\n", "../home/away/far": "word\n"})
    (workspace.project / "file").symlink_to(workspace.home / "away/far")
    (workspace.project / "folder").symlink_to(workspace.home / "away")
    found, listed, top, *refused = workspace.use_tools(
        find("word"),
        call("list_files", recursive=True),
        call("list_files"),
        *(find("word", path=path) for path in (".env", "private", "file", "folder")),
        call("list_files", path="folder"),
        call("read_file", file_path=".env"),
        yes=False,
    )
    assert found["text"].startswith("open:1:word\n[Left out: 2 of the files")
    assert listed["text"].startswith("open\n[Left out: 1 in directories")
    assert top["text"] == "file@\nfolder@\nopen\nprivate/"
    assert all(result["text"].startswith("Refused") for result in refused)


def test_a_catastrophic_pattern_is_stopped(workspace: Workspace) -> None:
    workspace.configure({"files.search_timeout_s": 0.5})
    workspace.write({"a": "a" * 60 + "!\n"})
    [result] = workspace.use_tools(find(r"(?=a)(a+)+$"))
    assert not result["ok"] and "simpler pattern" in result["text"]


def test_a_slow_search_is_stopped(workspace: Workspace) -> None:
    workspace.configure({"files.search_timeout_s": 0.5})
    replace_ripgrep(workspace, "import time; time.sleep(60)")
    [result] = workspace.use_tools(find("word"))
    assert not result["ok"] and "stopped after 0.5 s (files.search_timeout_s)" in result["text"]


def test_the_bundled_ripgrep_takes_over_when_the_systems_rejects_the_query(workspace: Workspace) -> None:
    workspace.write({"a": "four\n"})
    replace_ripgrep(workspace, "import sys; print('PCRE2 is not available', file=sys.stderr); sys.exit(2)")
    expect(workspace, [(find("(?<=f)our"), "a:1:four")])


def replace_ripgrep(workspace: Workspace, code: str) -> None:
    program = workspace.home / "bin/rg"
    program.unlink(missing_ok=True)
    program.write_text(f"#!{sys.executable} -IS\n{code}\n")
    program.chmod(0o755)
