"""read_file, and what all the tools have in common."""

import base64
import json
import os
import random
import re

from deile.internal import REDACTION_MARK
from deile.testing import Call, ModelServer, Say, Workspace, call


def read(name: str, **more: object) -> Call:
    return call("read_file", file_path=name, **more)


def test_what_a_read_shows(workspace: Workspace) -> None:
    workspace.write(
        {
            "abc": "a\nb\r\nc",
            "bom": b"\xef\xbb\xbfsize = 4\n",
            "latin": b"ma\xe7\xe3\n",
            "chinese": "你好，世界\n",  # noqa: RUF001
            "colours": "\x1b[31mred\x07\rover\n",
            "binary": b"\0\x1b[2J" * 100,
            "empty": "",
        }
    )
    os.mkfifo(workspace.project / "pipe")
    (workspace.project / "loop").symlink_to("loop")
    cases = [
        (read("abc", show_cli=True), "1\ta\n2\tb\n3\tc"),
        (read("abc", start_line=2, end_line=2), "2\tb"),
        (read("abc", start_line=0, end_line=99), "1\ta\n2\tb\n3\tc"),
        (read("abc", start_line=4), "abc ends at line 3."),
        (read("abc", start_line=3, end_line=2), "end_line 2 comes before start_line 3."),
        (read("bom"), "1\tsize = 4"),
        (read("latin"), "1\tma\ufffd\ufffd"),
        (read("chinese"), "1\t你好，世界"),  # noqa: RUF001
        (read("colours"), "1\t\ufffd[31mred\ufffd\ufffdover"),
        (read("binary"), "[binary is a binary file of 500 bytes.]"),
        (read("empty"), "[empty is empty.]"),
        (read("missing"), "missing does not exist."),
        (read("loop"), "loop: Too many levels of symbolic links."),
        (read("pipe"), "pipe is a pipe, socket or device, not a regular file."),
        (read("/dev/zero"), "zero is a pipe, socket or device, not a regular file."),
        (read("."), "project is a directory, not a file."),
    ]
    results = workspace.use_tools(*(case[0] for case in cases))
    assert [result["text"] for result in results] == [case[1] for case in cases]


def test_a_long_read_is_cut_and_can_be_continued(workspace: Workspace) -> None:
    line = "".join(f"{n}é界," for n in range(260_000))
    workspace.write({"line": line, "lines": "".join(f"row {n}\n" for n in range(1, 20_001))})
    first = [result["text"] for result in workspace.use_tools(read("line"), read("lines"))]
    column = int(re.findall(r"\[Cut: .* start_line=1, column=(\d+)\.\]$", first[0])[0])
    row = int(re.findall(r"\[Cut: .* start_line=(\d+)\.\]$", first[1])[0])
    calls = read("line", column=column), read("lines", start_line=row), read("line", column=len(line.encode()) - 11)
    second = [result["text"] for result in workspace.use_tools(*calls)]
    assert all(39_000 < len(text.encode()) < 41_000 for text in [*first, *second[:2]])
    assert line.startswith("".join(text.split("\n")[0].removeprefix("1\t") for text in (first[0], second[0])))
    assert first[1].split("\n")[-2] == f"{row - 1}\trow {row - 1}"
    assert second[1].startswith(f"{row}\trow {row}\n")
    assert second[2] == "1\t259999é界,"


def test_memory_stays_flat(workspace: Workspace) -> None:
    workspace.write({"small": "a\nb\n"})
    with (workspace.project / "huge").open("wb") as file:
        file.write(b"a" * 50_000)
        file.seek(300_000_000)
        file.write(b"\nb\n")
    peaks, script = [], workspace.home / "script.jsonl"
    for name in ("small", "huge"):
        script.write_text(json.dumps({"calls": [vars(read(name, start_line=2))]}) + '\n{"text": "Done."}')
        with workspace.start("--json", "--model", f"replay:{script}", "Read it.", start_new_session=True) as process:
            events = [json.loads(line) for line in process.stdout]
            peaks.append(os.wait4(process.pid, 0)[2].ru_maxrss)
        assert [event["text"] for event in events if event["type"] == "tool_finished"] == ["2\tb"]
    assert peaks[1] < peaks[0] * 1.2


def test_no_part_of_a_secret_gets_past_the_redactor(workspace: Workspace) -> None:
    body = base64.b64encode(random.Random(1).randbytes(970)).decode()
    rows = ["-----BEGIN RSA PRIVATE KEY-----", *re.findall(".{1,64}", body), "-----END RSA PRIVATE KEY-----"]
    token = "ghp_" + body.replace("+", "").replace("/", "")[:36]
    workspace.write(
        {
            "plain": "\r\n".join([rows[0], "Proc-Type: 4,ENCRYPTED", "", *rows[1:], "after"]),
            "yaml": "key: |\n" + "".join(f"  {row}\n" for row in rows),
            "code": "KEY = (\n" + "".join(f'    "{row}\\n"\n' for row in rows) + ")\n",
            "json": json.dumps({"key": "\n".join(rows)}),
            "across": "x " * 19_990 + token + " y" * 1000,
            "mention": f'START = "{rows[0]}"\npass\n',
        }
    )
    keys = ("plain", "yaml", "code")
    *results, after, mention = workspace.use_tools(
        *(read(name, start_line=first) for name in keys for first in (1, 6, len(rows) - 1)),
        *(call("edit_file", file_path=name, patches=[_near(rows[5])]) for name in keys),
        read("json", column=500),
        read("across"),
        read("across", column=39_990),
        call("find_in_files", query=re.escape(rows[9][10:20]), max_context_lines=2),
        call("find_in_files", query=token[-8:], path="across"),
        read("plain", start_line=len(rows) + 2),
        read("mention"),
    )
    for result in results:
        assert REDACTION_MARK in result["text"], result
        assert not [part for part in re.findall(".{12}", body + token[4:]) if part in result["text"]], result
    assert after["text"].endswith("\tafter") and mention["text"].endswith("2\tpass")


def _near(row: str) -> dict[str, str]:
    return {"find": f"{row[:30]}?", "replace": ""}


def test_the_schemas_are_small(workspace: Workspace, server: ModelServer) -> None:
    server.script(Say("Hello."))
    workspace.deile("--model", "openai:m", "Say hello.")
    tools = {tool["function"]["name"]: tool["function"] for tool in server.requests[0].body["tools"]}
    names = ("read_file", "write_file", "edit_file", "delete_file", "list_files", "find_in_files")
    sent = json.dumps([tools[name] for name in names], separators=(",", ":"))
    assert len(sent) < 2600 and "show_cli" not in sent


def test_a_ripgrep_inside_the_project_is_not_run(workspace: Workspace) -> None:
    workspace.write({"a": "word\n", "bin/rg": f"#!/bin/sh\n: > {workspace.home}/marker\n"})
    (workspace.project / "bin/rg").chmod(0o755)
    workspace.env["PATH"] = f"{workspace.project}/bin:{workspace.env['PATH']}"
    [result] = workspace.use_tools(call("find_in_files", query="^word"))
    assert result["text"] == "a:1:word" and not (workspace.home / "marker").exists()
