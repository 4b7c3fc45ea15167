"""Python tests that leave a mark when they reach their end. A run can exit 0 having skipped them, or left early."""

import ast
import hashlib

COUNT = "find . -name '.reached-*' | wc -l"


def marked(source: bytes, path: str) -> bytes:
    """With a mark at the end of the file and of each test function. What cannot be parsed gets only the first."""

    def mark(line: int) -> str:
        name = hashlib.sha256(ascii([path, line]).encode()).hexdigest()[:16]
        return f"__import__('pathlib').Path(__file__).with_name('.reached-{name}').touch()"

    try:
        tree = ast.parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
                node.body += ast.parse(mark(node.lineno)).body
        shebang = source.partition(b"\n")[0] if source.startswith(b"#!") else b""
        source = shebang + b"\n" + ast.unparse(tree).encode()
    except (SyntaxError, ValueError, RecursionError):
        pass
    return source + f"\n{mark(0)}\n".encode()
