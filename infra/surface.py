"""The public surface, a line for each name. As a program it adds new ones to tests/surface.txt, and removes none."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from deile import api, hookspecs, testing
from deile._app.catalog import Catalog
from deile._cli.commands import CORE
from deile.testing import contracts

ROOT = Path(__file__).parent.parent
PINNED = ROOT / "tests" / "surface.txt"


def _python(name: str, thing: object) -> Iterator[str]:
    thing = getattr(thing, "__func__", thing)
    yield f"python {name}"
    if inspect.isfunction(thing) or (inspect.isclass(thing) and dataclasses.is_dataclass(thing)):
        parameters = inspect.signature(thing).parameters.values()
        # A new optional parameter adds a line. A new one that is required changes the first.
        required = [one.name for one in parameters if one.default is one.empty and not one.name.startswith("_")]
        yield f"python {name}({', '.join(required)})"
        for place, one in enumerate(parameters):
            if one.default is not one.empty and not one.name.startswith("_"):
                yield f"python {name}({one.name}=){f' at {place}' * (one.kind is not one.KEYWORD_ONLY)}"
    if inspect.isclass(thing):
        members = dict.fromkeys(inspect.get_annotations(thing)) | dict(vars(thing))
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
    catalog, found = Catalog((), CORE), {*_routes()}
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
