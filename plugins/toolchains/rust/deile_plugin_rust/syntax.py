"""Splits Rust source into items, far enough to tell tests from code. It accepts any text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

TOKEN = re.compile(
    r"""//[^\n]* | /\*
    | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes)
    | [bc]?"(?:\\.|[^"\\])*"
    | b?'(?:\\.[^'\n]*|[^'\\])'
    | \w+ | [^\s\ufeff]""",
    re.VERBOSE | re.DOTALL,
)
CLOSING = {"(": ")", "[": "]", "{": "}"}
KEYWORDS = ("fn", "mod", "impl", "trait", "struct", "enum", "union", "type", "use", "macro_rules", "static", "const")


@dataclass
class Token:
    """A word, a literal, a comment, punctuation, or a whole bracketed group, whose `text` is its opening bracket."""

    text: str
    start: int
    end: int
    inner: list["Token"] = field(default_factory=list)

    @property
    def is_comment(self) -> bool:
        return self.text.startswith(("//", "/*"))


@dataclass
class Item:
    start: int
    """Where its comments and attributes start."""
    attributes: list[Token] = field(default_factory=list)
    comments: list[Token] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)

    @property
    def end(self) -> int:
        return self.tokens[-1].end

    @property
    def kind(self) -> str:
        words = [token.text for token in self.tokens]
        keywords = [word for word in words if word in KEYWORDS]
        if keywords[:2] == ["const", "fn"] and ":" not in words[: words.index("fn")]:
            return "fn"
        return keywords[0] if keywords else ""

    @property
    def name(self) -> str:
        """What identifies it in another version of the file."""
        words = [token.text for token in self.tokens if token.text != "!"]
        if self.kind in ("impl", "use", ""):
            return " ".join(words)
        position = words.index(self.kind)
        return " ".join(words[position : position + 2])

    @property
    def body(self) -> Token | None:
        """The braces of an item that holds other items."""
        last = self.tokens[-1]
        return last if last.text == "{" and self.kind in ("mod", "impl", "trait") else None


def tokenize(source: str) -> list[Token]:
    groups = [Token("", 0, len(source))]  # The whole file, and then each bracket that is still open.
    position = 0
    while found := TOKEN.search(source, position):
        position = _comment_end(source, found.end()) if found[0] == "/*" else found.end()
        token = Token(source[found.start() : position], found.start(), position)
        if token.text == CLOSING.get(groups[-1].text):
            closed = groups.pop()
            closed.end = position
            continue
        groups[-1].inner.append(token)
        if token.text in CLOSING:
            token.end = len(source)
            groups.append(token)
    return groups[0].inner


def _comment_end(source: str, position: int) -> int:
    """Where a block comment ends. Rust's block comments can be nested."""
    depth = 1
    for mark in re.compile(r"/\*|\*/").finditer(source, position):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(source)


def _ends_item(item: Item, token: Token) -> bool:
    """Braces end most items. A `use`, `const`, `static` or `type` continues to its semicolon."""
    if token.text == "{":
        return item.kind not in ("use", "const", "static", "type")
    return token.text == ";"


def split_items(tokens: list[Token]) -> Iterator[Item]:
    """Inner attributes and inner doc comments belong to the enclosing module, and are left out."""
    item: Item | None = None
    remaining = iter(tokens)
    for token in remaining:
        item = item or Item(token.start)
        if item.tokens:
            if not token.is_comment:
                item.tokens.append(token)
        elif token.text.startswith(("//!", "/*!")):
            item = None
        elif token.is_comment:
            item.comments.append(token)
        elif token.text == "#":
            attribute = next(remaining, token)
            if attribute.text == "!":
                next(remaining, None)
                item = None
            else:
                item.attributes.append(attribute)
        else:
            item.tokens.append(token)
        if item and _ends_item(item, token):
            yield item
            item = None
