"""Finding the commands that an issue gives as its condition of done. docs/proof.md shows the forms."""

import re
import textwrap

_MAX_COMMANDS = 10
_MAX_LINE = 2000
_DONE = re.compile(
    r"\b(done|complete|finished|fixed|resolved|ready) (when|once|if)\b|(definition|condition) of done"
    r"|acceptance (criteri|test|command)\w*|\b(pronto|conclu[ií]d[oa]) quando|crit[eé]rios? de aceit\w*",
    re.IGNORECASE,
)
_PASSES = (
    r"pass(es|ing|a|am|ar)?|succeeds?|works|(is|are|be) (green|clean)"
    r"|exits? (with )?((status|code) )?(0|zero|cleanly|successfully)"
)
_NO_OBJECT = (
    r"(?=\s*($|[^\w\s`]|(and|or|with|without|again|cleanly|locally|after|before|when|too|on (?!CI)|in (?!CI)|e|sem)\b))"
)
"""What may follow the verb. "`connect` should pass the timeout" and "`test` passes in CI" give no command."""
_SAYS_PASSES = re.compile(rf"\b({_PASSES})\b", re.IGNORECASE)
_MUST_PASS = re.compile(rf"\b(must|should|has to|needs? to|devem?) ((still|all|both) )?({_PASSES})\b", re.IGNORECASE)
_NEGATION = re.compile(r"\b(not|no longer|never|não)\b|n't\b", re.IGNORECASE)
_CODE_SPAN = re.compile(r"(`{1,2})([^`]+)\1")
_SPAN_THEN_PASSES = re.compile(
    rf"(\s*(,|and|e)?\s*`+[^`]+`+)*\s+((must|should|has to|needs? to|devem?|still|all|both)\s+)*"
    rf"({_PASSES})\b{_NO_OBJECT}",
    re.IGNORECASE,
)
_HEADING = re.compile(r"#{1,6}\s.*|\*\*[^*]+\*\*:?")
_FENCE = re.compile(r"(`{3,}|~{3,})\s*([\w-]*)[^`]*")
_SHELL_LANGUAGES = ("", "sh", "bash", "zsh", "shell", "console", "shell-session", "text")
_COMMAND = re.compile(r"(\w+=\S*\s+)*(\./\S+|\S+\.sh|[a-z][a-z0-9-]*|[a-z./][\w./-]*(?=\s))(\s+[^\s=(].*)?")
"""A program and its arguments, as opposed to the name of a test, or an expression such as `total(1) == 2`."""


def done_commands(body: str) -> list[str]:
    commands: list[str] = []
    in_done_section = False
    previous = ""
    lines = iter(body.removeprefix("\ufeff").splitlines())
    for raw_line in lines:
        line = raw_line.strip()[:_MAX_LINE]
        if fence := _FENCE.fullmatch(line):
            block = []
            for block_line in lines:
                if block_line.strip().startswith(fence[1]):
                    break
                block.append(block_line)
            if fence[2].lower() in _SHELL_LANGUAGES and _introduces_command(previous, in_done_section):
                commands += _commands_in_block(block, may_show_output=bool(_SAYS_PASSES.search(previous)))
            previous = ""
        elif line:
            if _HEADING.fullmatch(line) or (_DONE.search(line) and not _CODE_SPAN.search(line)):
                in_done_section = bool(_DONE.search(line))
            commands += _commands_in_line(line, previous, in_done_section)
            previous = line
    return list(dict.fromkeys(commands))[:_MAX_COMMANDS]


def _is_condition(line: str, in_done_section: bool) -> bool:
    return in_done_section or bool(_DONE.search(line) or _MUST_PASS.search(line))


def _introduces_command(text: str, in_done_section: bool) -> bool:
    """As "Done when this passes:" and "## Acceptance criteria" do. "Done when this is refused:" does not."""
    if _NEGATION.search(text) or _CODE_SPAN.search(text) or not _is_condition(text, in_done_section):
        return False
    done = _DONE.search(text)
    is_only_a_label = done is not None and len(re.findall(r"\b[^\W\d]+", text[done.end() :])) == 0
    return is_only_a_label or bool(_SAYS_PASSES.search(text))


def _commands_in_line(line: str, previous: str, in_done_section: bool) -> list[str]:
    commands = []
    for span in _CODE_SPAN.finditer(line):
        before, after = line[: span.start()], line[span.end() :]
        is_said_to_pass = _is_condition(line, in_done_section) and _SPAN_THEN_PASSES.match(after)
        introduction = before if re.search(r"[^\W\dxX]", before) else previous  # Or the line is an item of a list.
        is_introduced = not after.strip(" .") and _introduces_command(introduction, in_done_section)
        command = span[2].strip().removeprefix("$ ")
        if (is_said_to_pass or is_introduced) and _COMMAND.fullmatch(command):
            commands.append(command)
    return commands


def _commands_in_block(block: list[str], *, may_show_output: bool) -> list[str]:
    lines = [line for line in textwrap.dedent("\n".join(block)).splitlines() if line.strip() and line[0] != "#"]
    prompted = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    if prompted:
        # A transcript may show a command that is meant to fail.
        return prompted if may_show_output or len(prompted) == len(lines) else []
    if not lines or not _COMMAND.fullmatch(lines[0].strip()):
        return []
    return lines if len(lines) == 1 else ["\n".join(["set -e", *lines])]
