"""Finds the syntax errors that a change adds."""

from collections import Counter

from tree_sitter import Node

from deile_plugin_files.code.languages import Language
from deile_plugin_files.code.source import MAX_SOURCE_BYTES, Source


def new_errors(language: Language, before: bytes, after: bytes) -> list[str]:
    """A description of each. None quotes the file, which the model may have no permission to read."""
    if max(len(before), len(after)) > MAX_SOURCE_BYTES:
        return []
    new = Source(language, after)
    if not new.root.has_error:
        return []
    if language.has_macros and not before and _brackets_balance(new):
        return []  # Most real files use some macro that the grammar cannot parse.
    old = Source(language, before)
    errors, old_errors = _error_nodes(new), _error_nodes(old)
    if len(errors) <= len(old_errors):  # An edit near an old error can move it, or change its extent.
        return []
    old_lines = {old.line(old.line_number(node.start_byte)).strip() for node in old_errors}
    added = [node for node in errors if new.line(new.line_number(node.start_byte)).strip() not in old_lines]
    return list(dict.fromkeys(_describe(new, node) for node in added))


def _brackets_balance(source: Source) -> bool:
    counts: Counter[str] = Counter()
    pending = [source.root]
    while pending:
        node = pending.pop()
        counts[node.type] += not node.is_missing
        pending += node.children
    return all(counts[opening] == counts[closing] for opening, closing in ("()", "[]", "{}"))


def _error_nodes(source: Source) -> list[Node]:
    found = []
    pending = [source.root] if source.root.has_error else []
    while pending:
        node = pending.pop()
        children = [child for child in node.children if child.has_error]
        # The tree does not show every missing token. Its parent then has an error that no child has.
        if node.is_error or not children:
            found.append(node)
        pending += reversed(children)
    return found


def _describe(source: Source, node: Node) -> str:
    first = source.line_number(node.start_byte)
    last = source.line_number(max(node.start_byte, node.end_byte - 1))
    if node.is_missing:
        return f"`{node.type}` is missing on line {first}"
    return f"line {first} does not parse" if first == last else f"lines {first} to {last} do not parse"
