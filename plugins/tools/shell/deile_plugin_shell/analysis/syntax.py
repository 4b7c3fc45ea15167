"""Parses a script into statements, with tree-sitter's bash grammar.

That grammar is made for editors, and differs from bash in places: it joins lines, drops escaped spaces, misses
substitutions and attaches arguments to redirects. So the tree is checked against the text, and after any difference
`Script.reliable` is False.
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
from deile_plugin_shell.analysis.words import UNKNOWN, ParseMismatch, Word, has_missed_substitution, parse_word

MAX_DEPTH = 24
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
_OPERATORS = {"&&": "&&", "||": "||", "|": "|", "|&": "|"}

# Other expansions can assign or evaluate a variable, and evaluating `x='a[$(command)]'` runs the command.
_SAFE_EXPANSION = re.compile(
    r"\$\{#?(\w+(\[[\d@*]\])?|[@*?#])((:?[-+]|[#%/^,])([\w \t/.,:*?=@%#+-]|\$\w)*)?\}|\$\(\([\d\s()*/%+-]*\)\)",
    re.ASCII,
)
_SPACE = re.compile(rb"((\\\n)*+[ \t\n](\\\n)*+)*+")
_DELIMITER = re.compile(rb"""([\w.-]+)|'([\w. -]+)'|"([\w. -]+)"|\\(\w+)""")


@dataclass
class Statement:
    """A simple command, or a compound one with its `body`."""

    operator: str
    """What joins it to the previous statement: `&&`, `||`, `|` or `;`."""
    kind: Kind = "simple"
    negated: bool = False
    words: list[Word] = field(default_factory=list)
    redirects: list[tuple[str, Word]] = field(default_factory=list)
    stdin_text: str = ""
    """Its here-documents and here-strings, as typed."""
    body: list[Statement] = field(default_factory=list)
    substitutions: list[list[Statement]] = field(default_factory=list)
    """The statements inside each `$(...)`, `<(...)` or pair of backticks in its words."""


@functools.cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


class Script:
    """A parsed script: its `statements`, and whether that parse is `reliable`."""

    def __init__(self, text: str, known_variables: Mapping[str, str]) -> None:
        self._source = text.encode(errors="replace")
        self._known_variables = known_variables
        root = _parser().parse(self._source).root_node
        has_control_characters = re.search(r"[\x00-\x08\x0b-\x1f]", text)
        self.reliable = (
            not root.has_error
            and not has_control_characters
            and self._only_space_between_tokens(root, 0, len(self._source))
        )
        """Whether bash is sure to read the text as `statements` says."""
        self.statements = self._sequence(root.children, Statement(";"), 0)

    def _only_space_between_tokens(self, root: Node, start: int, end: int) -> bool:
        """Whether the tokens cover all the text from `start` to `end`, so that the grammar skipped nothing."""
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

    def _sequence(self, nodes: Sequence[Node], owner: Statement, depth: int) -> list[Statement]:
        """The statements among `nodes`. Words and redirects among them belong to `owner`."""
        if depth > MAX_DEPTH:
            raise ToolError(TOO_DEEP)
        statements: list[Statement] = []
        for before, node in pairwise([None, *nodes]):
            if node is None or not node.is_named:
                continue
            if node.type in _STATEMENTS:
                if before and before.type in {*_SIMPLE, *_CHAINS}:
                    self.reliable &= self._breaks_line(before, node)
                statements += self._chain(node, depth)
            elif node.type in _REDIRECTS:
                self.reliable &= node.type == "file_redirect" and not self._redirect(node, owner, depth)
            elif node.type == "comment":
                self._check_comment(node)
            else:
                owner.words.append(self._word([node], owner, depth))
        return statements

    def _chain(self, root: Node, depth: int) -> list[Statement]:
        """Flatten lists and pipelines into the order of the text, because the grammar nests them unlike bash."""
        statements: list[Statement] = []
        tokens: list[list[Node]] = []
        joined_by = ";"  # The operator before the next statement. Empty until one is seen.
        negated = False
        pending = [root]
        while pending:
            node = pending.pop()
            if node.type in _CHAINS:
                pending += reversed(node.children)
            elif node.type in _OPERATORS:
                joined_by = _OPERATORS[node.type]
            elif node.type == "!":
                negated = True
            elif node.type == "comment":
                self._check_comment(node)
            elif node.type in _STATEMENTS:
                self.reliable &= bool(joined_by)
                statements.append(Statement(joined_by, _COMPOUND.get(node.type, "simple"), negated))
                tokens.append(list(_command_tokens(node)) if node.type in _SIMPLE else [])
                joined_by = ""
                negated = False
                if node.type in _COMPOUND:
                    self._compound(node, statements[-1], depth + 1)
            else:  # A redirect or a stray word. It belongs to the previous statement, if there is one.
                if joined_by:
                    statements.append(Statement(joined_by))
                    tokens.append([])
                    joined_by = ""
                tokens[-1].append(node)
                if node.type == "heredoc_redirect":  # The grammar puts the rest of the line inside this node.
                    pending += reversed([child for child in node.children[2:] if not child.type.startswith("heredoc")])
        for statement, nodes in zip(statements, tokens, strict=True):
            self._add_words(statement, nodes, depth)
        return statements

    def _compound(self, node: Node, statement: Statement, depth: int) -> None:
        first = node.children[0].type if node.children else ""
        self.reliable &= node.type != "c_style_for_statement" and first != "(("
        for child, after in pairwise(node.children):
            is_keyword = not child.is_named and (child.type == "{" or child.type.isalpha())
            if is_keyword:  # To bash, `{ls` and `done2` are ordinary words.
                stands_alone = self._source.startswith((b" ", b"\t", b"\n", b"("), child.end_byte)
                self.reliable &= stands_alone or after.type == ";"
        statement.body = self._sequence(node.children, statement, depth)
        if node.type == "for_statement" and statement.words:  # The loop assigns its variable.
            statement.body.insert(0, Statement(";", words=[Word(f"{statement.words[0].text}=")]))

    def _add_words(self, statement: Statement, nodes: Sequence[Node], depth: int) -> None:
        for before, after in pairwise(nodes):
            self.reliable &= before.type == "heredoc_redirect" or not self._breaks_line(before, after)
        word_nodes: list[Node] = []
        for node in nodes:
            word_nodes += self._redirect(node, statement, depth) if node.type in _REDIRECTS else [node]
        for group in _group_into_words(word_nodes):
            word = self._word(group, statement, depth)
            statement.words.append(word)
            # Directly before a redirect, `0` is a file descriptor and `{name}` stores one in a variable.
            at_redirect = self._source.startswith((b"<", b">"), group[-1].end_byte)
            self.reliable &= statement.kind == "simple" and not (at_redirect and re.fullmatch(r"\d+|\{.*\}", word.text))

    def _redirect(self, node: Node, statement: Statement, depth: int) -> list[Node]:
        """Add a redirect to `statement`. Return the command's arguments that the grammar mistook for more targets."""
        children = list(node.children)
        descriptor = self._text(children.pop(0)) if children[0].type == "file_descriptor" else ""
        operator = children.pop(0).type
        self.reliable &= not descriptor or (descriptor.isdecimal() and operator[0] == ">")
        if node.type == "heredoc_redirect":
            self._heredoc(node, statement, depth)
            return []
        for before, after in pairwise(node.children):
            self.reliable &= not self._breaks_line(before, after)
        if operator.endswith("-") or not children:  # `>&-` closes a descriptor, and has no target.
            return children
        target, *rest = _group_into_words(children)
        word = self._word(target, statement, depth)
        if operator == "<<<":
            statement.stdin_text += f" <<< {word.text}"
        elif [child.type for child in target] != ["process_substitution"]:
            statement.redirects.append((operator, word))
        return [child for group in rest for child in group]

    def _heredoc(self, node: Node, statement: Statement, depth: int) -> None:
        """Check that bash would end the here-document where the grammar does."""
        pieces = {child.type: child for child in node.children}
        start, body, end = (pieces.get(f"heredoc_{name}") for name in ("start", "body", "end"))
        delimiter = _DELIMITER.fullmatch(start.text or b"") if start else None
        if not (start and body and end and delimiter):
            self.reliable = False
            return
        body_start = self._source.find(b"\n", start.end_byte) + 1
        indent = rb"\t*" if "<<-" in pieces else b""
        last_line = re.compile(b"^" + indent + re.escape(delimiter[delimiter.lastindex or 0]) + b"$", re.MULTILINE)
        closing_line = last_line.search(self._source, body_start)
        command_end = node.children[node.children.index(body) - 1].end_byte
        self.reliable &= command_end < body_start <= body.start_byte
        self.reliable &= closing_line is not None and closing_line.end() == end.end_byte
        has_second_heredoc = b"<<" in self._source[start.end_byte : body_start]
        line_is_continued = self._source[body_start - 2] == ord("\\")
        self.reliable &= not has_second_heredoc and not line_is_continued

        content = self._source[body_start : end.end_byte].decode(errors="replace")
        statement.stdin_text += f" <<{self._text(start)}\n{content}"
        if delimiter[1]:  # The delimiter is not quoted, so bash expands the body.
            masked = self._mask_substitutions([body], body_start, end.start_byte, statement, depth)
            has_continuation = b"\\\n" in self._source[body_start : end.start_byte]
            self.reliable &= not has_missed_substitution(masked) and not has_continuation

    def _word(self, nodes: Sequence[Node], statement: Statement, depth: int) -> Word:
        start = nodes[0].start_byte
        end = nodes[-1].end_byte
        text = self._source[start:end].decode(errors="replace")
        self.reliable &= not text.startswith("#")
        masked = self._mask_substitutions(nodes, start, end, statement, depth)
        try:
            return parse_word(text, masked, self._known_variables)
        except ParseMismatch:
            self.reliable = False
            return Word(text)

    def _mask_substitutions(self, nodes: Sequence[Node], start: int, end: int, statement: Statement, depth: int) -> str:
        """Return the text with UNKNOWN in place of each substitution, and add their commands to `statement`."""
        kept = []
        pending = list(reversed(nodes))
        while pending:
            node = pending.pop()
            is_expansion = node.type in ("expansion", "arithmetic_expansion")
            if node.type in _SUBSTITUTIONS:
                self._substitution(node, statement, depth + 1)
            elif not is_expansion or not _SAFE_EXPANSION.fullmatch(self._text(node)):
                pending += reversed(node.children)
                continue
            elif re.fullmatch(r"\$\{\w+\}", self._text(node), re.ASCII):
                continue  # A plain ${NAME} is left for `parse_word`, which may know its value.
            # Inside quotes, the grammar counts the spaces before a substitution as part of it.
            text = node.text or b""
            kept.append(self._source[start : node.end_byte - len(text.lstrip())])
            start = node.end_byte
        return UNKNOWN.encode().join([*kept, self._source[start:end]]).decode(errors="replace")

    def _substitution(self, node: Node, statement: Statement, depth: int) -> None:
        text = self._text(node).lstrip()
        if text.endswith("`"):  # Bash finds the closing backtick first, and unescapes what is between.
            self.reliable &= text.startswith("`") and text.count("`") == 2 and "\\" not in text
        self.reliable &= not text.startswith("$((")  # To bash, that is arithmetic.
        self.reliable &= self._only_space_between_tokens(node, node.start_byte, node.end_byte)
        owner = Statement(";")  # Takes redirects that have no command, as in `$(<file)`.
        statement.substitutions.append([owner, *self._sequence(node.children, owner, depth)])

    def _check_comment(self, node: Node) -> None:
        """Check that bash also sees a comment here. In the middle of a word, `#` is an ordinary character."""
        self.reliable &= node.start_byte == 0 or self._source[node.start_byte - 1] in b" \t\n;"

    def _breaks_line(self, before: Node, after: Node) -> bool:
        """Whether there is an unescaped newline between the two nodes."""
        return b"\n" in self._source[before.end_byte : after.start_byte].replace(b"\\\n", b"")

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")


def _command_tokens(command: Node) -> Iterator[Node]:
    """A simple command's words and redirects. To bash, the `>` in `[ a > b ]` is an ordinary redirect."""
    pending = [command] if command.type == "variable_assignment" else command.children[::-1]
    while pending:
        node = pending.pop()
        if node.type in ("unary_expression", "binary_expression"):
            pending += reversed(node.children)
        else:
            yield node


def _group_into_words(nodes: Sequence[Node]) -> list[list[Node]]:
    """Group the nodes into words. Nodes with no space between them belong to one word."""
    groups: list[list[Node]] = []
    for node in nodes:
        if groups and groups[-1][-1].end_byte == node.start_byte:
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups
