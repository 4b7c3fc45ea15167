"""Chooses the package manager, and says how it installs a project's dependencies."""

import re
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

from deile.api import ProjectDirectory, RequiredTool
from deile_plugin_node.dependencies import NPM_LOCK_FILES
from deile_plugin_node.npmrc import NpmConfig, read_user_file
from deile_plugin_node.packages import Package

NPM = RequiredTool("npm", "It comes with Node.js: https://nodejs.org/en/download.")
COREPACK = RequiredTool("corepack", "Run `npm install --global corepack`.")


@dataclass(frozen=True)
class Manager:
    program: str
    setup: tuple[str, ...]
    tool: RequiredTool
    variables: dict[str, str] = field(default_factory=dict)
    setup_variables: dict[str, str] = field(default_factory=dict)
    linked: tuple[str, ...] = ("node_modules/*", "node_modules/@*/*")
    is_berry: bool = False
    """Yarn 2 or later, which may have no node_modules."""


def choose_manager(project: ProjectDirectory, root: Package, config: NpmConfig) -> Manager:
    pinned_program, _, pinned_version = str(root.manifest.get("packageManager", "")).partition("@")
    program = pinned_program if pinned_program in ("npm", "pnpm", "yarn") else _program_by_files(project)
    if program == "npm":
        return npm(project, config)

    is_pinned = program == pinned_program
    if program == "pnpm":
        major = _pnpm_major(project)
        manager = _pnpm(project, config)
    else:
        major = pinned_version.partition(".")[0] if is_pinned else _yarn_major(project)
        manager = _yarn_classic(project, config) if major == "1" else _yarn_berry(project, config)

    installed = _find(project, program)
    if project.is_working_copy:
        return manager if installed else npm(project, config)
    # A corepack shim downloads into the user's home, which set-up cannot write.
    is_usable = installed is not None and "corepack" not in installed.parts
    if is_pinned and (_find(project, "corepack") or not is_usable):
        return _through_corepack(manager, config, "")
    needs_newer_yarn = manager.is_berry and not is_pinned and "yarnPath" not in project.read(".yarnrc.yml")
    if is_usable and not needs_newer_yarn:
        return manager
    return _through_corepack(manager, config, major)


def npm(project: ProjectDirectory, config: NpmConfig) -> Manager:
    install = "npm ci" if any(map(project.has, NPM_LOCK_FILES)) else "npm install --no-package-lock"
    return Manager(
        "npm",
        (f"{install} --include=dev --no-audit --no-fund{_scripts_option(config)}",),
        NPM,
        setup_variables={"npm_config_cache": "$DOWNLOADS/npm"},
    )


def _pnpm(project: ProjectDirectory, config: NpmConfig) -> Manager:
    lock_option = "--frozen-lockfile" if project.has("pnpm-lock.yaml") else "--no-frozen-lockfile --no-lockfile"
    # Hard links would let an install script change the store's own files.
    store_options = '--store-dir "$PNPM_STORE" --package-import-method clone-or-copy'
    return Manager(
        "pnpm",
        (f"pnpm install {lock_option} {store_options}{_scripts_option(config)}",),
        RequiredTool("pnpm", "Install it as https://pnpm.io/installation says."),
        variables={"pnpm_config_verify_deps_before_run": "false"},
        setup_variables={"PNPM_STORE": "$DOWNLOADS/pnpm", "XDG_CACHE_HOME": "$DOWNLOADS/node-cache"},
        linked=("node_modules/.pnpm",),
    )


def _yarn_classic(project: ProjectDirectory, config: NpmConfig) -> Manager:
    lock_option = "--frozen-lockfile" if project.has("yarn.lock") else "--no-lockfile"
    # Unlike the other managers, Yarn 1 refuses to install if any package asks for another version of Node.js.
    engines_option = "" if config.settings.get("engine-strict") == "true" else " --ignore-engines"
    return Manager(
        "yarn",
        (f"yarn install {lock_option} --production=false --non-interactive{engines_option}{_scripts_option(config)}",),
        RequiredTool("yarn", "Run `npm install --global yarn`."),
        variables={"YARN_DISABLE_SELF_UPDATE_CHECK": "true"},
        setup_variables={"YARN_CACHE_FOLDER": "$DOWNLOADS/yarn"},
    )


def _yarn_berry(project: ProjectDirectory, config: NpmConfig) -> Manager:
    # Plug'n'Play finds its cache by a relative path, so the cache must move with the checkout.
    variables = {"YARN_ENABLE_GLOBAL_CACHE": "false", "YARN_ENABLE_TELEMETRY": "false"}
    setup_variables = {"YARN_GLOBAL_FOLDER": "$DOWNLOADS/yarn-berry"}

    # Yarn 2 and later do not read npm's configuration.
    own_config = project.read(".yarnrc.yml") + read_user_file(project, "~/.yarnrc.yml")
    for npm_name, yarn_name, variable in (
        ("registry", "npmRegistryServer", "YARN_NPM_REGISTRY_SERVER"),
        ("cafile", "httpsCaFilePath", "YARN_HTTPS_CA_FILE_PATH"),
    ):
        if npm_name in config.settings and yarn_name not in own_config and variable not in project.env:
            setup_variables[variable] = config.settings[npm_name].rstrip("/")

    lock_option = "--immutable" if project.has("yarn.lock") else "--no-immutable"
    scripts_option = " --mode=skip-build" if config.ignores_scripts else ""
    return Manager(
        "yarn",
        (f"yarn install {lock_option}{scripts_option}",),
        RequiredTool("yarn", "Install it as https://yarnpkg.com/getting-started/install says."),
        variables={} if project.is_working_copy else variables,
        setup_variables=setup_variables,
        linked=(),
        is_berry=True,
    )


def _through_corepack(manager: Manager, config: NpmConfig, major: str) -> Manager:
    """Installs the manager with corepack. With no `major`, corepack takes the version that package.json pins."""
    home = f"$PACKAGES/corepack/{manager.program}{major}"
    download = f"corepack install --global {manager.program}@{major}" if major else "corepack install"
    # Scripts call the manager by name, so it must be on the path.
    shims = '"$COREPACK_HOME/bin"'
    enable = f"mkdir -p {shims} && corepack enable --install-directory {shims} {manager.program}"
    variables = {
        "COREPACK_HOME": home,
        "COREPACK_ENABLE_AUTO_PIN": "0",
        "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0",
        "COREPACK_DEFAULT_TO_LATEST": "0",
        "PATH": f"{home}/bin:$PATH",
    }
    setup_variables = dict(manager.setup_variables)
    if registry := config.settings.get("registry"):
        setup_variables["COREPACK_NPM_REGISTRY"] = registry.rstrip("/")
    if certificates := config.settings.get("cafile"):
        setup_variables["NODE_EXTRA_CA_CERTS"] = certificates
    return replace(
        manager,
        setup=(enable, download, *manager.setup),
        tool=COREPACK,
        variables=manager.variables | variables,
        setup_variables=setup_variables,
    )


def _scripts_option(config: NpmConfig) -> str:
    return " --ignore-scripts" if config.ignores_scripts else ""


def _program_by_files(project: ProjectDirectory) -> str:
    locks = {"pnpm": ("pnpm-lock.yaml", "pnpm-workspace.yaml"), "npm": NPM_LOCK_FILES, "yarn": ("yarn.lock",)}
    candidates = [program for program, names in locks.items() if any(map(project.has, names))]
    documented = [command.partition(" ")[0] for command in project.documented_commands]
    # With several lock files, prefer the manager that the project's documented commands use.
    return next((program for program in [*documented, *candidates] if program in candidates), "npm")


def _pnpm_major(project: ProjectDirectory) -> str:
    """The major version of pnpm that writes this lock file's format."""
    match = re.search(r"lockfileVersion: '?(\d+)", project.read("pnpm-lock.yaml"))
    return {"5": "7", "6": "8"}.get(match[1] if match else "", "10")


def _yarn_major(project: ProjectDirectory) -> str:
    match = re.search(r"(?m)^__metadata:\n  version: (\d+)", project.read("yarn.lock"))
    if match is None:
        return "1"
    return "4" if int(match[1]) > 6 else "3"


def _find(project: ProjectDirectory, program: str) -> Path | None:
    found = shutil.which(program, path=project.env.get("PATH"))
    return Path(found).resolve() if found else None
