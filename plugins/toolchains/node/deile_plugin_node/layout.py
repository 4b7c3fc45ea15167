"""Reads a project's packages, npm settings and package manager, from which its test command is chosen."""

import re
import shlex
from dataclasses import dataclass

from deile.api import ProjectDirectory, UsageError
from deile_plugin_node.managers import Manager, choose_manager, npm
from deile_plugin_node.npmrc import NpmConfig, read_npm_config
from deile_plugin_node.packages import Package, read_package, workspace_members
from deile_plugin_node.scripts import MANAGERS, Scripts, split_steps

SOURCE_FILE = re.compile(r"\.[cm]?[jt]sx?$")
# A JavaScript or TypeScript file in a test directory, or one named like `a.test.js` or `a.spec.ts`.
TEST_FILE = re.compile(r"(^|/)(tests?|specs?|__tests__)/.*\.[cm]?[jt]sx?$|(^|[/._-])(test|spec)\.[cm]?[jt]sx?$")


@dataclass(frozen=True)
class Layout:
    project: ProjectDirectory
    root: Package
    members: list[Package]
    """The other packages of the workspace."""
    config: NpmConfig
    manager: Manager
    needs_install: bool

    @property
    def packages(self) -> list[Package]:
        return [self.root, *self.members]

    def scripts(self, package: Package) -> Scripts:
        runs_pre_and_post = not self.manager.is_berry and not self.config.ignores_scripts
        return Scripts(package.scripts, runs_pre_and_post)

    def with_installed_programs(self, command: str) -> str:
        """Wraps the command so that it finds the programs in node_modules/.bin, as a package.json script does."""
        steps = split_steps(command)
        if len(steps) == 1 and steps[0].is_simple:
            words = steps[0].words
            start = next((index for index, word in enumerate(words) if not re.match(r"\w+=", word)), 0)
            if words[start] in (*MANAGERS, "npx") or (words[start] == "node" and not self.manager.is_berry):
                return command
            launcher = {"npm": "npx --no-install", "pnpm": "pnpm exec", "yarn": "yarn"}[self.manager.program]
            if "/" not in words[start] and words[start] != "env":
                return " ".join([*words[:start], launcher, *words[start:]])
        if self.manager.is_berry:
            return f"yarn exec {shlex.quote(command)}"
        if self.manager.program == "pnpm":
            return f"pnpm --shell-mode exec {shlex.quote(command)}"
        return f"npm exec --call {shlex.quote(command)}"


def read_layout(project: ProjectDirectory) -> Layout:
    root = read_package(project)
    members = workspace_members(project, root)
    config = read_npm_config(project)
    manager = choose_manager(project, root, config)
    calls_manager = manager.program != "npm" and any(manager.program in text for text in root.scripts.values())
    needs_install = bool(root.declared or members or calls_manager)
    if not needs_install:
        manager = npm(project, config)
    return Layout(project, root, members, config, manager, needs_install)


def layout_if_readable(project: ProjectDirectory) -> Layout | None:
    """The project's layout, or None if package.json is missing or broken.

    The tests then fail with the package manager's own message.
    """
    try:
        return read_layout(project) if project.has("package.json") else None
    except UsageError:
        return None


def in_directory(directory: str, command: str) -> str:
    return f"(cd {shlex.quote(directory)} && {command})" if directory else command


def run_all(commands: list[str]) -> str:
    """One command that runs each of these, and fails at the end if any failed."""
    if len(commands) == 1:
        return commands[0]
    return "(failed=0; " + "".join(f"{command} || failed=1; " for command in commands) + "exit $failed)"
