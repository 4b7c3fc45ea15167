"""Combines the code of one version of a Rust file with the tests of another.

Tests are items under `#[cfg(test)]`, functions with a test attribute, and the fenced examples in doc comments.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

from deile_plugin_rust.syntax import Item, Token, split_items, tokenize

# An attribute that marks test code, such as `[cfg(test)]`, `[test]` or `[tokio::test]`.
TEST_ATTRIBUTE = re.compile(
    r"\[(cfg\((all\((.*,)?)?(doc)?test[,)]|(\w+::)*(test|rstest|test_case|quickcheck|proptest|bench)[\](])"
)
FENCE = re.compile(r"//[/!]\s*(```|~~~)")
# The path of enclosing items to a `TestSlot`, which is the same in both versions of the file.
Address = tuple[str, ...]
# A start offset, an end offset, and the text that replaces what is between them.
Edit = tuple[int, int, str]


@dataclass
class TestSlot:
    """Where one kind of test is in the file, or would go: a module's test items, or an item's examples."""

    insert_at: int
    spans: list[tuple[int, int]] = field(default_factory=list)

    def texts(self, source: str) -> list[str]:
        return [source[start:end] for start, end in self.spans]


def combine(code_from: str, tests_from: str) -> str:
    """Tests that belong to an item which `code_from` lacks are left out, as they have nothing to test."""
    test_slots = _find_slots(tests_from)
    edits: list[Edit] = []
    for address, slot in _find_slots(code_from).items():
        tests = test_slots[address].texts(tests_from) if address in test_slots else []
        if tests != slot.texts(code_from):
            edits += _replace_tests(slot, tests)
    for start, end, text in sorted(edits, reverse=True):
        code_from = code_from[:start] + text + code_from[end:]
    return code_from


def _replace_tests(slot: TestSlot, tests: list[str]) -> list[Edit]:
    """New tests go in the positions of the old ones, since a macro must come before its use. Any extra are appended."""
    padded = tests + [""] * len(slot.spans)
    edits = [(start, end, text) for (start, end), text in zip(slot.spans, padded, strict=False)]
    added = tests[len(slot.spans) :]
    if added:
        text = "\n".join(added)
        edits.append((slot.insert_at, slot.insert_at, f"\n{text}\n"))
    return edits


def _find_slots(source: str) -> dict[Address, TestSlot]:
    slots: dict[Address, TestSlot] = {}

    def visit(address: Address, tokens: list[Token], start: int, end: int) -> None:
        inner_docs = [token for token in tokens if token.text.startswith("//!")]
        inner_docs_end = inner_docs[-1].end if inner_docs else start
        slots[*address, "inner examples"] = TestSlot(inner_docs_end, _examples(inner_docs))
        tests = TestSlot(end)
        slots[*address, "tests"] = tests
        seen: Counter[str] = Counter()
        for item in split_items(tokens):
            if _is_test(source, item):
                tests.spans.append((item.start, item.end))
                continue
            seen[item.name] += 1
            item_address = (*address, f"{item.name} {seen[item.name]}")
            docs = [comment for comment in item.comments if comment.text.startswith("///")]
            slots[*item_address, "examples"] = TestSlot(docs[-1].end if docs else item.start, _examples(docs))
            if item.body:
                visit(item_address, item.body.inner, item.body.start + 1, item.body.end - 1)

    after_byte_order_mark = 1 if source.startswith("\ufeff") else 0
    visit((), tokenize(source), after_byte_order_mark, len(source))
    return slots


def _is_test(source: str, item: Item) -> bool:
    attributes = ("".join(source[attribute.start : attribute.end].split()) for attribute in item.attributes)
    return any(TEST_ATTRIBUTE.match(attribute) for attribute in attributes)


def _examples(doc_lines: list[Token]) -> list[tuple[int, int]]:
    """The start and end of each fenced code block in these doc comments, except those marked `text`."""
    fences = [line for line in doc_lines if FENCE.match(line.text)]
    pairs = zip(fences[::2], fences[1::2], strict=False)
    return [(opening.start, closing.end) for opening, closing in pairs if not opening.text.rstrip().endswith("text")]
