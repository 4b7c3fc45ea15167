"""Writes the Dockerfile and the docs' tables from declarations: `python infra/reference.py`."""

import importlib
import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path

from deile import hookspecs
from deile._app.catalog import Catalog
from deile._cli.commands import CORE
from deile._settings.retired import RETIRED
from deile.hookspecs import WorkerSpec
from deile_plugin_k8s.stack.image import dockerfile

DOCS = Path(__file__).parent.parent / "docs"


def _code(*words: str) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _settings(catalog: Catalog) -> Iterator[str]:
    for key, setting in sorted(catalog.settings.items()):
        default = "" if setting.default in (None, (), {}) else _code(json.dumps(setting.default))
        meaning = [setting.summary.rstrip(".")]
        meaning += [f"One of {_code(*setting.choices)}"] if setting.choices else []
        meaning += [f"Also {_code(*setting.variables)}"] if setting.variables else []
        yield f"`{key}`{' †' * setting.harmless} | {default} | {'. '.join(meaning)}"


def _commands(catalog: Catalog) -> Iterator[str]:
    for name, spec in sorted(catalog.commands.items()):
        yield f"`{name}` | {_code(*spec.aliases, *spec.flags)} | {spec.summary}"


def _replaced_words(catalog: Catalog) -> Iterator[str]:
    for name, spec in sorted(catalog.commands.items()):
        for advice in dict.fromkeys(meaning for meaning in spec.words.values() if isinstance(meaning, str)):
            yield f"`{name}` | {_code(*(word for word, meaning in spec.words.items() if meaning == advice))} | {advice}"


def _specs() -> Iterator[WorkerSpec]:
    """The optional ones too, which are importable in a development install."""
    for folder in sorted(DOCS.parent.glob("plugins/workers/*/deile_plugin_*")):
        yield from getattr(importlib.import_module(folder.name), "deile_workers", list)()


def _workers() -> Iterator[str]:
    for spec in _specs():
        if program := spec.program:
            login = _code(program.login) if program.login else ""
            yield f"`{spec.name}` | `{program.install}` | {', '.join(program.apis)} | {login} | {spec.port}"


def _hooks() -> Iterator[str]:
    for name, hook in vars(hookspecs).items():
        if name.startswith("deile_"):
            gives = hook.__annotations__["return"].replace("|", "or")
            yield f"`{name}({', '.join(inspect.signature(hook).parameters)})` | `{gives}` | {hook.__doc__}"


def pages() -> dict[Path, str]:
    """Each page as it should be. A table is found by its headings."""
    catalog, texts = Catalog((), CORE), {path: path.read_text("utf-8") for path in DOCS.glob("*.md")}
    tables = {
        "Key | Default | Meaning": _settings(catalog),
        "Command | Also | What it does": _commands(catalog),
        "Command | Earlier words | Now": _replaced_words(catalog),
        "Worker | Its CLI, at the tested version | APIs | Login | Port": _workers(),
        "Hook | Returns | Contract": _hooks(),
        "Earlier setting | Now": (f"`{key}` | {advice}" for key, advice in RETIRED.items()),
    }
    for headings, rows in tables.items():
        old = re.compile(rf"^\| {re.escape(headings)} \|\n(\|.*\n)+", re.MULTILINE)
        [path] = [path for path, text in texts.items() if old.search(text)]
        new = f"| {headings} |\n|{'---|' * (headings.count('|') + 1)}\n" + "".join(f"| {row} |\n" for row in rows)
        texts[path] = old.sub(new.replace("\\", "\\\\"), texts[path])
    return texts | {DOCS.parent / "infra" / "Dockerfile": dockerfile(_specs())}


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content, "utf-8")
