"""The functions, variables and imports of one source file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tree_sitter import Node, Parser, QueryCursor

from deile_plugin_verify.syntax.languages import GO, PYTHON, RUST, Language, load_grammar
from deile_plugin_verify.syntax.stubs import text_of
from deile_plugin_verify.syntax.tokens import Tokens, is_docstring, tokens

# For each node that gives a name to a function without one of its own, the field that holds the name.
_NAMING_FIELDS = {
    "variable_declarator": "name",
    "assignment_expression": "left",
    "pair": "key",
    "field_definition": "property",
    "public_field_definition": "name",
}
_RUST_TEST_ATTRIBUTE = re.compile(r"#\[(cfg\((all\()?test\b|(\w+::)*test\b|bench\b)")
_MAX_NAME = 60


@dataclass(frozen=True, eq=False)
class Definition:
    """A function, or a variable or constant that is outside every function."""

    file: "ParsedFile"
    node: Node
    body: Node
    """For a variable, its value."""
    name: str
    """With the classes and functions around it: `Parser.parse`."""
    is_function: bool

    @property
    def short_name(self) -> str:
        return re.split(r"\.|::", self.name)[-1]

    @cached_property
    def outer(self) -> Node:
        """The definition's node, including its decorators."""
        parent = self.node.parent
        return parent if parent and parent.type == "decorated_definition" else self.node

    @cached_property
    def statements(self) -> Sequence[Node]:
        """The body without its docstring."""
        if self.file.language is not PYTHON or not self.is_function:
            return [self.body]
        statements = [child for child in self.body.children if not child.is_extra]
        return statements[1:] if statements and is_docstring(statements[0]) else statements

    @cached_property
    def body_tokens(self) -> Tokens:
        """The tokens of the body. Named functions inside it are left out, as they are definitions of their own."""
        return tokens(self.statements, self.file.language, self.file.function_ids)

    @cached_property
    def header_tokens(self) -> Tokens:
        if not (self.is_function and self.file.language.header_has_code):
            return ()
        return tokens([self.outer], self.file.language, {self.body.id})

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """Their names. For C, the text of the declarator."""
        fields = (self.node.child_by_field_name(name) for name in ("parameters", "parameter", "declarator"))
        parameters = next(filter(None, fields), None)
        if not parameters:
            return ()
        each = [child for child in parameters.named_children if not child.is_extra] or [parameters]
        return tuple(re.split(r"[:=?]", text_of(parameter))[0].strip("() ") for parameter in each)

    def contains(self, other: "Definition") -> bool:
        return other is not self and self.body.start_byte <= other.node.start_byte < self.body.end_byte


class ParsedFile:
    def __init__(self, source: bytes, language: Language) -> None:
        grammar, query = load_grammar(language)
        self.source = source
        self.language = language
        self.root = Parser(grammar).parse(source).root_node
        captured = QueryCursor(query).captures(self.root)
        functions, variables, imports = (
            sorted(captured.get(name, []), key=lambda node: node.start_byte)
            for name in ("function", "variable", "import")
        )
        self._function_types = set(language.functions.split())
        self.imports = [node for node in imports if not self._is_in_function(node)]
        self.function_ids: set[int] = set()
        self._names: dict[int, str] = {}
        self.definitions = [*self._functions(functions), *self._variables(variables)]

    @cached_property
    def other_tokens(self) -> Tokens:
        """The code that is in no definition, import or module of tests."""
        without = {definition.body.id for definition in self.definitions} | {node.id for node in self.imports}
        without |= {node.id for node in self.root.children if self._is_test(node)}
        return tokens([self.root], self.language, without)

    def _functions(self, nodes: Sequence[Node]) -> Iterator[Definition]:
        for node in nodes:
            body = node.child_by_field_name("body")
            name = _own_name(node)
            if not body or self._is_test(node) or (not name and self._is_in_function(node)):
                continue
            self._names[node.id] = name or _describe_anonymous(node)
            self.function_ids.add(node.id)
            yield Definition(self, node, body, self._qualified(node, self._names[node.id]), is_function=True)

    def _variables(self, nodes: Sequence[Node]) -> Iterator[Definition]:
        for node in nodes:
            value = node.child_by_field_name("value") or node.child_by_field_name("right")
            if not value or value.id in self.function_ids or self._is_in_function(node) or self._is_test(node):
                continue
            name = _own_name(node) or text_of(node.named_children[0])
            yield Definition(self, node, value, self._qualified(node, name), is_function=False)

    def _is_in_function(self, node: Node) -> bool:
        return any(ancestor.type in self._function_types for ancestor in _ancestors(node))

    def _qualified(self, node: Node, name: str) -> str:
        scopes = self.language.scopes.split()
        names = [name]
        if self.language is GO and (receiver := node.child_by_field_name("receiver")):
            names += re.findall(r"(\w+)(?:\[.*\])?\s*\)", text_of(receiver))
        for ancestor in _ancestors(node):
            if ancestor.type in scopes:
                names.append(text_of(ancestor.child_by_field_name("name") or ancestor.child_by_field_name("type")))
            elif ancestor.id in self._names and _own_name(ancestor):
                names.append(self._names[ancestor.id])
        return ".".join(filter(None, reversed(names)))

    def _is_test(self, node: Node) -> bool:
        """Rust keeps its unit tests in the source file."""
        if self.language is not RUST:
            return False
        for item in (node, *_ancestors(node)):
            attribute = item.prev_sibling
            while attribute and (attribute.type == "attribute_item" or attribute.is_extra):
                if _RUST_TEST_ATTRIBUTE.match(text_of(attribute)):
                    return True
                attribute = attribute.prev_sibling
        return False


def _ancestors(node: Node) -> Iterator[Node]:
    ancestor = node.parent
    while ancestor:
        yield ancestor
        ancestor = ancestor.parent


def _own_name(node: Node) -> str:
    name = node.child_by_field_name("name")
    declarator = node.child_by_field_name("declarator")
    if not name and declarator:
        return re.split(r"(?<!operator)[(\[]", text_of(declarator).lstrip("*&( \t\r\n"))[0].strip()
    if not name and node.parent and node.parent.type in _NAMING_FIELDS:
        name = node.parent.child_by_field_name(_NAMING_FIELDS[node.parent.type])
    return text_of(name)[:_MAX_NAME]


def _describe_anonymous(function: Node) -> str:
    """By the code that leads up to it, as in `app.get('/users', ...)`."""
    statement = next((node for node in _ancestors(function) if re.search("statement|declaration", node.type)), function)
    lead = (statement.text or b"")[: function.start_byte - statement.start_byte].decode(errors="replace")
    return f"{' '.join(lead.split())[-_MAX_NAME:]} <anonymous>".strip()
