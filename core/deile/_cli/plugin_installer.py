"""Installing plugins into DEILE's own environment, and recording them so that they can be installed again."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from deile._app.catalog import Plugin
from deile._app.output import Output
from deile._app.project import Project
from deile._contracts.errors import DeileError, UsageError
from deile._settings import added_plugins
from deile._system.process import run

_BARE_NAME = re.compile(r"(?:deile[-_.]+plugin[-_.]+)?([a-z0-9]+)", re.I)  # "cron", "deile-plugin-cron"
# "deile", "deile[extra]", "deile-plugin-cron>=1"
_DEILE_REQUIREMENT = re.compile(r"deile([-_.]+plugin[-_.][\w.-]*)?\s*(\[[^]]*\])?\s*([<>=!~;(].*)?", re.I)
_OPTIONAL_WHEELS = Path(__file__).parents[1] / "_optional"
"""Where a wheel of DEILE keeps its own plugins that are not bundled. infra/bundle.py puts them there."""


async def install_plugin(project: Project, out: Output, spec: str) -> list[str]:
    """Install what `spec` names, and return the names of the new plugins. Only a new process can load them."""
    present = {name for name, plugin in project.runtime.catalog.plugins.items() if not plugin.missing}
    if (name := _bare_name(spec)) in present:
        raise UsageError(f"'{name}' is installed already. If it is off, run `deile plugins enable {name}`.")
    added_plugins.read(project.runtime.home)  # If the record is broken, fail before anything is installed.
    requirement, is_own = await _resolve(project, spec)
    await pip(project, out, "install", requirement)
    listed = await _list_in_new_process(project, spec)

    added = [plugin for plugin in listed if plugin["name"] not in present]
    sources: dict[str, str] = {}
    for plugin in listed:
        origin = _origin(plugin["distribution"])
        is_upgrade = origin == requirement and plugin["distribution"] != "deile"
        if plugin in added or is_upgrade:
            sources[plugin["name"]] = name if is_own else _keep_wheel(project.runtime.home, origin or requirement)
    added_plugins.update(project.runtime.home, sources)
    for plugin in added:
        if plugin["problems"]:
            problem = plugin["problems"][0]
            remedy = f"deile plugins uninstall {plugin['name']}"
            raise DeileError(f"The plugin '{plugin['name']}' is installed but {problem}. Remove it with `{remedy}`.")
    return [plugin["name"] for plugin in added]


async def sync_plugins(project: Project, out: Output) -> list[str]:
    """Install each recorded plugin that is missing, or that is DEILE's own and from another release. Returns them."""
    home = project.runtime.home
    plugins = project.runtime.catalog.plugins
    record_unrecorded(home, plugins.values())
    release = distribution("deile").version.removesuffix("+core")
    wanted = {}
    for name, source in added_plugins.read(home).items():
        plugin = plugins[name]
        is_outdated = source == name and not plugin.bundled and plugin.version != release
        if plugin.missing or is_outdated:
            wanted[name] = source

    errors = {"": "Where it came from is not known."}
    for source in dict.fromkeys(filter(None, wanted.values())):  # One that fails does not stop the others.
        try:
            requirement, _ = await _resolve(project, source)
            await pip(project, out, "install", requirement)
        except DeileError as error:
            errors[source] = str(error)
    listed = await _list_in_new_process(project, "A plugin") if wanted else []
    present = {plugin["name"] for plugin in listed}
    failures = [
        f"The plugin '{name}' was not restored. {errors.get(source, f'{source} no longer provides it.')}"
        f" Install it with `deile plugins install`, or forget it with `deile plugins uninstall {name}`."
        for name, source in wanted.items()
        if source in errors or name not in present
    ]
    if failures:
        raise DeileError("\n".join(failures))
    return list(wanted)


def record_unrecorded(home: Path, plugins: Iterable[Plugin]) -> None:
    """Record those of these plugins that were installed by other means, such as `pipx inject`.

    One that came from an index gets no source, because another index could have another package of that name.
    """
    added = [plugin for plugin in plugins if (plugin.loaded or plugin.disabled) and not plugin.bundled]
    recorded: Collection[str] = added_plugins.read(home) if added else ()
    sources = {}
    for plugin in added:
        if plugin.name not in recorded:
            is_own = _bare_name(plugin.distribution) == plugin.name and _optional_wheel(plugin.name)
            sources[plugin.name] = plugin.name if is_own else _keep_wheel(home, _origin(plugin.distribution))
    if sources:
        added_plugins.update(home, sources)


async def pip(project: Project, out: Output, action: str, what: str) -> None:
    if find_spec("pip"):
        argv = [sys.executable, "-P", "-m", "pip", action, *(["--yes"] if action == "uninstall" else []), what]
    elif shutil.which("uv"):
        argv = ["uv", "pip", action, "--python", sys.executable, what]
    else:
        raise UsageError(f"DEILE's environment has no pip. Run `{sys.executable} -m ensurepip`, or install uv.")
    out.progress(f"Running pip {action} {what}")
    # Not in the project, where a uv.toml could name another index.
    done = await run(argv, cwd=Path(sys.prefix), env=project.env, timeout=900)
    if not done.ok:
        raise DeileError(f"pip could not {action} {what}:\n{done.text.strip()[-2000:]}")


def _bare_name(spec: str) -> str:
    match = _BARE_NAME.fullmatch(spec)
    return match[1].lower() if match else ""


async def _resolve(project: Project, spec: str) -> tuple[str, bool]:
    """What to give to pip, and whether it is one of DEILE's own plugins. Their names never go to a package index."""
    if spec.startswith("-"):
        raise UsageError(f"'{spec}' is an option, not a plugin.")
    name = _bare_name(spec) if spec.lower() != "deile" else ""
    if name and (own := await _locate_own_plugin(project, name)):
        return own, True
    path = Path(spec).expanduser()
    if os.path.exists(path):  # noqa: PTH110  Path.exists raises for a long URL.
        return str(path.resolve()), False
    if name:
        raise UsageError(
            f"DEILE has no plugin '{name}' of its own here. Pass the plugin's directory, wheel or git URL."
        )
    if _DEILE_REQUIREMENT.fullmatch(spec):
        raise UsageError(f"'{spec}' on a package index is not DEILE's. Pass the plugin's directory or git URL.")
    if spec.startswith(("/", ".", "~")) or (spec.endswith(".whl") and "://" not in spec):
        raise UsageError(f"{spec} does not exist.")
    return spec, False


def _optional_wheel(name: str) -> Path | None:
    return next(_OPTIONAL_WHEELS.glob(f"deile_plugin_{name}-*.whl"), None)


async def _locate_own_plugin(project: Project, name: str) -> str | None:
    """Its wheel, or else its place in the directory or git repository that DEILE was installed from."""
    if wheel := _optional_wheel(name):
        return str(wheel)
    origin = _direct_url("deile")
    if "dir_info" in origin:
        folder = Path(unquote(urlparse(origin["url"]).path))
        for root in (folder, folder.parent):  # DEILE may have been installed from its core/ directory.
            if found := next(root.glob(f"plugins/*/{name}/pyproject.toml"), None):
                return str(found.parent)
    elif "vcs_info" in origin:
        commit = origin["vcs_info"]["commit_id"]
        with tempfile.TemporaryDirectory() as scratch:
            git = project.git(Path(scratch))
            await git("clone", "--quiet", "--bare", "--filter=blob:none", "--", origin["url"], ".")
            folders = (await git("ls-tree", "-d", "-r", "--name-only", commit, "plugins")).split("\n")
        if subdirectory := next((path for path in folders if re.fullmatch(rf"plugins/\w+/{name}", path)), None):
            return f"git+{origin['url']}@{commit}#subdirectory={subdirectory}"
    return None


def _direct_url(distribution_name: str) -> dict[str, Any]:
    """The installer's note of where a distribution came from (PEP 610). Empty for one from an index."""
    with suppress(PackageNotFoundError, ValueError):
        return dict(json.loads(distribution(distribution_name).read_text("direct_url.json") or "{}"))
    return {}


def _origin(distribution_name: str) -> str:
    """The path or URL that a distribution was installed from, with its exact commit and no password. Or nothing."""
    origin = _direct_url(distribution_name)
    source = str(origin.get("url", ""))
    subdirectory = origin.get("subdirectory")
    if vcs := origin.get("vcs_info"):
        source = f"{vcs['vcs']}+{source}@{vcs['commit_id']}"
    elif source.startswith("file:") and not subdirectory:
        return unquote(urlparse(source).path)
    return f"{source}#subdirectory={subdirectory}" if subdirectory else source


def _keep_wheel(home: Path, source: str) -> str:
    """For a wheel on this machine, the path of a copy in DEILE's home, since downloads get deleted. Else `source`."""
    if not (source.startswith("/") and source.endswith(".whl") and Path(source).is_file()):
        return source
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    copy = home / "plugins" / Path(source).name
    copy.parent.mkdir(exist_ok=True)
    with suppress(shutil.SameFileError):
        shutil.copyfile(source, copy)
    return str(copy)


async def _list_in_new_process(project: Project, just_installed: str) -> list[dict[str, Any]]:
    """The plugins that are installed now. Only a new process sees one that was just installed."""
    listing = await run(
        [sys.executable, "-P", "-m", "deile", "plugins", "list", "--json"],
        cwd=project.directory,
        env=os.environ,
        timeout=120,
        split=True,
        limit=1 << 24,
    )
    if not listing.ok:
        raise DeileError(f"{just_installed} was installed, but DEILE no longer starts:\n{listing.text.strip()[-2000:]}")
    return [plugin for plugin in json.loads(listing.stdout)["plugins"] if not plugin["missing"]]
