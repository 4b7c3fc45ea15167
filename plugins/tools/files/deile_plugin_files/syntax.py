"""Noticing that a change leaves a file unparsable."""

import ast
import json
import sys
import tomllib
import warnings
from collections.abc import Callable
from pathlib import Path

_LARGEST = 2_000_000  # A syntax tree takes some hundred times the memory of its source.
_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
_PARSERS: dict[str, tuple[str, Callable[[bytes], object]]] = {
    ".py": (_PYTHON, ast.parse),
    ".pyi": (_PYTHON, ast.parse),
    ".json": ("JSON", json.loads),
    ".toml": ("TOML", lambda data: tomllib.loads(data.decode("utf-8-sig"))),
}


def warning(path: Path, before: bytes | None, after: bytes) -> str:
    """Nothing is said of a file that did not parse before: it may be a template, or JSON with comments."""
    if path.suffix.lower() not in _PARSERS or max(len(before or b""), len(after)) > _LARGEST:
        return ""
    language, parse = _PARSERS[path.suffix.lower()]
    fault = _fault(parse, after)
    if not fault or (before and _fault(parse, before)):
        return ""
    return f"\nWarning: this leaves a syntax error. The file is not valid {language}: {fault}"


def _fault(parse: Callable[[bytes], object], data: bytes) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            parse(data)
    except SyntaxError as error:
        return f"{error.msg} (line {error.lineno})" if error.lineno else error.msg
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error) or "it is nested too deeply"
    return ""
