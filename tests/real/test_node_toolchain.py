"""The Node.js toolchain with real runners and package managers, from the npm registry."""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

soak = pytest.mark.soak
BUGGY, FIXED = "exports.larger = (a, b) => a;\n", "exports.larger = (a, b) => Math.max(a, b);\n"
HEADER = 'const assert = require("assert");\nconst { larger } = require("../index.js");\n'
NODE_TEST = 'const { describe, it } = require("node:test");\n'
FIRST = """describe("larger", () => {
  it("takes the first", () => assert.equal(larger(2, 1), 2));
  it("sees no reporter", () =>
    assert.ok(!/(?<![.]pnp)[.]cjs/.test([process.env.NODE_OPTIONS, ...process.argv].join())));
  it.skip("waits", () => {});
});
"""
SECOND = 'describe("larger", () => { it("takes the second", () => assert.equal(larger(1, 2), 2)); });\n'
SMALL = {"ms": "2.1.3"}


@pytest.fixture
def user(online, needs):
    needs("npm")
    wanted = ("NODE_EXTRA_CA_CERTS", "COREPACK_", "NPM_CONFIG_REGISTRY")
    online.env |= {name: value for name, value in os.environ.items() if name.upper().startswith(wanted)}
    return online


def manifest(test, dependencies, **fields):
    scripts = {"test": test, **fields.pop("scripts", {})}
    package = {"name": "sample", "version": "1.0.0", "scripts": scripts, "devDependencies": dependencies}
    return json.dumps(package | fields, indent=2) + "\n"


def verify(user, code, *options):
    ran = user.deile("verify", "--json", *options)
    assert ran.code == code, ran.stdout + ran.stderr
    return ran


def counts(ran):
    return {outcome: count for outcome, count in ran.result["tests"].items() if count}


def lock_file(user, files, manager):
    """Has the manager lock these files, outside the project."""
    name, command = {
        "npm": ("package-lock.json", "npm install --package-lock-only --no-audit"),
        "pnpm@10": ("pnpm-lock.yaml", "corepack pnpm@10 install --lockfile-only"),
        "yarn@1": ("yarn.lock", "corepack yarn@1 install"),
        "yarn@4": ("yarn.lock", "corepack yarn@4 install --mode=update-lockfile"),
    }[manager]
    directory = user.home / "locking"
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text)
    env = user.env | {"COREPACK_ENABLE_AUTO_PIN": "0"}
    done = subprocess.run(command.split(), cwd=directory, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    lock = (directory / name).read_text()
    shutil.rmtree(directory)
    return {name: lock}


def use_same_registry_for_yarn(user):
    registry = subprocess.run(["npm", "config", "get", "registry"], env=user.env, capture_output=True, text=True)
    address = registry.stdout.strip().rstrip("/")
    user.env |= {"YARN_REGISTRY": address, "YARN_NPM_REGISTRY_SERVER": address}


RUNNERS = [
    pytest.param("nyc mocha --bail", {"mocha": "10", "nyc": "15"}, id="nyc-mocha", marks=soak),
    pytest.param("mocha --bail --reporter dot 'test/*.js'", {"mocha": "10"}, id="mocha"),
    pytest.param("mocha --no-warnings", {"mocha": "6"}, id="old-mocha", marks=soak),
    pytest.param("NODE_OPTIONS=--no-warnings jest --bail -i && node -v", {"jest": "29"}, id="jest", marks=soak),
    pytest.param("vitest --globals --bail 1", {"vitest": "3", "vite": "6"}, id="vitest", marks=soak),
]


@pytest.mark.parametrize(("script", "dependencies"), RUNNERS)
def test_a_runner_reports_every_test(user, script, dependencies):
    files = {"package.json": manifest(script, dependencies), "index.js": BUGGY, "test/m.test.js": HEADER + FIRST}
    base = user.commit(files)

    user.commit({"test/b.test.js": HEADER + SECOND, "index.js": FIXED})
    assert counts(verify(user, 0, "--base", base, "--bug")) == {"passed": 3, "skipped": 1}

    user.commit({"index.js": "exports.larger = (a, b) => a || b;\n"})
    spoilt = verify(user, 1, "--base", base, "--bug")
    assert counts(spoilt) == {"passed": 2, "skipped": 1, "failed": 1}
    assert "Setting up" not in spoilt.stdout

    unloadable = 'describe("broken", () => { it("is lost", () => {}); require("./missing"); });\n'
    user.commit({"index.js": BUGGY, "test/a.test.js": unloadable})
    ran = verify(user, 0)
    assert counts(ran) == {"passed": 2, "skipped": 1, "failed": 1, "error": 1}
    assert "test/b.test.js > larger > takes the second" in ran.stdout


@soak
@pytest.mark.parametrize(("script", "dependencies"), RUNNERS)
def test_a_run_that_exits_early_proves_nothing(user, script, dependencies):
    files = {"package.json": manifest(script, dependencies), "index.js": BUGGY, "test/m.test.js": HEADER + FIRST}
    base = user.commit(files)
    user.commit({"index.js": "exports.larger = () => process.exit(0);\n"})
    verify(user, 1, "--base", base)


@soak
@pytest.mark.parametrize("manager", ["npm", "pnpm@10", "yarn@1", "yarn@4"])
def test_a_workspace_imports_the_change(user, manager):
    use_same_registry_for_yarn(user)
    program = manager.partition("@")[0]
    own = {"core": "workspace:*" if manager in ("pnpm@10", "yarn@4") else "1.0.0"}
    files = {
        "package.json": manifest("", {}, private=True, workspaces=["packages/*"]),
        "packages/core/package.json": manifest("", {}, name="core"),
        "packages/core/index.js": BUGGY,
        "packages/app/package.json": manifest(
            f"{program} run unit", own | {"mocha": "10"}, name="app", scripts={"unit": "mocha"}
        ),
        "packages/app/test/a.js": HEADER.replace("../index.js", "core") + FIRST,
    }
    if program == "pnpm":
        files["pnpm-workspace.yaml"] = "packages:\n  - 'packages/*'  # All of them.\n"
    base = user.commit(files | lock_file(user, files, manager))
    second = HEADER.replace("../index.js", "core") + SECOND
    user.commit({"packages/core/index.js": FIXED, "packages/app/test/b.js": second})
    assert counts(verify(user, 0, "--base", base, "--bug")) == {"passed": 3, "skipped": 1}


@pytest.mark.parametrize(
    ("manager", "message"),
    [
        ("npm", "are in sync"),
        pytest.param("pnpm@10", "ERR_PNPM_OUTDATED_LOCKFILE", marks=soak),
        pytest.param("yarn@1", "lockfile needs to be updated", marks=soak),
        pytest.param("yarn@4", "lockfile would have been modified", marks=soak),
    ],
)
def test_a_stale_lock_file_stops_with_the_managers_message(user, manager, message):
    use_same_registry_for_yarn(user)
    lock = lock_file(user, {"package.json": manifest("node --test", SMALL)}, manager)
    user.commit({"package.json": manifest("node --test", {"ms": "2.0.0"}), **lock})
    ran = user.deile("verify")
    assert ran.code != 0 and message in ran.stdout + ran.stderr


@pytest.mark.parametrize("pinned", ["npm@10.9.0", "yarn@1.22.22", pytest.param("pnpm@9.15.0", marks=soak)])
def test_the_users_ignore_scripts_holds(user, pinned):
    use_same_registry_for_yarn(user)
    (user.home / ".npmrc").write_text("ignore-scripts=true\n")
    package = manifest("node --test", SMALL, scripts={"postinstall": "exit 1"}, packageManager=pinned)
    user.commit({"package.json": package, "a.test.js": NODE_TEST + 'it("imports", () => { require("ms"); });'})
    assert counts(verify(user, 0)) == {"passed": 1}


@pytest.mark.parametrize("pinned", ["pnpm@9.15.0", "npm@10.9.0"])
@soak
def test_a_second_environment_installs_from_the_cache(user, pinned):
    files = {"a.test.js": NODE_TEST + 'it("imports", () => { require("ms"); });'}
    user.commit(files | {"package.json": manifest("node --test", SMALL, packageManager=pinned)})
    verify(user, 0)
    user.commit({".npmrc": "offline=true\n"})
    ran = verify(user, 0)
    assert "Setting up" in ran.stdout and counts(ran) == {"passed": 1}


def test_set_up_asks_the_users_registry_with_the_users_token(user):
    requests = []

    class EmptyRegistry(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["Authorization"]))
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), EmptyRegistry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"//127.0.0.1:{server.server_port}/"
        user.env = {name: value for name, value in user.env.items() if name.upper() != "NPM_CONFIG_REGISTRY"}
        (user.home / ".npmrc").write_text(f"registry=http:{address}\n{address}:_authToken=made-up-for-this-test\n")
        user.commit({"package.json": manifest("node --test", SMALL)})
        ran = user.deile("verify")
        server.shutdown()
    assert ran.code != 0 and "404" in ran.stdout + ran.stderr
    assert ("/ms", "Bearer made-up-for-this-test") in requests


@soak
def test_each_of_taps_files_is_a_test(user):
    def tap_test(first, second):
        return f'{HEADER}require("tap").test("larger", async (t) => t.equal(larger({first}, {second}), 2));\n'

    (user.home / ".npmrc").write_text("ignore-scripts=true\n")
    files = {"package.json": manifest("tap test/*.js", {"tap": "12.7.0"}), "index.js": BUGGY}
    base = user.commit(files | {"test/first.js": tap_test(2, 1), "test/red.js": tap_test(0, 0)})
    user.commit({"test/second.js": tap_test(1, 2)})
    assert counts(verify(user, 1, "--base", base)) == {"passed": 1, "failed": 2}
    user.commit({"index.js": FIXED})
    assert counts(verify(user, 0, "--base", base, "--bug")) == {"passed": 2, "failed": 1}
