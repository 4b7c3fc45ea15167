"""Make Python tests create a marker file at their end. Counting the markers detects skips and early exits."""

import ast
import hashlib

COUNT_COMMAND = "find . -name '.reached-*' | wc -l"


def add_end_markers(source: bytes, path: str) -> bytes:
    """Add a marker to the end of the file, and to the end of each test function if the file can be parsed."""

    def marker_statement(line: int) -> str:
        name = hashlib.sha256(ascii([path, line]).encode()).hexdigest()[:16]
        return f"__import__('pathlib').Path(__file__).with_name('.reached-{name}').touch()"

    try:
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
                node.body += ast.parse(marker_statement(node.lineno)).body
        shebang = source.partition(b"\n")[0] if source.startswith(b"#!") else b""
        source = shebang + b"\n" + ast.unparse(tree).encode()
    except (SyntaxError, ValueError, RecursionError):
        pass
    return source + f"\n{marker_statement(0)}\n".encode()
