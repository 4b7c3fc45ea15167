"""How a Mix project or umbrella is set up and tested."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from deile.api import ProjectDirectory, Reporting, RequiredTool, TestResult, TestSuite, Toolchain
from deile_plugin_elixir import doctests, manifest
from deile_plugin_elixir.report import read_results

# `mix test` in a shell command, except after `-S`, as in `iex -S mix test`.
MIX_TEST = re.compile(r"(?<![\w./-])(?<!-S )mix\s+test(?![^\s;&|)])")
TAG_OPTION = re.compile(r"\s(--include|--exclude)[= ]([\w:]+)(?!\S)")
REPORT = "exunit.tsv"
# Hex opens its cache for writing whenever it starts.
VARIABLES = {"HEX_HOME": "$DIRECTORY/_build/.hex", "MIX_HOME": "$PACKAGES/mix"}
# Hex and Rebar may be installed in the user's Mix home. Hex's settings can hold a key, so they are only linked.
COPY_USER_TOOLS = (
    'mkdir -p "$MIX_HOME" "$HEX_HOME" && ln -sfn "$USER_HEX_HOME/hex.config" "$HEX_HOME/hex.config" && '
    "for name in archives elixir rebar3; do "
    '[ ! -e "$USER_MIX_HOME/$name" ] || cp -Ru "$USER_MIX_HOME/$name" "$MIX_HOME"; done'
)
# Mix would update an outdated mix.lock during set-up, but other checkouts would keep the old one, so set-up fails
# instead. Only versions are compared, since Hex also rewrites entries that are in an older format.
CHECK_LOCK = (
    "versions() { grep -oE '[{]:(hex|git),[^,]*,[^,]*' | tr -d '\"' | sort; }; "
    "cmp -s <(git show HEAD:./mix.lock | versions) <(versions < mix.lock) || "
    "{ echo 'Error: mix.lock is out of date. Run `mix deps.get`, and commit it.'; exit 1; }"
)


class Elixir(Toolchain):
    config_files = ("mix.exs", "test_helper.exs", "config/test.exs")

    def detect(self, project: ProjectDirectory) -> TestSuite | None:
        if not project.has("mix.exs"):
            return None
        manifests = manifest.read_manifests(project)
        dependencies = manifest.dependencies(project, manifests)
        test = shlex.join(["mix", "test", *_documented_options(project)])
        hex_home = project.env.get("HEX_HOME", "~/.hex")
        how_to_get = "Install Elixir from https://elixir-lang.org/install.html."
        generated = ["/_build/", "/deps/", "/cover/", "erl_crash.dump"]
        if not project.has("mix.lock"):
            generated.append("/mix.lock")
        return TestSuite(
            test,
            test_one=f"{test} FILE:LINE",
            setup=("mix deps.get",) if project.is_working_copy else _setup_commands(project, manifests),
            inputs=(*manifests, *(file for file in project.files if file == "mix.lock" or file.startswith("config/"))),
            tools=(RequiredTool("elixir", how_to_get, ("--short-version",), manifest.minimum_elixir(manifests)),),
            dependencies=dependencies,
            variables={} if project.is_working_copy else VARIABLES,
            setup_variables={
                "MIX_ENV": "test",
                "HEX_HOME": "$DOWNLOADS/hex",
                "REBAR_CACHE_DIR": "$DOWNLOADS/rebar3",
                "USER_HEX_HOME": re.sub("^~", "$HOME", hex_home),
                "USER_MIX_HOME": project.env.get("MIX_HOME", "$HOME/.mix"),
            },
            user_files=(f"{hex_home}/hex.config", "~/.netrc", "~/.git-credentials"),
            user_variables=("HEX_*",),
            # Mix checks a dependency's commit in its .git, which a copy would not have.
            linked=tuple(f"deps/{name}" for name in manifest.git_dependencies(project, manifests)),
            generated=tuple(generated),
            covers=tuple(posixpath.dirname(file) for file in manifests if "/" in file),
        )

    def reporting(self, project: ProjectDirectory, command: str, reports: Path) -> Reporting | None:
        if not MIX_TEST.search(command):
            return None
        formatter = shlex.quote(str(Path(__file__).with_name("formatter.exs")))
        reported = f"elixir -r {formatter} -S mix test --formatter DeileFormatter --formatter ExUnit.CLIFormatter"
        has_tests = any(file.endswith("_test.exs") and not file.startswith("deps/") for file in project.files)
        variables = {"EXUNIT_REPORT": str(reports / REPORT)}
        return Reporting(MIX_TEST.sub(lambda _: reported, command), variables=variables, required=has_tests)

    def results(self, project: ProjectDirectory, reports: Path, log: str) -> Sequence[TestResult] | None:
        return read_results(project, reports / REPORT, log)

    def select(self, project: ProjectDirectory, suite: TestSuite, paths: Sequence[str], name: str = "") -> str | None:
        tests = [file for file in project.files if file.endswith("_test.exs") and not file.startswith("deps/")]
        selected = []
        for path in map(posixpath.normpath, paths):
            inside = [file for file in tests if path in (".", file) or file.startswith(f"{path}/")]
            if not inside:
                return None
            selected += inside
        if name:
            # A reported name starts with the module's name, which `--only` does not take.
            name = re.sub(r"^[A-Z][\w.]* (?=(test|doctest|property) )", "", name)
            if name.startswith("doctest "):
                return None  # A doctest's number depends on the others of its function, so it cannot run alone.
            if not name.startswith(("test ", "property ")):
                name = f"test {name}"
            selected += ["--only", f"test:{name}"]
        return f"{suite.test} {shlex.join(selected)}".strip()

    def with_tests(self, path: str, code_from: str, tests_from: str) -> str | None:
        return doctests.combine(code_from, tests_from) if path.endswith(".ex") else None


def _documented_options(project: ProjectDirectory) -> list[str]:
    """The tags that the first documented command for all tests includes or excludes."""
    for command in project.documented_commands:
        if re.search(r"\bmix (test|coveralls[\w.]*)(?!\S)", command) and not re.search(r"--only|\.exs", command):
            return [word for option in TAG_OPTION.findall(command) for word in option]
    return []


def _setup_commands(project: ProjectDirectory, manifests: dict[str, str]) -> tuple[str, ...]:
    commands = [COPY_USER_TOOLS]
    if manifest.needs_hex(manifests) or "{:hex," in project.read("mix.lock"):
        commands.append("mix local.hex --force --if-missing")
    commands.append("mix deps.get --only test")
    if "mix.lock" in project.files:
        commands.append(CHECK_LOCK)
    commands.append(
        "if compgen -G 'deps/*/rebar.config' > /dev/null; then mix local.rebar --force --if-missing || true; fi"
    )
    # This compiles an umbrella's own applications too, whose errors the test run will report.
    commands.append("mix deps.compile || true")
    return tuple(commands)
