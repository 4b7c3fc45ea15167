"""Writes the Dockerfile and the reference pages from declarations: `python infra/reference.py`."""

import importlib
import inspect
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import click
from api_reference import api_page

from deile import hookspecs
from deile._app.catalog import Catalog
from deile._cli import commands
from deile.hookspecs import CommandSpec, Setting, WorkerSpec
from deile_plugin_k8s.stack.image import dockerfile

DOCS = Path(__file__).parent.parent / "docs"
GENERATED = "<!-- `make docs` writes the rest of this page. -->\n"


def _code(*words: str) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _table(headings: str, rows: Iterable[str]) -> str:
    rule = "|" + "---|" * (headings.count("|") + 1)
    return f"| {headings} |\n{rule}\n" + "".join(f"| {row} |\n" for row in rows)


def _setting_row(setting: Setting[object]) -> str:
    key = f"`{setting.key}` †" if setting.harmless else f"`{setting.key}`"
    default = "" if setting.default in (None, (), {}) else _code(json.dumps(setting.default))
    sentences = [setting.summary.rstrip(".")]
    if setting.choices:
        sentences.append(f"One of {_code(*setting.choices)}")
    if setting.variables:
        sentences.append(f"Also {_code(*setting.variables)}")
    return f"{key} | {default} | {'. '.join(sentences)}"


def _settings(catalog: Catalog) -> Iterator[str]:
    def section_of(setting: Setting[object]) -> str:
        return setting.key.partition(".")[0]

    ordered = sorted(catalog.settings.values(), key=lambda setting: (section_of(setting), setting.key))
    for section, settings in itertools.groupby(ordered, section_of):
        yield f"### `{section}`\n\n" + _table("Key | Default | Meaning", map(_setting_row, settings))


def _command_rows(name: str, command: click.Command, summary: str) -> Iterator[str]:
    """One row for the command, and one for each of its sub-commands."""
    context = click.Context(command)
    arguments = [
        piece
        for parameter in command.params
        if isinstance(parameter, click.Argument)
        for piece in parameter.get_usage_pieces(context)
    ]
    options = [
        next((name for name in parameter.opts if name.startswith("--")), parameter.opts[0])
        for parameter in command.params
        if isinstance(parameter, click.Option) and not parameter.hidden and "--json" not in parameter.opts
    ]
    cells = [_code(" ".join([name, *arguments])), summary, _code(*options)]
    yield " | ".join(cell.replace("|", "\\|") for cell in cells)
    for word, subcommand in sorted(getattr(command, "commands", {}).items()):
        if not subcommand.hidden:
            yield from _command_rows(f"{name} {word}", subcommand, subcommand.get_short_help_str(limit=1000))


def _summary(spec: CommandSpec) -> str:
    other_names = [*spec.aliases, *spec.flags]
    return f"{spec.summary} Also {_code(*other_names)}." if other_names else spec.summary


def _commands(catalog: Catalog) -> Iterator[str]:
    sections = commands.sections(catalog, everything=True)
    sections["Only in a conversation"] = [spec for spec in catalog.commands.values() if spec.conversation_only]
    for heading, specs in sections.items():
        rows = [row for spec in specs for row in _command_rows(spec.name, catalog.load(spec.target), _summary(spec))]
        yield f"## {heading}\n\n" + _table("Command | What it does | Options", rows)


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
    """Each page as it should be. A generated table is found by its headings, and a generated end by its marker."""
    catalog = Catalog((), commands.CORE)
    texts = {path: path.read_text("utf-8") for path in DOCS.glob("*.md")}
    tables = {
        "Worker | Its CLI, at the tested version | APIs | Login | Port": _workers(),
        "Hook | Returns | Contract": _hooks(),
    }
    for headings, rows in tables.items():
        old = re.compile(rf"^\| {re.escape(headings)} \|\n(\|.*\n)+", re.MULTILINE)
        [path] = [path for path, text in texts.items() if old.search(text)]
        texts[path] = old.sub(_table(headings, rows).replace("\\", "\\\\"), texts[path])
    endings = {"settings.md": _settings(catalog), "commands.md": _commands(catalog), "api.md": api_page()}
    for name, blocks in endings.items():
        introduction = texts[DOCS / name].partition(GENERATED)[0]
        texts[DOCS / name] = "\n".join([introduction + GENERATED, *blocks])
    return texts | {DOCS.parent / "infra" / "Dockerfile": dockerfile(_specs())}


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content, "utf-8")
