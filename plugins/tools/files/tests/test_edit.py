"""edit_file, write_file and delete_file."""

import json
import os
import pty
import select
import stat
from collections.abc import Callable

from deile.internal import REDACTION_MARK
from deile.testing import Call, ModelServer, Say, Workspace, call

TOKEN = "ghp_" + "a1B2" * 9


def edit(name: str, find: str, replace: str, **more: object) -> Call:
    return call("edit_file", file_path=name, patches=[{"find": find, "replace": replace, **more}])


def test_an_edit_changes_only_the_bytes_asked_for(workspace: Workspace) -> None:
    cases = {
        "mixed": (b"red\r\ngreen\r\nblue\n", "red\ngreen", "red\nteal", b"red\r\nteal\r\nblue\n"),
        "mixed within": (b"a\r\nb\nc\r\nd", "a\nb\nc\n", "A\nB\nC\n", b"A\r\nB\nC\r\nd"),
        "line put in": (b"a\r\nb\nc\r\n", "a\nb\nc", "z\na\nb\nc", b"z\r\na\r\nb\nc\r\n"),
        "line taken out": (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "b\nc\n", b"b\nc\r\nd\n"),
        "line split": (b"a b\r\n", "a b", "a\nb", b"a\r\nb\r\n"),
        "last line split": (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        "from a line end": (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        "CR on purpose": (b"a\r\nb\n", "\r\n", "\n", b"a\nb\n"),
        "bom": (b"\xef\xbb\xbfsize = 4\n", "size = 4", "size = 5", b"\xef\xbb\xbfsize = 5\n"),
        "bom repeated": (b"\xef\xbb\xbfa\n", "\ufeffa", "\ufeffb", b"\xef\xbb\xbfb\n"),
        "1252": (b"one\ntwo\nma\xe7\xe3\n", "one", "1", b"1\ntwo\nma\xe7\xe3\n"),
        "1252 as shown": (b"ma\xe7\xe3 = 1\n", "ma\ufffd\ufffd = 1", "ma\ufffd\ufffd = 2", b"ma\xe7\xe3 = 2\n"),
        "escape as shown": (b"\x1b[1m a\n", "\ufffd[1m a", "\ufffd[1m b", b"\x1b[1m b\n"),
        "odd separators": ("a\x0cb\u2028c\n".encode(), "c", "d", "a\x0cb\u2028d\n".encode()),
        "no expansion": (b"a.*\n", ".*", r"\1\g<0>$&", b"a\\1\\g<0>$&\n"),
        "empty": (b"", "", "a\n", b"a\n"),
    }
    workspace.write({name: before for name, (before, *_) in cases.items()})
    results = workspace.use_tools(*(edit(name, find, replace) for name, (_, find, replace, _) in cases.items()))
    assert [result["text"] for result in results if not result["ok"]] == []
    assert {name: (workspace.project / name).read_bytes() for name in cases} == {n: c[3] for n, c in cases.items()}


def test_an_edit_keeps_a_files_attributes(workspace: Workspace) -> None:
    project = workspace.project
    workspace.write({"build.sh": "old\n", "target": "old\n", "first": "old, and long\n", "short": "old"})
    workspace.write({"dos.txt": b"\xef\xbb\xbfold\r\nma\xe7\xe3\r\n"})
    (project / "build.sh").chmod(0o750)
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(project / "build.sh", *owner)
    (project / "link").symlink_to("target")
    (project / "second").hardlink_to(project / "first")
    (project / "grown").hardlink_to(project / "short")
    with (project / "build.sh").open() as reader:
        workspace.use_tools(
            edit("build.sh", "old", "new"),
            edit("link", "old", "new"),
            edit("first", "old, and long", "new"),
            call("write_file", file_path="short", content="new and longer", overwrite=True),
            call("write_file", file_path="dos.txt", content="new\nma\ufffd\ufffd\nmore\n", overwrite=True),
        )
        assert reader.read() == "old\n"  # It was replaced at a stroke, not rewritten under its reader.
    status = (project / "build.sh").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o750, *owner)
    assert (project / "link").is_symlink()
    assert {(project / name).read_text() for name in ("build.sh", "target", "second")} == {"new\n"}
    assert (project / "grown").read_text() == "new and longer"
    assert (project / "dos.txt").read_bytes() == b"\xef\xbb\xbfnew\r\nma\xe7\xe3\r\nmore\r\n"
    assert not list(project.glob(".deile-*"))


def test_patches_apply_in_order_and_all_or_nothing(workspace: Workspace) -> None:
    workspace.write({"a": "one\none\n", "b": "one\n"})
    chain = [{"find": "one", "replace": "two", "replace_all": True}, {"find": "two\ntwo", "replace": "three"}]
    whole, broken = workspace.use_tools(*(call("edit_file", file_path=name, patches=chain) for name in "ab"))
    assert whole["text"] == "Edited a at line 1 and 1 more, line 1."
    assert not broken["ok"] and "Patch 2 of 2" in broken["text"]
    assert [(workspace.project / name).read_text() for name in "ab"] == ["three\n", "one\n"]


def test_a_refusal_says_what_to_do_and_changes_nothing(workspace: Workspace) -> None:
    files = {
        "large.py": "".join(f"def f{n}(x):\n\treturn x + {n}\n" for n in range(150_000)).encode(),
        "min.js": b"a=1;" * 200_000 + b"function greet(name){}" + b"b=2;" * 200_000,
        "twice": b"x = 1\ny\nx = 1\naaa\n",
        "image": b"\x89PNG\0\0old",
        "latin": b"\xe7 \xe3\n",
        "config": f"token = {TOKEN}\nsize = 1\n".encode(),
        "folder/file": b"",
    }
    workspace.write(files)
    os.mkfifo(workspace.project / "pipe")
    cases = [
        (edit("large.py", "def f91234(x):\n    return x + 91234", ""), "182469\tdef f91234(x):\n182470\t\treturn"),
        (edit("min.js", "function greet(nom){}", ""), "function greet(name){}"),
        (edit("min.js", "=", "x" * 1000, replace_all=True), "would grow"),
        (edit("twice", "x = 1", ""), "on lines 1, 3."),
        (edit("twice", "aa", ""), "more than once"),
        (edit("twice", "", "new"), "`find` is empty"),
        (edit("image", "old", "new"), "binary"),
        (edit("latin", "\ufffd \ufffd", "\ufffd"), "cannot be shown"),
        (edit("missing", "a", "b"), "does not exist"),
        (edit("pipe", "a", "b"), "not a regular file"),
        (edit("config", f"token = {REDACTION_MARK}", "token = 1"), "hides a secret"),
        (edit("config", "size = 1", f"copy = {REDACTION_MARK}"), "hides a secret"),
        (call("write_file", file_path="config", content=f"token = {REDACTION_MARK}", overwrite=True), "a secret"),
        (call("write_file", file_path="copy", content=f"token = {REDACTION_MARK}"), "a secret"),
        (call("write_file", file_path="twice", content=""), "set overwrite"),
        (call("write_file", file_path="pipe", content="", overwrite=True), "not a regular file"),
        (call("write_file", file_path="twice/inner", content=""), "Not a directory"),
        (call("write_file", file_path="new/", content=""), "names a directory"),
        (call("delete_file", file_path="folder", force=True), "is a directory"),
        (call("delete_file", file_path="missing"), "does not exist"),
    ]
    for result, (_, expected) in zip(workspace.use_tools(*(case[0] for case in cases)), cases, strict=True):
        assert not result["ok"] and expected in result["text"] and len(result["text"]) < 1000, result
    assert {name: (workspace.project / name).read_bytes() for name in files} == files
    assert not (workspace.project / "copy").exists()


def test_writing_and_deleting(workspace: Workspace) -> None:
    workspace.write({"read": "old", "gone": b"\0", "kept": "kept", "doc": f"It prints {REDACTION_MARK}.\n"})
    (workspace.project / "link").symlink_to("kept")
    results = workspace.use_tools(
        call("write_file", file_path="a/b/new", content="ação\r\n"),
        call("read_file", file_path="read"),
        call("write_file", file_path="read", content="refused", overwrite=False),
        call("write_file", file_path="read", content="new"),
        edit("doc", f"prints {REDACTION_MARK}", f"shows {REDACTION_MARK}"),
        call("delete_file", file_path="gone", force=False),
        call("delete_file", file_path="link"),
    )
    assert [result["ok"] for result in results] == [True, True, False, True, True, True, True]
    left = {path.name: path.read_bytes().decode() for path in workspace.project.rglob("*") if path.is_file()}
    assert left == {"new": "ação\r\n", "read": "new", "kept": "kept", "doc": f"It shows {REDACTION_MARK}.\n"}


def test_broken_syntax_is_reported(workspace: Workspace) -> None:
    workspace.write({"a.py": "x = 1\ny = (2)\n", "a.json": '{"a": 1}', "a.toml": "a = 1\n", "c.json": "// c\n{}"})
    results = workspace.use_tools(
        edit("a.py", "(2)", "(2"),
        edit("a.json", "1}", "1,}"),
        edit("a.toml", "1", "one"),
        call("write_file", file_path="b.py", content="def f(:\n"),
        edit("a.py", "(2", "'\\d'"),
        edit("c.json", "{}", "[]"),
        call("write_file", file_path="b.toml", content="\ufeffa = 1\n"),
    )
    assert all(result["ok"] for result in results)
    assert ["syntax error" in result["text"] for result in results] == [True] * 4 + [False] * 3
    assert "line 2" in results[0]["text"].partition("Warning")[2]


def test_a_file_changed_since_it_was_read_is_left_alone(workspace: Workspace, server: ModelServer) -> None:
    names = ("edited", "written", "deleted", "touched")
    workspace.write(dict.fromkeys(names, "x = 1\n"))

    def meddle() -> None:
        for name in names[:3]:
            before = (workspace.project / name).stat()
            workspace.write({name: "x = 12"})
            os.utime(workspace.project / name, ns=(before.st_atime_ns, before.st_mtime_ns))
        os.utime(workspace.project / "touched", (1, 1))

    changes = [
        edit("./edited", "x = 1", "x = 2"),
        call("write_file", file_path="written", content="", overwrite=True),
        call("delete_file", file_path="deleted", force=True),
        edit("touched", "1", "2"),
    ]
    again = [call("read_file", file_path="edited"), edit("edited", "12", "13"), edit("edited", "13", "14")]
    reads = [call("read_file", file_path=name) for name in names]
    server.script(Say(calls=reads), Say(calls=changes, before=meddle), Say(calls=again), Say("Done."))
    events = workspace.deile("--json", "--model", "openai:m", "Change them.").events
    results = [event for event in events if event["type"] == "tool_finished"][4:]
    assert [result["ok"] for result in results] == [False] * 3 + [True] * 4
    assert all(
        "has changed since you read it" in result["text"] and "Read it again" in result["text"]
        for result in results[:3]
    )
    assert [(workspace.project / name).read_text() for name in names] == ["x = 14", "x = 12", "x = 12", "x = 2\n"]


def test_what_needs_approval_is_neither_changed_nor_revealed(workspace: Workspace) -> None:
    workspace.configure({"permissions.deny": ["read_file(private/**)"], "permissions.ask": ["write_file(asked)"]})
    workspace.write({".env": "PLACE=lisbon\n", "private/a": "PLACE=lisbon\n", "asked": "text\n"})
    (workspace.home / "outside").write_text("PLACE=lisbon\n")
    (workspace.project / "out").symlink_to(workspace.home / "outside")
    (workspace.home / "in").symlink_to(workspace.project / "private/a")
    refused = workspace.use_tools(
        *(edit(name, "PLACE=lisboa", "") for name in (".env", "private/a", "out")),
        edit(".env", "PLACE=l", ""),
        call("write_file", file_path="../new", content=""),
        call("delete_file", file_path="~/in"),
        edit("asked", "test", ""),
        yes=False,
    )
    assert all(result["text"].startswith("Refused") and "lisbon" not in result["text"] for result in refused)
    assert "asked" in [record["caption"] for record in workspace.ledger("tool.approval")]


def _answer(workspace: Workspace, calls: list[Call], answers: list[Callable[[], object]]) -> str:
    """Run on a terminal, and say yes to each question after calling its answer. Returns what the user saw."""
    script = workspace.home / "script.jsonl"
    script.write_text(json.dumps({"calls": [vars(one) for one in calls]}) + '\n{"text": "Done."}')
    ours, theirs = pty.openpty()
    screen = b""
    with workspace.start("--model", f"replay:{script}", "Change them.", stdin=theirs, stderr=theirs) as process:
        try:
            for asked, before in enumerate(answers):
                while screen.count(b"why not: ") == asked:
                    assert select.select([ours], [], [], 60)[0], screen
                    screen += os.read(ours, 4096)
                before()
                os.write(ours, b"y\n")
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    return screen.decode().replace("\r\n", "\n")


def test_the_user_approves_a_diff_of_the_file_as_it_is(workspace: Workspace) -> None:
    workspace.env["NO_COLOR"], workspace.env["TERM"] = "1", "dumb"
    workspace.configure({"permissions.ask": ["write_file(*)"]})
    workspace.write({"long": "".join(f"line {n}\n" for n in range(1, 9001)), "gone": "last\n", "raced": "old\n"})
    calls = [
        edit("long", "line 8000\n", "changed\n"),
        call("write_file", file_path="new", content="first\n"),
        call("delete_file", file_path="gone"),
        call("write_file", file_path="raced", content="ours\n", overwrite=True),
    ]
    screen = _answer(workspace, calls, [str, str, str, lambda: workspace.write({"raced": "theirs\n"})])
    assert "  --- long\n  +++ long\n  @@ -7997,7 +7997,7 @@\n   line 7997\n" in screen
    assert "  -line 8000\n  +changed\n" in screen
    assert "  --- /dev/null\n  +++ new\n  @@ -0,0 +1 @@\n  +first\n" in screen
    assert "  --- gone\n  +++ /dev/null\n  @@ -1 +0,0 @@\n  -last\n" in screen
    assert (workspace.project / "raced").read_text() == "theirs\n"
