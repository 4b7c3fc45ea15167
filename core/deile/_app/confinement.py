"""Builds the sandbox for a project from its settings, and from what the toolchains declare."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from deile._app import environment
from deile._contracts.errors import UsageError
from deile._sandbox.backends import Backend, SandboxSupport, sandbox_support
from deile._sandbox.bubblewrap import TMP
from deile._sandbox.hosts import HostRule
from deile._sandbox.sandbox import Network, Sandbox
from deile._sandbox.tool_paths import tool_paths
from deile._sandbox.variables import PROXY_VARIABLES, WORKER_VARIABLES, filter_variables
from deile._settings import declared
from deile._system.git import shared_git_directories

if TYPE_CHECKING:
    from deile._app.project import Project

Profile = Literal["conversation", "worker", "setup"]

_NETWORKS: Mapping[object, Network] = {True: "all", "allowlist": "allowlist", False: "none"}
_SHARED_TOOL_PATHS = (
    *("~/.tool-versions", "~/.config/mise/config.toml", "~/.local/share/mise", "~/.config/git/ignore"),
    *("/run/current-system", "/run/opengl-driver"),
)


def build_sandbox(
    project: Project,
    scratch: Path,
    writable: Iterable[Path],
    warn: Callable[[str], None],
    *,
    login: Path | None,
    profile: Profile,
) -> Sandbox:
    """See `App.sandbox`."""
    settings = project.settings
    network = _NETWORKS[settings[declared.NETWORK]]
    if profile == "setup" and network == "allowlist":
        network = "all"
    backend = _choose_backend(project, network, warn)
    granted = [*_paths(project, settings[declared.WRITABLE]), *([login] if login else [])]
    writable = tuple(directory.resolve() for directory in [*writable, *granted])
    env = _variables(project, profile, has_proxy=bool(backend) and network != "all")
    secrets = set(environment.hidden_paths(*_private_paths(project))).difference(writable)
    others = _other_hidden_directories(project, profile, network)
    others = tuple(path for path in others if not any(map(path.is_relative_to, writable)))
    tools = tool_paths(env.get("PATH", ""), _needed_paths(project, profile, env), others) if backend else ()
    readable = {path for path in tools if secrets.isdisjoint((path, *path.parents))}
    opened = {path.resolve() for path in _paths(project, settings[declared.READABLE])}
    sandbox = Sandbox(
        backend,
        scratch.resolve(),
        writable=writable,
        hidden=tuple(path for path in (*secrets, *others) if path not in opened),
        network=network,
        user_env=project.env,
        env=env,
        allowed_hosts=() if network == "none" else tuple(map(HostRule.parse, settings[declared.ALLOWED_HOSTS])),
        readable=tuple(readable | opened),
        own_home=profile == "worker",
    )
    if exposed := ", ".join(map(str, sandbox.exposed)):
        warn(f"Commands can reach {exposed}: Landlock hides nothing in the project. {_support(project).remedy}")
    return sandbox


def worker_sandbox_problem(project: Project) -> str | None:
    """Why workers cannot be confined here, with the remedy. None if they can, or if the user has chosen otherwise."""
    if project.settings[declared.SANDBOX] == "off":
        return None
    support = _support(project)
    if support.backend is None:
        return f"Nothing on this machine can confine a worker. {support.remedy}"
    if not support.filters_network and project.settings[declared.NETWORK] == "allowlist":
        return f"Before Linux 6.7, Landlock cannot limit which hosts a worker reaches. {support.remedy}"
    return None


def _support(project: Project) -> SandboxSupport:
    return sandbox_support(project.runtime.home)


def _choose_backend(project: Project, network: Network, warn: Callable[[str], None]) -> Backend | None:
    mode = project.settings[declared.SANDBOX]
    if mode == "off":
        return None
    support = _support(project)
    if support.backend is None and mode == "on":
        raise UsageError(f"sandbox.mode is on, but nothing here can confine a command. {support.remedy}")
    if support.backend is None:
        warn(f"Commands run unconfined here. {support.remedy} To accept that, set sandbox.mode to off.")
    elif not support.filters_network and network == "allowlist":
        warn(f"Commands have no network, because Landlock cannot filter it before Linux 6.7. {support.remedy}")
    return support.backend


def _variables(project: Project, profile: Profile, *, has_proxy: bool) -> dict[str, str]:
    allowed = ["*"]
    if profile == "worker":
        toolchains = project.runtime.catalog.toolchains.values()
        allowed = [*WORKER_VARIABLES, *(glob for toolchain in toolchains for glob in toolchain.variables)]
    # Without DEILE's proxy, a command needs the user's own, with its login.
    passed = [*project.settings[declared.PASSED], *(() if has_proxy else PROXY_VARIABLES)]
    return filter_variables(project.env, allowed, passed, project.runtime.redact)


def _other_hidden_directories(project: Project, profile: Profile, network: Network) -> tuple[Path, ...]:
    """The directories that are hidden except for the tools in them."""
    directories = [TMP]
    if network != "all":
        directories.append(Path("/run"))  # It holds the sockets of services, such as the DNS resolver's.
    if profile == "worker":
        directories += [Path.home(), Path(tempfile.gettempdir()), Path("/var/tmp")]
        if (project.root / ".git").exists():
            directories += [project.root, *(git.parent for git in shared_git_directories(project.root))]
    return tuple(sorted({path.resolve() for path in directories if path.is_dir()} - {Path("/")}))


def _needed_paths(project: Project, profile: Profile, env: Mapping[str, str]) -> tuple[str, ...]:
    """What stays readable in those directories, besides the programs on the PATH."""
    toolchains = project.runtime.catalog.toolchains.values()
    names = [*_SHARED_TOOL_PATHS, sys.prefix, sys.base_prefix]
    names += [name for toolchain in toolchains for name in toolchain.home_paths]
    for variable, value in env.items():
        if variable not in ("PATH", "HOME", "PWD", "OLDPWD", "TMPDIR") and value.startswith("/"):
            names += filter(os.path.isabs, value.split(os.pathsep))
    if profile != "worker":  # A project or a home in /tmp keeps its surroundings, as it would anywhere else.
        in_tmp = [path for path in (project.root, Path.home().resolve()) if TMP in path.parents]
        names += [str(TMP / path.relative_to(TMP).parts[0]) for path in in_tmp]
    return tuple(map(os.path.expanduser, names))


def _paths(project: Project, names: Iterable[str]) -> list[Path]:
    return [project.root / Path(name).expanduser() for name in names]


def _private_paths(project: Project) -> list[Path]:
    """Where DEILE and its workers keep credentials."""
    settings = project.settings
    paths = [project.runtime.home, settings._user_file, *settings._paths_hidden_from_sandbox(), *project.secret_files]
    for worker in project.runtime.catalog.workers.values():
        if worker.program and worker.program.login:
            paths.append(Path(worker.program.login).expanduser())
    if settings._project_env_defines_any(project.secret_names):
        paths.append(project.root / ".env")
    return paths
