"""Presents DEILE's tool calls to hooks with Claude Code's names and fields, and translates changes back."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from deile.api import ToolCall, ToolContext, ToolResult, UsageError
from deile.internal import Rule
from deile_support.patches import AddFile, DeleteFile, Hunk, UpdateFile, sections_in_call

Fields = dict[str, Any]

# For each tool: Claude Code's name for it, and for those of its fields that differ only in name.
_RENAMED: Mapping[str, tuple[str, Mapping[str, str]]] = {
    "bash_execute": ("Bash", {"background": "run_in_background"}),
    "read_file": ("Read", {"start_line": "offset"}),
    "write_file": ("Write", {}),
    "list_files": ("Glob", {}),
    "find_in_files": ("Grep", {"query": "pattern", "file_pattern": "glob"}),
    "web_fetch": ("WebFetch", {}),
    "todo_write": ("TodoWrite", {}),
    "invoke_skill": ("Skill", {"name": "skill"}),
}
_OLDER_NAMES = {"Edit": "MultiEdit", "Agent": "Task", "Glob": "LS"}


@dataclass(frozen=True)
class ToolUse:
    """A call, or the part of a call that concerns one file or one sub-agent."""

    name: str
    input: Fields
    call: ToolCall
    deletes: bool = False

    @property
    def other_names(self) -> tuple[str, ...]:
        names = (self.call.name, _OLDER_NAMES.get(self.name, self.name))
        if self.call.name != "apply_patch":
            return names
        if self.deletes:
            return (*names, "delete_file")
        return (*names, "edit_file" if self.name == "Edit" else "write_file")

    def response(self, result: ToolResult) -> Fields:
        response: Fields = {"success": result.ok, "output": result.text}
        if self.name == "Bash":
            response |= {"stdout": result.text, "stderr": "", "interrupted": False}
        if "file_path" in self.input:
            response["filePath"] = self.input["file_path"]
        return response

    def satisfies(self, condition: str, root: Path) -> bool:
        """Whether a hook's `if`, such as `Bash(git *)` or `Edit(*.ts)`, matches. In doubt it does."""
        try:
            rule = Rule.parse(condition)
            is_edit = rule.tool == "edit" and self.name == "Write"
            if not (is_edit or rule.names(self.name, *self.other_names)):
                return False
            if rule.pattern and self.name == "Bash":
                return _may_run(str(self.input.get("command")), rule.pattern)
            if rule.pattern and "file_path" in self.input:
                rule = Rule(rule.tool, re.sub("^/(?!/)", "./", rule.pattern).replace("//", "/"))
                return rule.matches_path(Path(self.input["file_path"]), root)
        except UsageError:
            pass
        return True

    def rewritten(self, updated: Fields) -> str | None:
        """The call's arguments after a hook's `updatedInput`. None if DEILE's tool cannot express the change."""
        arguments = json.loads(self.call.arguments.strip() or "{}")
        changes = {key: value for key, value in updated.items() if self.input.get(key) != value}
        if not changes:
            return self.call.arguments
        if self.call.name == "edit_file" and len(self.input["edits"]) == 1:
            edit = self.input | changes
            patch = {"find": edit["old_string"], "replace": edit["new_string"], "replace_all": edit["replace_all"]}
            return json.dumps({"file_path": edit["file_path"], "patches": [patch]})
        if self.call.name not in _RENAMED:
            return json.dumps(updated) if self.name == self.call.name else None
        if self.name == "Bash" and isinstance(changes.get("timeout"), int | float):
            changes["timeout"] /= 1000
        if self.name == "Read" and isinstance(changes.get("limit"), int):
            changes["end_line"] = (updated.get("offset") or 1) + changes.pop("limit") - 1
        own_names = {theirs: ours for ours, theirs in _RENAMED[self.call.name][1].items()}
        return json.dumps(arguments | {own_names.get(key, key): value for key, value in changes.items()})


def tool_uses(call: ToolCall, context: ToolContext) -> list[ToolUse]:
    """What the call does, in Claude Code's terms. Empty if its arguments are not a JSON object: it will not run."""
    try:
        arguments = json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return []
    if not isinstance(arguments, dict):
        return []
    uses = _translate(call, arguments)
    for use in uses:
        if use.name != call.name and isinstance(path := use.input.get("file_path"), str) and "\0" not in path:
            use.input["file_path"] = os.path.normpath(context.path(path))
    return uses


def _translate(call: ToolCall, arguments: Fields) -> list[ToolUse]:
    match call.name:
        case "edit_file":
            edits = [
                _edit(patch.get("find"), patch.get("replace"), bool(patch.get("replace_all")))
                for patch in _objects(arguments.get("patches"))
            ]
            return [ToolUse("Edit", _joined_edits(arguments.get("file_path"), edits), call)]
        case "apply_patch":
            return _patch_uses(call)
        case "delete_file":
            return [ToolUse("Write", arguments | {"content": ""}, call, deletes=True)]
        case "python_execute":
            return [ToolUse("Bash", {"command": shlex.join(["python", "-c", str(arguments.get("code"))])}, call)]
        case "dispatch_parallel_subagents":
            return [
                ToolUse("Agent", subtask | {"subagent_type": subtask.get("agent") or "general-purpose"}, call)
                for subtask in _objects(arguments.get("subtasks"))
            ]
    name, renamed = _RENAMED.get(call.name, (call.name, {}))
    fields = {renamed.get(key, key): value for key, value in arguments.items()}
    if name == "Bash" and isinstance(fields.get("timeout"), int | float):
        fields["timeout"] *= 1000
    if name == "Read" and isinstance(end := fields.get("end_line"), int) and isinstance(fields.get("offset", 1), int):
        fields["limit"] = end - fields.get("offset", 1) + 1
    return [ToolUse(name, fields, call)]


def _objects(value: object) -> list[Fields]:
    """The objects in a list argument, which a model may have sent as JSON text."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def _edit(old: object, new: object, replace_all: bool = False) -> Fields:
    return {"old_string": str(old), "new_string": str(new), "replace_all": replace_all}


def _joined_edits(path: object, edits: list[Fields]) -> Fields:
    """Several edits of a file are one `Edit` with all of their text, so that a script that checks it misses none."""
    old, new = ("\n".join(edit[key] for edit in edits) for key in ("old_string", "new_string"))
    return {"file_path": path, **_edit(old, new, any(edit["replace_all"] for edit in edits)), "edits": edits}


def _patch_uses(call: ToolCall) -> list[ToolUse]:
    uses = []
    for section in sections_in_call(call.arguments):
        deletion = ToolUse("Write", {"file_path": section.name, "content": ""}, call, deletes=True)
        match section:
            case AddFile():
                uses.append(ToolUse("Write", {"file_path": section.name, "content": section.content}, call))
            case DeleteFile():
                uses.append(deletion)
            case UpdateFile():
                if section.move_to:
                    uses.append(deletion)
                edit = _edit(_lines_with_sign("-", section.hunks), _lines_with_sign("+", section.hunks))
                uses.append(ToolUse("Edit", _joined_edits(section.move_to or section.name, [edit]), call))
    return uses


def _lines_with_sign(wanted: str, hunks: list[Hunk]) -> str:
    return "\n".join(text for hunk in hunks for sign, text in hunk.lines if sign == wanted)


def _may_run(command_line: str, pattern: str) -> bool:
    if re.search(r"[$`]", command_line):
        return True
    pattern = re.sub(r":\*$", " *", pattern)
    commands = [re.sub(r"^(\w+=\S*\s+)+", "", part.strip()) for part in re.split(r"[;&|\n()]", command_line)]
    return any(fnmatchcase(command, pattern) or fnmatchcase(f"{command} ", pattern) for command in commands)
