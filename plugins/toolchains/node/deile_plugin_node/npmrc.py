"""The user's npm configuration. Set-up reads the file itself; tests and workers get only its harmless settings."""

import re
from dataclasses import dataclass
from pathlib import Path

from deile.api import ProjectDirectory

# An allowlist, because any other setting might hold a credential.
HARMLESS_SETTINGS = (
    "audit",
    "before",
    "cafile",
    "engine-strict",
    "fund",
    "ignore-scripts",
    "legacy-peer-deps",
    "node-options",
    "offline",
    "prefer-offline",
    "registry",
    "save-exact",
    "script-shell",
    "strict-ssl",
)
OTHER_USER_FILES = ("~/.yarnrc", "~/.yarnrc.yml", "~/.config/pnpm/rc", "~/.config/pnpm/auth.ini")
SECRET_VARIABLES = (
    "NPM_TOKEN",
    "NODE_AUTH_TOKEN",
    "NPM_CONFIG_*",
    "npm_config_*",
    "YARN_NPM_AUTH_*",
    "COREPACK_NPM_*",
    "COREPACK_INTEGRITY_KEYS",
)


@dataclass(frozen=True)
class NpmConfig:
    settings: dict[str, str]
    """The harmless settings, in npm's order of precedence: variables, the project's file, the user's file."""
    user_files: tuple[str, ...]
    user_variables: tuple[str, ...]
    variables: dict[str, str]
    """The same settings as environment variables, for tests and workers, which cannot read the user's file."""

    @property
    def ignores_scripts(self) -> bool:
        return self.settings.get("ignore-scripts") == "true"


def read_npm_config(project: ProjectDirectory) -> NpmConfig:
    from_variables = {
        name.lower().removeprefix("npm_config_").replace("_", "-"): value
        for name, value in project.env.items()
        if name.lower().startswith("npm_config_")
    }
    user_file = from_variables.get("userconfig") or "~/.npmrc"
    user_text = read_user_file(project, user_file)
    from_project = _parse(project.read(".npmrc"))
    merged = _parse(user_text) | from_project | from_variables
    settings = {name: value for name, value in merged.items() if _is_harmless(name, value)}
    variables = {
        "npm_config_" + name.replace("-", "_"): value
        for name, value in settings.items()
        if name in from_variables or name not in from_project
    }
    # Only the user's own file may name further secrets for set-up: a project's file could ask for any of them.
    named_variables = re.findall(r"\$\{(\w+)", user_text)
    return NpmConfig(settings, (user_file, *OTHER_USER_FILES), (*SECRET_VARIABLES, *named_variables), variables)


def read_user_file(project: ProjectDirectory, path: str) -> str:
    home = Path(project.env.get("HOME") or Path.home())
    try:
        return (home / path.removeprefix("~/")).read_text("utf-8-sig", errors="replace")
    except OSError:
        return ""


def _parse(text: str) -> dict[str, str]:
    settings = {}
    for line in text.splitlines():
        name, equals, value = re.sub(r"(^|\s)[#;].*", "", line).partition("=")
        settings[name.strip()] = value.strip().strip("\"'") if equals else "true"
    return settings


def _is_harmless(name: str, value: str) -> bool:
    may_hold_secret = "$" in value or re.search(r"://[^/]*@", value)
    return name in HARMLESS_SETTINGS and not may_hold_secret
