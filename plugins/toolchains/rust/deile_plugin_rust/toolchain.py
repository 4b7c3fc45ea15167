"""How a Cargo package or workspace is set up and tested."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from deile.api import ProjectDirectory, Reporting, RequiredTool, TestResult, TestSuite, Toolchain
from deile_plugin_rust import manifest
from deile_plugin_rust.commands import all_tests, some_tests
from deile_plugin_rust.inline_tests import combine
from deile_plugin_rust.report import read_results

# `cargo test` or `cargo +TOOLCHAIN test` (group 1), and its arguments up to the next shell operator (group 2).
CARGO_TEST = re.compile(r"(?<![\w.-])(cargo\s+(?:\+\S+\s+)?test)(?!\S)([^;&|\n]*)")
SETTINGS_FILES = ("Cargo.lock", "rust-toolchain", "rust-toolchain.toml", ".cargo/config", ".cargo/config.toml")
# Incremental compilation is off: its files are large, and of no use in another checkout.
VARIABLES = {"CARGO_HOME": "$PACKAGES/cargo", "CARGO_TARGET_DIR": "$DIRECTORY/target", "CARGO_INCREMENTAL": "0"}
# Links, so that the credentials stay in the one place where tests cannot read them.
LINK_USER_FILES = (
    'mkdir -p "$CARGO_HOME" && for name in config config.toml credentials credentials.toml; '
    'do ln -sfn "$USER_CARGO_HOME/$name" "$CARGO_HOME/$name"; done'
)
# Cargo's own message advises leaving out --locked, which the user cannot do.
FETCH_LOCKED = (
    "cargo fetch --locked 2>&1 | sed -E "
    "'s/^error: .*lock file.*--locked.*/error: Cargo.lock is out of date. Run `cargo fetch`, and commit it./'"
)


class Rust(Toolchain):
    config_files = (".cargo/config", ".cargo/config.toml", "nextest.toml", "rust-toolchain", "rust-toolchain.toml")

    def detect(self, project: ProjectDirectory) -> TestSuite | None:
        if not project.has("Cargo.toml"):
            return None
        members = manifest.read_members(project)
        test = shlex.join(all_tests(project, members))
        is_locked = "Cargo.lock" in project.files
        user_home = project.env.get("CARGO_HOME", "~/.cargo")
        manifests = [manifest.in_directory(directory, "Cargo.toml") for directory in sorted(members)]
        setup = (LINK_USER_FILES, FETCH_LOCKED if is_locked else "cargo fetch", f"{test} --no-run || true")
        return TestSuite(
            test,
            test_one=f"{test} NAME",
            setup=("cargo fetch",) if project.is_working_copy else setup,
            inputs=(*manifests, *(file for file in SETTINGS_FILES if file in project.files)),
            tools=_required_tools(project, manifest.minimum_rust(members)),
            dependencies=manifest.dependencies(project, members),
            variables={} if project.is_working_copy else VARIABLES,
            setup_variables={"USER_CARGO_HOME": re.sub(r"^~", "$HOME", user_home)},
            user_files=(f"{user_home}/credentials.toml", f"{user_home}/credentials", "~/.git-credentials"),
            user_variables=("CARGO_REGISTRY_TOKEN", "CARGO_REGISTRIES_*"),
            generated=("/target/",) if is_locked else ("/target/", "/Cargo.lock"),
            covers=tuple(sorted(members.keys() - {"."})),
        )

    def reporting(self, project: ProjectDirectory, command: str, reports: Path) -> Reporting | None:
        runs_cargo = bool(CARGO_TEST.search(command))
        if not runs_cargo and not project.has("Cargo.toml"):
            return None
        variables = {"CARGO_TERM_QUIET": "false", "CARGO_TERM_VERBOSE": "false"}
        return Reporting(CARGO_TEST.sub(_list_every_test, command), variables=variables, required=runs_cargo)

    def results(self, project: ProjectDirectory, reports: Path, log: str) -> Sequence[TestResult] | None:
        return read_results(project, log)

    def select(self, project: ProjectDirectory, suite: TestSuite, paths: Sequence[str], name: str = "") -> str | None:
        return some_tests(project, paths, name)

    def with_tests(self, path: str, code_from: str, tests_from: str) -> str | None:
        if not path.endswith(".rs") or "tests" in path.split("/"):
            return None
        if re.search(r"(^|[/_])tests\.rs$", path):
            return tests_from  # The body of a `#[cfg(test)] mod tests;`, helpers included.
        return combine(code_from, tests_from)


def _list_every_test(call: re.Match[str]) -> str:
    """Removes `--quiet`, whose output has no test names, and `--verbose`, whose output has no file names."""
    arguments = re.sub(r"\s(-q|--quiet|-v+|--verbose|--no-fail-fast)(?!\S)", "", call[2])
    return f"{call[1]} --no-fail-fast{arguments}"


def _required_tools(project: ProjectDirectory, minimum_version: str) -> tuple[RequiredTool, ...]:
    channel = manifest.pinned_channel(project)
    if channel and project.probe("rustup", "--version") is not None:
        how_to_get = f"The project needs Rust {channel}. Run `rustup toolchain install {channel}`."
        return (RequiredTool("rustup", how_to_get, ("run", channel, "cargo", "--version")),)
    return (RequiredTool("cargo", "Install or update it with https://rustup.rs.", minimum_version=minimum_version),)
