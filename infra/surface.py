"""The public surface, a line for each name. As a program it adds new ones to tests/surface.txt, and removes none."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from deile import api, hookspecs, testing
from deile._app.catalog import Catalog
from deile._app.output import Output
from deile._app.pause import Pause
from deile._cli.commands import CORE
from deile._cli.shell import deile
from deile._state.ledger import Ledger
from deile._state.secrets import Redactor
from deile._state.store import Store
from deile.testing import contracts

ROOT = Path(__file__).parent.parent
PINNED = ROOT / "tests" / "surface.txt"
_PARTS_OF_APP = {
    "catalog": Catalog,
    "ledger": Ledger,
    "out": Output,
    "pause": Pause,
    "redact": Redactor,
    "store": Store,
}
_HANDED_OVER = {"App", "Process", "Settings", *_PARTS_OF_APP}
"""Plugins get these, and do not make them."""


def _python(name: str, thing: object) -> Iterator[str]:
    thing = getattr(thing, "__func__", thing)
    yield f"python {name}"
    made_by_us = name.rpartition(".")[2] in _HANDED_OVER
    if inspect.isfunction(thing) or (inspect.isclass(thing) and "__init__" in vars(thing) and not made_by_us):
        parameters = inspect.signature(thing).parameters.values()
        # A new optional parameter adds a line. A new one that is required changes the first.
        required = [one.name for one in parameters if one.default is one.empty and not one.name.startswith("_")]
        yield f"python {name}({', '.join(required)})"
        for place, one in enumerate(parameters):
            if one.default is not one.empty and not one.name.startswith("_"):
                yield f"python {name}({one.name}=){f' at {place}' * (one.kind is not one.KEYWORD_ONLY)}"
    if inspect.isclass(thing):
        members = dict.fromkeys(inspect.get_annotations(thing)) | dict(vars(thing))
        with suppress(KeyError, OSError, TypeError):
            nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(vars(thing)["__init__"]))))
            stored = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
            members |= {node.attr: None for node in stored if ast.unparse(node.value) == "self"}
        for member, value in members.items():
            if not member.startswith(("_", "test_", "model_")):
                yield from _python(f"{name}.{member}", None if inspect.isclass(value) else value)


def _command(words: str, command: click.Command) -> Iterator[str]:
    yield f"command {words}"
    for parameter in command.params:
        names = [*parameter.opts, *parameter.secondary_opts]
        yield from (f"command {words} {name}" for name in names if name.startswith("-") and "--debug" not in names)
    for name, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{words} {name}", inner)


def _routes() -> Iterator[str]:
    """From the source, for only a running server has them all."""
    for file in ROOT.glob("plugins/*/*/deile_plugin_*/**/*.py"):
        text = file.read_text("utf-8")
        paths = re.findall(r'(?:json_route|Route)\(f?"/v1/(?!{)([^"]+)"', text)
        paths += re.findall(r'^ +"(?:(?:GET|POST|PUT|DELETE),?)+ ([^"]+)": self\.', text, re.MULTILINE)
        yield from (f"route {file.relative_to(ROOT).parts[2]} /v1/{path}" for path in paths)


def surface() -> set[str]:
    catalog, found = Catalog((), CORE), {*_routes(), *_command("deile", deile)}
    for name, part in _PARTS_OF_APP.items():
        found.update(_python(f"deile.api.App.{name}", part))
    own = [name for name, thing in vars(hookspecs).items() if getattr(thing, "__module__", "") == hookspecs.__name__]
    for module in (api, hookspecs, testing, contracts):
        for name in getattr(module, "__all__", [*own, "hookimpl", "API"]):
            found.update(_python(f"{module.__name__}.{name}", getattr(module, name)))
    for name, spec in catalog.commands.items():
        found.update(
            _command(name, catalog.load(spec.target)), (f"command {one}" for one in (*spec.aliases, *spec.flags))
        )
    for key, setting in catalog.settings.items():
        found.update([f"setting {key}"], (f"setting {key} as {variable}" for variable in setting.variables))
    return found | {f"tool {name}" for name in catalog.tools}


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface() | {*PINNED.read_text().splitlines()})))
