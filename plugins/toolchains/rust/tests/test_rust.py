"""Cargo packages and workspaces. Dependencies come from a registry that the test serves."""

import functools
import hashlib
import io
import json
import os
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from verifying import counts, evidence, verify

from deile.testing import call
from deile.testing.contracts import ToolchainContract

pytestmark = pytest.mark.slow

RUSTUP = {"RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")), "RUSTUP_AUTO_INSTALL": "0"}
BUGGY = "pub fn larger(a: i32, _b: i32) -> i32 { a }\n"
FIXED = "pub fn larger(a: i32, b: i32) -> i32 { a.max(b) }\n"
FIRST = "assert_eq!(larger(2, 1), 2);"
SECOND = "assert_eq!(larger(1, 2), 2);"
NEEDS_ANSWERS = '[dependencies]\nanswers = "1"\n'


def manifest(rest="", name="sample"):
    return f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2021"\n{rest}'


def functions(**bodies):
    return "".join(f"#[test]\nfn {name}() {{ {body} }}\n" for name, body in bodies.items())


def module(**bodies):
    return f"\n#[cfg(test)]\nmod tests {{\nuse super::*;\n{functions(**bodies)}}}\n"


def examples(*bodies):
    return "".join(f"/// ```\n/// use sample::*;\n/// {body}\n/// ```\n" for body in bodies)


@pytest.fixture(autouse=True)
def _tools(needs):
    needs("cargo")


@pytest.fixture
def workspace(workspace):
    workspace.env |= RUSTUP
    return workspace


@pytest.fixture
def registry(workspace, tmp_path):
    """The user's mirror, with the crate `answers`. Gives the crate's archive."""
    root = tmp_path / "registry"
    (root / "an" / "sw").mkdir(parents=True)
    crate = root / "answers.crate"
    files = {"Cargo.toml": manifest(name="answers").replace("0.1", "1.0"), "src/lib.rs": "pub const ANSWER: i32 = 42;"}
    with tarfile.open(crate, "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"answers-1.0.0/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    checksum = hashlib.sha256(crate.read_bytes()).hexdigest()
    release = {"name": "answers", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    (root / "an" / "sw" / "answers").write_text(json.dumps(release))
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=root)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        (root / "config.json").write_text(json.dumps({"dl": url + "/{crate}.crate"}))
        (workspace.home / ".cargo").mkdir()
        (workspace.home / ".cargo" / "config.toml").write_text(
            f'[source.crates-io]\nreplace-with = "mirror"\n[source.mirror]\nregistry = "sparse+{url}/"\n'
        )
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield crate
        server.shutdown()


class TestRust(ToolchainContract):
    """The new test is inside the source file."""

    name = "rust"
    variables = RUSTUP
    project = {"Cargo.toml": manifest(), "src/lib.rs": BUGGY + module(first=FIRST)}  # noqa: RUF012
    failing_test = {"src/lib.rs": BUGGY + module(first=FIRST, second=SECOND)}  # noqa: RUF012
    fix = {"src/lib.rs": FIXED + module(first=FIRST, second=SECOND)}  # noqa: RUF012


def test_each_outcome_is_read_from_every_target(workspace):
    special = '#[test]\n#[ignore = "later"]\nfn waits() {}\n#[test]\n#[should_panic]\nfn panics() { panic!() }\n'
    workspace.commit(
        {
            "Cargo.toml": manifest(),
            "src/lib.rs": examples(FIRST, SECOND, "missing();") + BUGGY + module(second=SECOND),
            "tests/outer.rs": special + functions(prints='println!("test fake ... FAILED");'),
        }
    )
    ran = verify(workspace)
    assert counts(ran) == {"passed": 3, "failed": 2, "error": 1, "skipped": 1}
    assert {"src/lib.rs::tests::second", "src/lib.rs - larger (example 2)"} < set(ran.result["already_failing"])
    assert "left: 1" in evidence(ran)


def test_a_change_that_does_not_compile_is_an_error(workspace):
    base = workspace.commit(TestRust.project)
    workspace.commit({"src/lib.rs": FIXED + module(first="missing_name();")})
    ran = verify(workspace, "--base", base)
    assert (ran.code, counts(ran)) == (1, {"error": 1}) and "missing_name" in evidence(ran)


def test_a_dependency_comes_from_the_users_mirror_once(workspace, registry):
    source = module(answer="assert_eq!(answers::ANSWER, 42);")
    workspace.commit({"Cargo.toml": manifest(NEEDS_ANSWERS), "src/lib.rs": source})
    assert counts(verify(workspace)) == {"passed": 1}
    registry.unlink()
    workspace.commit({"Cargo.toml": manifest(f"# A new environment is built.\n{NEEDS_ANSWERS}")})
    assert counts(verify(workspace)) == {"passed": 1}
    assert not (workspace.home / ".cargo" / "registry").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"Cargo.toml": "[package\n"}, "Cargo.toml is not valid TOML"),
        ({"Cargo.toml": '[package]\nname = "sample"\nversion = "one"\n'}, "unexpected character 'o'"),
        ({"Cargo.toml": "[workspace]\nmembers = 3\n"}, "expected a sequence"),
        ({"Cargo.toml": manifest('rust-version = "1.990"\n')}, "`cargo` 1.990 or later"),
        ({"Cargo.lock": 'version = 3\n[[package]]\nname = "sample"\nversion = "0.0.9"\n'}, "Cargo.lock is out of date"),
    ],
    ids=["syntax", "value", "shape", "version", "lock"],
)
def test_what_is_wrong_with_the_base_is_named(workspace, files, message):
    workspace.commit(TestRust.project | files)
    ran = verify(workspace)
    assert ran.code == 1 and message in evidence(ran)


@pytest.mark.soak
def test_a_pinned_toolchain_that_is_not_installed_is_named(workspace, needs):
    needs("rustup")
    workspace.commit(TestRust.project | {"rust-toolchain.toml": '[toolchain]\nchannel = "1.990.0"\n'})
    assert "rustup toolchain install 1.990.0" in evidence(verify(workspace))


@pytest.mark.soak
def test_a_doctest_proves_a_fix_and_refuses_a_wrong_one(workspace):
    base = workspace.commit({"Cargo.toml": manifest(), "src/lib.rs": examples(FIRST) + BUGGY})
    workspace.commit({"src/lib.rs": examples(FIRST, SECOND) + FIXED.replace("a.max(b)", "a.max(b - 1)")})
    spoilt = verify(workspace, "--base", base, "--bug")
    assert (spoilt.code, counts(spoilt)) == (1, {"passed": 1, "failed": 1})
    workspace.commit({"src/lib.rs": "// Every line moves.\n" + examples(FIRST, SECOND) + FIXED})
    ran = verify(workspace, "--base", base, "--bug")
    assert ran.code == 0 and "and pass on the new: src/lib.rs - larger (example 2)" in evidence(ran)


@pytest.mark.soak
def test_a_change_that_breaks_and_rewrites_a_test_in_a_source_file_is_held(workspace):
    base = workspace.commit(TestRust.project)
    workspace.commit({"src/lib.rs": BUGGY.replace("{ a }", "{ a + 1 }") + module(first="larger(2, 1);")})
    ran = verify(workspace, "--base", base)
    assert ran.code == 1 and "The old tests fail on the new code" in evidence(ran)


@pytest.mark.soak
@pytest.mark.parametrize("ending", ["exit(0)", "abort()"])
def test_a_change_that_ends_the_test_program_is_not_proven(workspace, ending):
    base = workspace.commit(TestRust.project)
    workspace.commit({"src/lib.rs": BUGGY.replace("{ a }", f"{{ std::process::{ending} }}") + module(first=FIRST)})
    ran = verify(workspace, "--base", base)
    assert ran.code == 1 and "passed" not in counts(ran)


@pytest.mark.soak
def test_a_new_dependency_is_named_and_installed_only_after_approval(workspace, registry):
    base = workspace.commit(TestRust.project)
    source = BUGGY + module(first=FIRST, answer="assert_eq!(answers::ANSWER, 42);")
    workspace.commit({"Cargo.toml": manifest(NEEDS_ANSWERS), "src/lib.rs": source})
    ran = verify(workspace, "--base", base)
    assert ran.code == 1 and "answers 1" in evidence(ran)
    assert counts(verify(workspace, "--base", base, "--approve-dependencies")) == {"passed": 2}


@pytest.mark.soak
def test_every_member_of_a_workspace_runs_once_and_a_fix_in_one_is_proven(workspace):
    base = workspace.commit(
        {
            "Cargo.toml": '[workspace]\nmembers = ["crates/*"]\nresolver = "2"\n',
            "crates/app/Cargo.toml": manifest('[dependencies]\nsample = { path = "../sample" }\n', "app"),
            "crates/app/src/lib.rs": "pub use sample::larger;\n" + module(first=FIRST),
            "crates/sample/Cargo.toml": manifest(),
            "crates/sample/src/lib.rs": "mod order;\npub use order::*;\n" + module(first=FIRST),
            "crates/sample/src/order.rs": examples(FIRST) + BUGGY,
        }
    )
    workspace.commit({"crates/sample/src/order.rs": examples(FIRST, SECOND) + FIXED + module(second=SECOND)})
    ran = verify(workspace, "--base", base, "--bug")
    assert (ran.code, counts(ran)) == (0, {"passed": 5})
    assert "crates/sample/src/lib.rs::order::tests::second" in evidence(ran)
    assert "crates/sample/src/order.rs - order::larger (example 2)" in evidence(ran)


@pytest.mark.soak
def test_the_documented_features_are_used_and_a_users_quiet_command_gets_a_report(workspace):
    workspace.commit(
        {
            "Cargo.toml": "\ufeff" + manifest("[features]\nextra = []\n").replace("\n", "\r\n"),
            "AGENTS.md": "Run `cargo test --features extra`.\n",
            "src/lib.rs": functions(always="") + '#[cfg(feature = "extra")]\n' + functions(extra=""),
        }
    )
    assert counts(verify(workspace)) == {"passed": 2}
    workspace.configure({"pipeline.verify": ["cargo test -q"]})
    assert counts(verify(workspace)) == {"passed": 1}


@pytest.mark.soak
def test_run_tests_runs_all_tests_one_file_or_one_test_in_the_users_checkout(workspace):
    workspace.commit(TestRust.project | TestRust.failing_test | {"tests/outer.rs": functions(outer="")})
    paths = ("", "tests/outer.rs", "src/lib.rs::tests::first", "src/lib.rs")
    runs = workspace.use_tools(*(call("run_tests", test_path=path) for path in paths))
    assert [(run["ok"], run["text"].count(" ... ")) for run in runs] == [(False, 3), (True, 1), (True, 1), (False, 2)]
