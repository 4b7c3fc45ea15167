"""Finds the project's build scripts. Each checkout must run them, or its tests would use the base's build output."""

import posixpath
import re
from collections.abc import Iterator

from deile_plugin_node.commands import is_test_run
from deile_plugin_node.layout import TEST_FILE, Layout, in_directory
from deile_plugin_node.packages import Package

NOT_A_BUILD = re.compile(
    r"\b(husky|simple-git-hooks|lefthook|pre-commit|hooksPath|patch-package|is-ci|only-allow|playwright|echo)\b"
)
BUILD_WORD = re.compile(r"build|compile|generate|\b(tsc|tsup|tshy|rollup|babel|prepare)\b")


def build_commands(layout: Layout, test_command: str) -> tuple[str, ...]:
    program = layout.manager.program
    commands = []
    for package in [*layout.members, layout.root]:
        for name in install_scripts_that_build(layout, package):
            no_hooks = "HUSKY=0 " if "husky" in package.scripts[name] else ""
            commands.append(in_directory(package.directory, f"{no_hooks}{program} run {name}"))

    already_run = [test_command, *(f"npm run {name}" for name in install_scripts_that_build(layout, layout.root))]
    scripts = layout.scripts(layout.root)
    steps_run = {step.text for command in already_run for step in scripts.expand(command)}
    documented = _documented_builds(layout)
    with_output = [package for package in layout.packages if _output_directories(layout, package)]
    with_used_output = [package for package in with_output if _output_is_used(layout, package, test_command)]

    # CI may build only to check that the build works. Skip the build if package.json names output that no test uses.
    if with_output and not with_used_output:
        return tuple(commands)
    names = documented or (["build"] if with_used_output and "build" in layout.root.scripts else [])
    for name in names:
        if not all(step.text in steps_run for step in scripts.expand(f"npm run {name}")):
            commands.append(f"{program} run {name}")
    if not names:
        members = [member for member in with_used_output if "build" in member.scripts]
        commands += [in_directory(member.directory, f"{program} run build") for member in members]
    return tuple(commands)


def install_scripts_that_build(layout: Layout, package: Package) -> list[str]:
    """The package's install scripts, such as `prepare`, that build something. Set-up runs them only on the base."""
    if layout.config.ignores_scripts:
        return []
    names: list[str] = []
    for name in ("install", "postinstall", "prepublish", "prepare"):
        if name not in package.scripts or (name == "prepublish" and layout.manager.program == "pnpm"):
            continue
        steps = layout.scripts(package).expand(f"npm run {name}")
        build_steps = [step for step in steps if not NOT_A_BUILD.search(step.text) and not step.is_check]
        # Apart from `prepare`, these scripts often download something, and a checkout has no network.
        if any(name == "prepare" or BUILD_WORD.search(f"{step.script} {step.text}") for step in build_steps):
            names.append(name)
    return names


def _documented_builds(layout: Layout) -> list[str]:
    """The build script that AGENTS.md or CI runs before the tests."""
    scripts = layout.scripts(layout.root)
    names: list[str] = []
    for command in layout.project.documented_commands:
        if is_test_run(layout, command):
            if names:
                return names[:1]
        else:
            names += [name for name in scripts.called_by(command) if name in ("build", "compile")]
    return []


def _output_directories(layout: Layout, package: Package) -> set[str]:
    """The top-level directories, such as `dist`, of the entry points that are built rather than committed."""
    ignored = (layout.project.read(".gitignore") + "\n" + layout.project.read(package.path(".gitignore"))).split()
    ignored_names = {line.strip("/*") for line in ignored}
    directories = set()
    for field in ("main", "module", "exports", "bin"):
        for entry in _strings(package.manifest.get(field)):
            top, slash, _ = posixpath.normpath(entry).partition("/")
            is_committed = any(path.startswith(package.path(top)) for path in layout.project.files)
            # A missing file at the top is most often the index.js that `npm init` names.
            if "*" not in top and (top in ignored_names or (slash and not is_committed)):
                directories.add(top)
    return directories


def _output_is_used(layout: Layout, package: Package, test_command: str) -> bool:
    """Whether another package or a test appears to import this package's build output."""
    if package.name and any(other.depends_on(package.name) for other in layout.packages):
        return True
    directories = "|".join(map(re.escape, _output_directories(layout, package)))
    by_directory = rf"""["'/ ]({directories})[/"']"""
    by_package = rf"""(from|import|require)[\s(]*["'](\.[./]*|{re.escape(package.name)}(/.*)?)["']"""
    use = re.compile(f"{by_directory}|{by_package}")

    steps = layout.scripts(package).expand("npm test" if package.directory else test_command)
    if any(use.search(step.text + "/") for step in steps if step.runner):
        return True
    # Tests may reach the output through a committed entry point, such as bin/cli.js.
    entries = [*_strings(package.manifest.get("bin")), *_strings(package.manifest.get("main"))]
    possible_importers = [package.path(posixpath.normpath(entry)) for entry in entries]
    own_files = [path for path in layout.project.files if path.startswith(package.path(""))]
    possible_importers += [path for path in own_files if TEST_FILE.search(path)]
    possible_importers += [path for path in own_files if posixpath.basename(path).startswith(".mocharc")]
    return any(use.search(layout.project.read(path)) for path in possible_importers)


def _strings(value: object) -> Iterator[str]:
    """All strings in a JSON value, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for inner in value.values():
            yield from _strings(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _strings(inner)
