"""Loads the installed plugins and their declarations. A broken plugin is reported, and the others still load."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import Distribution, EntryPoint, entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pluggy

from deile import hookspecs
from deile._contracts.errors import DeileError, UsageError, unknown_name_error
from deile._settings import added_plugins, declared
from deile.hookspecs import (
    CapabilitySpec,
    CommandSpec,
    ForgeSpec,
    GateSpec,
    ObserverSpec,
    ProviderSpec,
    Route,
    Setting,
    SkillSpec,
    Stage,
    Tables,
    ToolchainSpec,
    ToolSpec,
    WorkerSpec,
)

if TYPE_CHECKING:
    from deile._settings.settings import Settings

_Spec = TypeVar("_Spec")


@dataclass
class Plugin:
    name: str
    distribution: str
    version: str
    disabled: bool = False
    loaded: bool = False
    missing: bool = False
    """The user added it, and it is no longer installed."""
    problems: list[str] = field(default_factory=list)
    provides: dict[str, list[str]] = field(default_factory=dict)

    @property
    def bundled(self) -> bool:
        return self.distribution == "deile"


class Catalog:
    """Everything that the installed plugins declare. Each property maps a name to its declaration."""

    def __init__(
        self, disabled: Collection[str], core_commands: Sequence[CommandSpec], home: Path | None = None
    ) -> None:
        """With `home`, the plugins that are recorded there and not installed are listed as missing."""
        self._manager = pluggy.PluginManager("deile")
        self._manager.add_hookspecs(hookspecs)
        self._core_commands = core_commands
        self.plugins: dict[str, Plugin] = {}
        targets: dict[str, str] = {}
        # Bundled plugins come first, so that no other plugin can take their names.
        points = sorted(entry_points(group="deile"), key=lambda point: (_origin(point.dist)[0] != "deile", point.name))
        for point in points:
            plugin = Plugin(point.name, *_origin(point.dist), disabled=point.name in disabled)
            if point.name not in targets:
                targets[point.name] = point.value
                self.plugins[point.name] = plugin
                if not plugin.disabled:
                    self._register(plugin, point)
            elif targets[point.name] == point.value:  # A separate install of a bundled plugin. Python imports that.
                first = self.plugins[point.name]
                first.distribution, first.version = plugin.distribution, plugin.version
            else:
                plugin.problems.append(f"was not loaded: another plugin is named '{point.name}'")
                self.plugins[plugin.distribution] = plugin
        if home:
            self.plugins |= {plugin.name: plugin for plugin in _missing_plugins(home, self.plugins, disabled)}

    @cached_property
    def commands(self) -> Mapping[str, CommandSpec]:
        return self._collect("commands", CommandSpec, self._core_commands)

    @cached_property
    def tools(self) -> Mapping[str, ToolSpec]:
        return self._collect("tools", ToolSpec)

    @cached_property
    def observers(self) -> Mapping[str, ObserverSpec]:
        return self._collect("observers", ObserverSpec)

    @cached_property
    def skills(self) -> Mapping[str, SkillSpec]:
        return self._collect("skills", SkillSpec)

    @cached_property
    def capabilities(self) -> Mapping[str, CapabilitySpec]:
        return self._collect("capabilities", CapabilitySpec)

    @cached_property
    def toolchains(self) -> Mapping[str, ToolchainSpec]:
        return self._collect("toolchains", ToolchainSpec)

    @cached_property
    def forges(self) -> Mapping[str, ForgeSpec]:
        return self._collect("forges", ForgeSpec)

    @cached_property
    def workers(self) -> Mapping[str, WorkerSpec]:
        return self._collect("workers", WorkerSpec)

    @cached_property
    def settings(self) -> Mapping[str, Setting[object]]:
        return self._collect("settings", Setting, declared.ALL)

    def providers(self, settings: Settings) -> Mapping[str, ProviderSpec]:
        return self._collect("providers", ProviderSpec, settings=settings)

    def gates(self, settings: Settings) -> Mapping[str, GateSpec]:
        """The extra checks that a change must pass before it merges.

        Unlike the other declarations, this raises if any plugin is broken: a missing gate would let changes through.
        """
        for plugin in self.plugins.values():
            if not (plugin.loaded or plugin.disabled):
                risk = (
                    "Nothing can merge without it, because it might add checks (merge gates) that a change must pass."
                )
                if plugin.missing:
                    raise UsageError(f"The plugin '{plugin.name}' {plugin.problems[0]}. {risk}")
                advice = f"Fix the plugin, or run `deile plugins disable {plugin.name}`."
                raise UsageError(f"The plugin '{plugin.name}' was not loaded. {risk} {advice}")
        return self._collect("gates", GateSpec, strict=True, settings=settings)

    def plugins_with_gates(self) -> list[Plugin]:
        return [self.plugins[hook.plugin_name] for hook in self._manager.hook.deile_gates.get_hookimpls()]

    def route(self, stage: Stage, settings: Settings) -> Route | None:
        route: Route | None = self._manager.hook.deile_resolve_stage(stage=stage, settings=settings)
        return route

    def worker(self, name: str) -> WorkerSpec:
        """The worker with this name or alias. Raises `UsageError` if there is none."""
        for spec in self.workers.values():
            if name.strip().lower() in (spec.name, *spec.aliases):
                return spec
        raise unknown_name_error("worker", name, self.workers)

    def _replacement_worker(self, spec: WorkerSpec, settings: Settings) -> str | None:
        target: str | None = self._manager.hook.deile_resolve_worker(spec=spec, settings=settings)
        return target

    def load(self, target: str) -> Any:
        """Import and return the object that a declaration's `module:name` target refers to."""
        try:
            return pkgutil.resolve_name(target)
        except Exception as error:
            raise DeileError(
                f"Cannot load {target} ({type(error).__name__}: {error}). Reinstall its plugin, or turn it off with"
                " `deile plugins disable NAME`."
            ) from error

    def _tables(self) -> list[Tables]:
        reserved = Tables("core", ())  # Keeps plugins from taking this name.
        return [tables for tables in self._collect("tables", Tables, [reserved]).values() if tables is not reserved]

    def inspect_plugins(self, settings: Settings) -> list[Plugin]:
        """Every plugin, once all of its declarations have been collected and its problems are known."""
        # Reading each property calls its hook, which records any problems.
        _ = self.commands, self.tools, self.observers, self.skills, self.capabilities, self.forges, self.workers
        _ = self.toolchains, self.providers(settings), self._tables()
        return list(self.plugins.values())

    def _register(self, plugin: Plugin, point: EntryPoint) -> None:
        try:
            module = point.load()
            if (wanted := getattr(module, "DEILE_API", 1)) > hookspecs.API:
                raise DeileError(f"it needs plugin API {wanted} and this DEILE has {hookspecs.API}; upgrade DEILE")
            self._manager.register(module, point.name)
            for hook in self._manager.get_hookcallers(module) or []:
                if not hook.has_spec():
                    raise DeileError(f"{hook.name} is not a hook")
                if inspect.iscoroutinefunction(getattr(module, hook.name, None)):
                    raise DeileError(f"{hook.name} is async, and hooks are synchronous")
            plugin.loaded = True
        except (Exception, SystemExit) as error:  # noqa: BLE001
            if self._manager.has_plugin(point.name):
                self._manager.unregister(name=point.name)
            plugin.problems.append(f"was not loaded: {_describe(error)}")

    def _collect(
        self,
        what: str,
        kind: type[_Spec],
        core_specs: Iterable[_Spec] = (),
        *,
        strict: bool = False,
        **hook_arguments: object,
    ) -> dict[str, _Spec]:
        """Call every plugin's hook `deile_<what>`, and return the declarations by name, starting with the core's.

        A failure loses only that plugin's declarations, unless `strict` is set: then it raises.
        """
        found = {_name(spec): spec for spec in core_specs}
        for implementation in getattr(self._manager.hook, f"deile_{what}").get_hookimpls():
            plugin = self.plugins[implementation.plugin_name]
            problems = []
            plugin.provides[what] = []
            try:
                for spec in implementation.function(*(hook_arguments[name] for name in implementation.argnames)) or ():
                    if not isinstance(spec, kind):
                        problems.append(f"returned a {type(spec).__name__} from deile_{what}, not a {kind.__name__}")
                    elif _name(spec) in found:
                        problems.append(f"declares '{_name(spec)}' among its {what}, but that name is taken")
                    else:
                        found[_name(spec)] = spec
                        plugin.provides[what].append(_name(spec))
            except Exception as error:  # noqa: BLE001
                problems.append(f"failed in deile_{what}: {_describe(error)}")
            if strict and problems:
                raise UsageError(f"The plugin '{plugin.name}' {problems[0].rstrip('.')}.")
            plugin.problems += [problem for problem in problems if problem not in plugin.problems]
        return found


def _missing_plugins(home: Path, installed: Collection[str], disabled: Collection[str]) -> list[Plugin]:
    try:
        names = [name for name in added_plugins.read(home) if name not in installed]
    except UsageError as error:
        problem = f"stands for the plugins that you added, which are unknown: {str(error).rstrip('.')}"
        return [Plugin(added_plugins.FILE_NAME, "unknown", "", missing=True, problems=[problem])]
    missing = [Plugin(name, name, "", disabled=name in disabled, missing=True) for name in names]
    for plugin in missing:
        if not plugin.disabled:
            plugin.problems.append(
                "is missing, as after a reinstall of DEILE. Restore it with `deile plugins sync`,"
                f" or forget it with `deile plugins uninstall {plugin.name}`"
            )
    return missing


@cache  # Each look-up parses the distribution's whole metadata file.
def _origin(distribution: Distribution | None) -> tuple[str, str]:
    return (distribution.name, distribution.version) if distribution else ("unknown", "unknown")


def _name(spec: Any) -> str:
    return str(spec.key if isinstance(spec, Setting) else spec.name)


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, DeileError) else f"{type(error).__name__}: {error}"
