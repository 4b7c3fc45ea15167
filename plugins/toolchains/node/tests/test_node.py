"""Node.js projects with no dependencies, so with node:test and no network."""

import json

import pytest
from verifying import counts, evidence, verify

from deile.testing.contracts import ToolchainContract

pytestmark = pytest.mark.slow

HEADER = 'const { test, describe, it } = require("node:test");\nconst assert = require("node:assert");\n'
PASSING = HEADER + 'test("passes", () => {});\n'


def manifest(test="node --test", scripts=None, **fields):
    scripts = ({"test": test} if test else {}) | (scripts or {})
    return json.dumps({"name": "sample", "version": "1.0.0", "scripts": scripts, **fields})


@pytest.fixture(autouse=True)
def _tools(needs):
    needs("node")
    needs("npm")


class TestNode(ToolchainContract):
    name = "node"
    project = {  # noqa: RUF012
        "package.json": manifest(),
        "index.js": "exports.larger = (a, b) => a;\n",
        "test/first.test.js": HEADER + 'test("first", () => assert.equal(require("..").larger(2, 1), 2));\n',
    }
    failing_test = {  # noqa: RUF012
        "test/second.test.js": HEADER + 'test("second", () => assert.equal(require("..").larger(1, 2), 2));\n'
    }
    fix = {"index.js": "exports.larger = (a, b) => Math.max(a, b);\n"}  # noqa: RUF012


def test_each_outcome_is_read_and_a_broken_file_is_one_error(workspace):
    suite = 'describe("group", () => { it("fails", () => assert.ok(false)); it.skip("waits", () => {}); });'
    workspace.commit(
        {
            "package.json": manifest("node --test --test-reporter=tap"),
            "test/good.test.js": PASSING + suite,
            "test/unloadable.test.js": HEADER + 'require("./missing");',
            "test/exits.test.js": HEADER + 'test("exits", () => process.exit(0)); test("never runs", () => {});',
        }
    )
    ran = verify(workspace)
    assert counts(ran) == {"passed": 1, "failed": 1, "skipped": 1, "error": 2}
    assert "test/good.test.js > group > fails" in ran.stdout


def test_a_change_that_exits_before_the_tests_is_not_proven(workspace):
    files = {"package.json": manifest(), "index.js": "", "test/a.test.js": 'require("..");\n' + PASSING}
    base = workspace.commit(files)
    workspace.commit({"index.js": "process.exit(0);\n"})
    assert verify(workspace, "--base", base).code == 1


def test_tests_see_the_scripts_node_options_and_the_users_harmless_settings_only(workspace):
    (workspace.home / ".npmrc").write_text("ignore-scripts=true\n//localhost/:_authToken=made-up-for-this-test\n")
    checks = """test("environment", () => {
        assert.equal(process.env.NODE_OPTIONS, "--no-warnings");
        assert.equal(process.env.npm_config_ignore_scripts, "true");
        assert.ok(!JSON.stringify(process.env).includes("made-up"));
    });"""
    package = manifest("NODE_OPTIONS=--no-warnings node --test", {"pretest": "exit 1", "prepare": "exit 1"})
    workspace.commit({"package.json": package, "test/a.test.js": HEADER + checks})
    ran = verify(workspace)
    assert (ran.code, counts(ran)) == (0, {"passed": 1})


def test_all_runners_run_after_a_failing_linter_and_the_change_still_fails(workspace):
    package = manifest("npm run lint && node --test a.test.js && node --test b.test.js", {"lint": "node style.js"})
    base = workspace.commit({"package.json": package, "style.js": "", "a.test.js": PASSING, "b.test.js": PASSING})
    workspace.commit({"style.js": "process.exit(1);\n"})
    ran = verify(workspace, "--base", base)
    assert (ran.code, counts(ran)) == (1, {"passed": 2})


def test_an_audit_in_the_test_script_is_left_out_and_a_linter_is_not(workspace):
    package = manifest(scripts={"pretest": "node style.js", "posttest": "npm audit --production"})
    base = workspace.commit({"package.json": package, "style.js": "", "a.test.js": PASSING})
    workspace.commit({"style.js": "process.exit(1);\n"})
    ran = verify(workspace, "--base", base)
    assert ran.code == 1 and "`node style.js && node --test`" in ran.stdout


@pytest.mark.parametrize("script", ["build", "prepare"])
@pytest.mark.soak
def test_output_that_tests_import_is_built_from_the_change(workspace, script):
    base = workspace.commit(
        {
            "package.json": manifest(scripts={script: "mkdir -p dist && cp src/index.js dist"}, main="dist/index.js"),
            "src/index.js": "exports.answer = 42;\n",
            "test/a.test.js": HEADER + 'test("answer", () => assert.equal(require("..").answer, 42));',
        }
    )
    workspace.commit({"src/index.js": "exports.answer = 0;\n"})
    ran = verify(workspace, "--base", base)
    assert (ran.code, counts(ran)) == (1, {"failed": 1})


def test_the_documented_command_beats_the_test_script_and_an_example_does_not(workspace):
    workspace.commit(
        {
            "package.json": manifest("exit 3 && needs-a-browser", {"test:node": "node --test a.test.js b.test.js"}),
            "AGENTS.md": "Run one file with `node --test a.test.js`, and all with `npm run test:node`.\n",
            "a.test.js": PASSING,
            "b.test.js": PASSING,
        }
    )
    assert counts(verify(workspace)) == {"passed": 2}


def test_tests_are_found_without_a_test_script(workspace):
    workspace.commit({"package.json": manifest('echo "Error: no test specified" && exit 1')})
    assert verify(workspace).result["suites"] == []
    workspace.commit({"test/a.test.js": PASSING})
    assert counts(verify(workspace)) == {"passed": 1}


@pytest.mark.soak
def test_every_member_of_a_workspace_runs_once_and_imports_the_change(workspace):
    uses_core = HEADER + 'test("uses core", () => assert.equal(require("core").answer, 42));'
    base = workspace.commit(
        {
            "package.json": manifest("", workspaces=["packages/*"]),
            "packages/app/package.json": manifest(name="app", dependencies={"core": "1.0.0"}),
            "packages/app/a.test.js": uses_core,
            "packages/core/package.json": manifest(name="core"),
            "packages/core/index.js": "exports.answer = 42;\n",
            "packages/core/a.test.js": PASSING,
        }
    )
    workspace.commit({"packages/core/index.js": "exports.answer = 0;\n"})
    ran = verify(workspace, "--base", base)
    assert (ran.code, counts(ran)) == (1, {"passed": 1, "failed": 1})
    assert "packages/app/a.test.js > uses core" in ran.stdout


def test_a_users_own_command_gets_a_report(workspace):
    workspace.configure({"pipeline.verify": ["node checks.js"]})
    workspace.commit({"checks.js": PASSING})
    assert counts(verify(workspace)) == {"passed": 1}


def test_a_new_dependency_is_named_and_not_installed(workspace):
    base = workspace.commit({"package.json": manifest(), "a.test.js": PASSING})
    workspace.commit({"package.json": manifest(dependencies={"added": "^1.2.0"})})
    ran = verify(workspace, "--base", base)
    assert ran.code == 1 and "added@^1.2.0" in ran.stdout


@pytest.mark.parametrize(
    ("path", "lock"),
    [
        ("package-lock.json", '{"packages": {"node_modules/added": {"version": "1.2.0"}}}'),
        ("pnpm-lock.yaml", "lockfileVersion: '9.0'\npackages:\n  added@1.2.0:\n    resolution: {}\n"),
        ("yarn.lock", 'added@^1:\n  version "1.2.0"\n'),
    ],
    ids=["npm", "pnpm", "yarn"],
)
def test_a_dependency_that_only_a_lock_file_adds_is_named(workspace, path, lock):
    base = workspace.commit({"package.json": manifest(), "a.test.js": PASSING})
    workspace.commit({path: ("\ufeff" + lock.replace("\n", " \r\n")).encode()})
    ran = verify(workspace, "--base", base)
    assert ran.code == 1 and "added@1.2.0" in ran.stdout


@pytest.mark.parametrize(
    ("package", "message"),
    [
        ('{"name": "sample",}', "package.json is not valid JSON"),
        ('{"scripts": ["test"]}', "`scripts` must be an object"),
        (manifest(engines={"node": "^990.1 || >=999"}), "`node` 990.1 or later"),
    ],
    ids=["syntax", "shape", "version"],
)
def test_what_is_wrong_with_the_base_is_named(workspace, package, message):
    workspace.commit({"package.json": package})
    ran = workspace.deile("verify")
    assert ran.code != 0 and message in ran.stdout + ran.stderr


STARTS_A_FILE = "on: push\njobs:\n  ci:\n    steps:\n      - run: node build.js\n      - run: node ./test/run.js\n"


def test_with_no_runner_the_files_that_ci_starts_are_the_tests(workspace):
    files = {"package.json": manifest(None), ".github/workflows/ci.yml": STARTS_A_FILE, "build.js": "throw 1;\n"}
    base = workspace.commit(files | {"index.js": "", "test/run.js": 'require("..");\n'})
    assert [suite["command"] for suite in verify(workspace).result["suites"]] == ["node ./test/run.js"]

    workspace.commit({"index.js": "throw 1;\n"})
    assert verify(workspace, "--base", base).code == 1


@pytest.mark.parametrize(("required", "stops"), [("not-installed", True), ("../not-written-yet", False)])
def test_only_a_missing_package_makes_a_base_with_no_report_unusable(workspace, required, stops):
    files = {"package.json": manifest(None), ".github/workflows/ci.yml": STARTS_A_FILE}
    workspace.commit(files | {"test/run.js": f'require("{required}");\n'})
    cause = f"exits 1.\nError: Cannot find module '{required}'\nFix that on the base"
    assert (cause in evidence(verify(workspace))) == stops
