"""Warns when a change leaves a Python, JSON or TOML file with a syntax error."""

import ast
import json
import sys
import tomllib
import warnings
from collections.abc import Callable
from pathlib import Path

_MAX_BYTES = 2_000_000  # A syntax tree takes some hundred times the memory of its source.
_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
_PARSERS: dict[str, tuple[str, Callable[[bytes], object]]] = {
    ".py": (_PYTHON, ast.parse),
    ".pyi": (_PYTHON, ast.parse),
    ".json": ("JSON", json.loads),
    ".toml": ("TOML", lambda data: tomllib.loads(data.decode("utf-8-sig"))),
}


def syntax_warning(path: Path, before: bytes | None, after: bytes) -> str:
    """A warning if the change breaks the file's syntax, or else "". A file that was already invalid gets none."""
    if path.suffix.lower() not in _PARSERS or max(len(before or b""), len(after)) > _MAX_BYTES:
        return ""
    language, parse = _PARSERS[path.suffix.lower()]
    error = _syntax_error(parse, after)
    if not error or (before and _syntax_error(parse, before)):
        return ""
    return f"\nWarning: this leaves a syntax error. The file is not valid {language}: {error}"


def _syntax_error(parse: Callable[[bytes], object], data: bytes) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            parse(data)
    except SyntaxError as error:
        return f"{error.msg} (line {error.lineno})" if error.lineno else error.msg
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error) or "it is nested too deeply"
    return ""
