"""A script as a list of parts, from tree-sitter's grammar of bash.

That grammar is made for editors, and errs in places: it joins lines, drops escaped spaces, overlooks substitutions and
hangs arguments on redirects. So what it finds is checked against the text, and any difference makes the script unsure.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from deile.api import ToolError
from deile_plugin_shell.reading.words import HOLE, Misread, Word, hides_code, read_word

DEEPEST = 24
TOO_DEEP = "Nothing ran: the command is nested too deeply. Make it simpler, or write it to a script."

Kind = Literal["simple", "group", "subshell", "loop", "function"]

_SIMPLE = {"command", "declaration_command", "unset_command", "test_command"}
_SIMPLE |= {"variable_assignment", "variable_assignments"}
_CHAINS = {"list", "pipeline", "redirected_statement", "negated_command"}
_COMPOUND: dict[str, Kind] = {
    **dict.fromkeys(("compound_statement", "do_group", "if_statement", "elif_clause", "else_clause"), "group"),
    **dict.fromkeys(("case_statement", "case_item", "ERROR"), "group"),
    **dict.fromkeys(("for_statement", "c_style_for_statement", "while_statement"), "loop"),
    "subshell": "subshell",
    "function_definition": "function",
}
_STATEMENTS = {*_SIMPLE, *_CHAINS, *_COMPOUND}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_SUBSTITUTIONS = {"command_substitution", "process_substitution"}
_JOINTS = {"&&": "&&", "||": "||", "|": "|", "|&": "|"}

# Other forms can assign, or evaluate a variable's value, and `x='a[$(command)]'` is a value that runs a command.
_INERT = re.compile(
    r"\$\{#?(\w+(\[[\d@*]\])?|[@*?#])((:?[-+]|[#%/^,])([\w \t/.,:*?=@%#+-]|\$\w)*)?\}|\$\(\([\d\s()*/%+-]*\)\)",
    re.ASCII,
)
_SPACE = re.compile(rb"((\\\n)*+[ \t\n](\\\n)*+)*+")
_DELIMITER = re.compile(rb"""([\w.-]+)|'([\w. -]+)'|"([\w. -]+)"|\\(\w+)""")


@dataclass
class Part:
    """A simple command, or a compound one with its `body`."""

    joint: str
    """What joins it to the part before: `&&`, `||`, `|` or `;`."""
    kind: Kind = "simple"
    negated: bool = False
    words: list[Word] = field(default_factory=list)
    redirects: list[tuple[str, Word]] = field(default_factory=list)
    fed: str = ""
    """Its here-documents and here-strings, as typed."""
    body: list[Part] = field(default_factory=list)
    substitutions: list[list[Part]] = field(default_factory=list)


@functools.cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


class Script:
    def __init__(self, text: str, known: Mapping[str, str]) -> None:
        self._source, self._known = text.encode(errors="replace"), known
        root = _parser().parse(self._source).root_node
        self.sure = not (root.has_error or re.search(r"[\x00-\x08\x0b-\x1f]", text)) and self._covered(
            root, 0, len(self._source)
        )
        self.parts = self._sequence(root.children, Part(";"), 0)

    def _covered(self, root: Node, start: int, end: int) -> bool:
        """Whether only white space lies between the tokens."""
        pending = root.children[::-1]
        while pending:
            node = pending.pop()
            if node.child_count and node.type not in ("heredoc_body", "string"):
                pending += reversed(node.children)
            elif _SPACE.fullmatch(self._source, start, max(start, node.start_byte)):
                start = node.end_byte
            else:
                return False
        return bool(_SPACE.fullmatch(self._source, start, end))

    def _sequence(self, nodes: Sequence[Node], owner: Part, depth: int) -> list[Part]:
        """The statements among `nodes`. Words and redirects among them belong to `owner`."""
        if depth > DEEPEST:
            raise ToolError(TOO_DEEP)
        parts: list[Part] = []
        for before, node in pairwise([None, *nodes]):
            if node is None or not node.is_named:
                continue
            if node.type in _STATEMENTS:
                if before and before.type in {*_SIMPLE, *_CHAINS}:
                    self.sure &= self._breaks_line(before, node)
                parts += self._chain(node, depth)
            elif node.type in _REDIRECTS:
                self.sure &= node.type == "file_redirect" and not self._redirect(node, owner, depth)
            elif node.type == "comment":
                self._check_comment(node)
            else:
                owner.words.append(self._word([node], owner, depth))
        return parts

    def _chain(self, statement: Node, depth: int) -> list[Part]:
        """Lists and pipelines in the order of the text, for the grammar's nesting of them is not bash's."""
        parts: list[Part] = []
        tokens: list[list[Node]] = []
        joint, negated, pending = ";", False, [statement]
        while pending:
            node = pending.pop()
            if node.type in _CHAINS:
                pending += reversed(node.children)
            elif node.type in _JOINTS:
                joint = _JOINTS[node.type]
            elif node.type == "!":
                negated = True
            elif node.type == "comment":
                self._check_comment(node)
            elif node.type in _STATEMENTS:
                self.sure &= bool(joint)
                parts.append(Part(joint, _COMPOUND.get(node.type, "simple"), negated))
                tokens.append(list(_tokens(node)) if node.type in _SIMPLE else [])
                joint, negated = "", False
                if node.type in _COMPOUND:
                    self._compound(node, parts[-1], depth + 1)
            else:
                if joint:
                    parts.append(Part(joint))
                    tokens.append([])
                    joint = ""
                tokens[-1].append(node)
                if node.type == "heredoc_redirect":  # The rest of its line is inside it.
                    pending += reversed([child for child in node.children[2:] if not child.type.startswith("heredoc")])
        for part, nodes in zip(parts, tokens, strict=True):
            self._fill(part, nodes, depth)
        return parts

    def _compound(self, node: Node, part: Part, depth: int) -> None:
        first = node.children[0].type if node.children else ""
        self.sure &= node.type != "c_style_for_statement" and first != "(("
        for child, after in pairwise(node.children):  # `{ls` and `done2` are words, not keywords.
            if not child.is_named and (child.type == "{" or child.type.isalpha()):
                self.sure &= self._source.startswith((b" ", b"\t", b"\n", b"("), child.end_byte) or after.type == ";"
        part.body = self._sequence(node.children, part, depth)
        if node.type == "for_statement" and part.words:
            part.body.insert(0, Part(";", words=[Word(f"{part.words[0].text}=")]))

    def _fill(self, part: Part, nodes: Sequence[Node], depth: int) -> None:
        for before, after in pairwise(nodes):
            self.sure &= before.type == "heredoc_redirect" or not self._breaks_line(before, after)
        loose: list[Node] = []
        for node in nodes:
            loose += self._redirect(node, part, depth) if node.type in _REDIRECTS else [node]
        for group in _adjacent(loose):
            word = self._word(group, part, depth)
            part.words.append(word)
            # Right before a redirect, `0` is a descriptor and `{name}` assigns one to a variable.
            at_redirect = self._source.startswith((b"<", b">"), group[-1].end_byte)
            self.sure &= part.kind == "simple" and not (at_redirect and re.fullmatch(r"\d+|\{.*\}", word.text))

    def _redirect(self, node: Node, part: Part, depth: int) -> list[Node]:
        """Add it to `part`. Returns the command's arguments that the grammar took for more targets."""
        children = list(node.children)
        descriptor = self._text(children.pop(0)) if children[0].type == "file_descriptor" else ""
        operator = children.pop(0).type
        self.sure &= not descriptor or (descriptor.isdecimal() and operator[0] == ">")
        if node.type == "heredoc_redirect":
            self._heredoc(node, part, depth)
            return []
        for before, after in pairwise(node.children):
            self.sure &= not self._breaks_line(before, after)
        if operator.endswith("-") or not children:
            return children
        target, *rest = _adjacent(children)
        word = self._word(target, part, depth)
        if operator == "<<<":
            part.fed += f" <<< {word.text}"
        elif [child.type for child in target] != ["process_substitution"]:
            part.redirects.append((operator, word))
        return [child for group in rest for child in group]

    def _heredoc(self, node: Node, part: Part, depth: int) -> None:
        pieces = {child.type: child for child in node.children}
        start, body, end = (pieces.get(f"heredoc_{name}") for name in ("start", "body", "end"))
        if not (start and body and end and (delimiter := _DELIMITER.fullmatch(start.text or b""))):
            self.sure = False
            return
        opens = self._source.find(b"\n", start.end_byte) + 1
        indent = rb"\t*" if "<<-" in pieces else b""
        last_line = re.compile(b"^" + indent + re.escape(delimiter[delimiter.lastindex or 0]) + b"$", re.MULTILINE)
        closes = last_line.search(self._source, opens)
        same_line = node.children[node.children.index(body) - 1].end_byte < opens <= body.start_byte
        self.sure &= same_line and closes is not None and closes.end() == end.end_byte
        self.sure &= b"<<" not in self._source[start.end_byte : opens] and self._source[opens - 2] != ord("\\")
        part.fed += f" <<{self._text(start)}\n{self._source[opens : end.end_byte].decode(errors='replace')}"
        if delimiter[1]:
            holed = self._holed([body], opens, end.start_byte, part, depth)
            self.sure &= not hides_code(holed) and b"\\\n" not in self._source[opens : end.start_byte]

    def _word(self, nodes: Sequence[Node], part: Part, depth: int) -> Word:
        start, end = nodes[0].start_byte, nodes[-1].end_byte
        text = self._source[start:end].decode(errors="replace")
        self.sure &= not text.startswith("#")
        try:
            return read_word(text, self._holed(nodes, start, end, part, depth), self._known)
        except Misread:
            self.sure = False
            return Word(text)

    def _holed(self, nodes: Sequence[Node], start: int, end: int, part: Part, depth: int) -> str:
        """The text with a hole for each substitution, whose commands are added to `part`."""
        kept, pending = [], list(reversed(nodes))
        while pending:
            node = pending.pop()
            if node.type in _SUBSTITUTIONS:
                self._substitution(node, part, depth + 1)
            elif node.type not in ("expansion", "arithmetic_expansion") or not _INERT.fullmatch(self._text(node)):
                pending += reversed(node.children)
                continue
            elif re.fullmatch(r"\$\{\w+\}", self._text(node), re.ASCII):
                continue
            # Inside quotes, the grammar counts the spaces before a substitution as part of it.
            text = node.text or b""
            kept.append(self._source[start : node.end_byte - len(text.lstrip())])
            start = node.end_byte
        return HOLE.encode().join([*kept, self._source[start:end]]).decode(errors="replace")

    def _substitution(self, node: Node, part: Part, depth: int) -> None:
        text = self._text(node).lstrip()
        if text.endswith("`"):  # Bash finds the closing backtick first, and unescapes what is between.
            self.sure &= text.startswith("`") and text.count("`") == 2 and "\\" not in text
        self.sure &= not text.startswith("$((") and self._covered(node, node.start_byte, node.end_byte)
        own = Part(";")
        part.substitutions.append([own, *self._sequence(node.children, own, depth)])

    def _check_comment(self, node: Node) -> None:
        self.sure &= node.start_byte == 0 or self._source[node.start_byte - 1] in b" \t\n;"

    def _breaks_line(self, before: Node, after: Node) -> bool:
        return b"\n" in self._source[before.end_byte : after.start_byte].replace(b"\\\n", b"")

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")


def _tokens(command: Node) -> Iterator[Node]:
    """A simple command's words and redirects. To bash, the operators in `[ a > b ]` are just more of those."""
    pending = [command] if command.type == "variable_assignment" else command.children[::-1]
    while pending:
        node = pending.pop()
        if node.type in ("unary_expression", "binary_expression"):
            pending += reversed(node.children)
        else:
            yield node


def _adjacent(nodes: Sequence[Node]) -> list[list[Node]]:
    """Nodes with nothing between them are one word."""
    groups: list[list[Node]] = []
    for node in nodes:
        if groups and groups[-1][-1].end_byte == node.start_byte:
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups
