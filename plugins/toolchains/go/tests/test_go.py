"""Go modules and workspaces. Dependencies come from a module proxy in a directory."""

import subprocess
import zipfile

import pytest
from verifying import counts, evidence, verify

from deile.testing import call
from deile.testing.contracts import ToolchainContract

pytestmark = pytest.mark.slow

MODULE = "module example.test/sample\n\ngo 1.18\n"
REQUIRES = MODULE + "\nrequire example.test/answers v1.0.0\n"
BUGGY = "package sample\n\nfunc Larger(a, b int) int { return a }\n"
FIXED = "package sample\n\nfunc Larger(a, b int) int {\n\tif b > a {\n\t\treturn b\n\t}\n\treturn a\n}\n"


def go_tests(*imports, package="sample", **bodies):
    header = f"package {package}\n\n" + "".join(f'import "{name}"\n' for name in ("testing", *imports))
    return header + "".join(f"\nfunc Test{name}(t *testing.T) {{ {body} }}\n" for name, body in bodies.items())


def expect(condition):
    return f'if !({condition}) {{ t.Fatal("wrong value") }}'


@pytest.fixture(autouse=True)
def _tools(needs):
    needs("go")


@pytest.fixture
def workspace(workspace):
    workspace.env |= {"GOPROXY": "off", "GOSUMDB": "off", "GOTOOLCHAIN": "local"}
    return workspace


@pytest.fixture
def proxy(workspace, tmp_path):
    """The user's GOPROXY, with the module example.test/answers."""
    versions = tmp_path / "proxy" / "example.test" / "answers" / "@v"
    versions.mkdir(parents=True)
    manifest = "module example.test/answers\n\ngo 1.18\n"
    (versions / "list").write_text("v1.0.0\n")
    (versions / "v1.0.0.info").write_text('{"Version": "v1.0.0"}')
    (versions / "v1.0.0.mod").write_text(manifest)
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as archive:
        archive.writestr("example.test/answers@v1.0.0/go.mod", manifest)
        archive.writestr("example.test/answers@v1.0.0/answers.go", "package answers\n\nconst Answer = 42\n")
    workspace.env["GOPROXY"] = (tmp_path / "proxy").as_uri()
    return versions


@pytest.fixture
def with_dependency(workspace, proxy, tmp_path):
    """The files of a module that needs the proxy's module."""
    files = {
        "go.mod": REQUIRES,
        "answer_test.go": go_tests("example.test/answers", Answer=expect("answers.Answer == 42")),
    }
    module = tmp_path / "tidy"
    module.mkdir()
    for name, text in files.items():
        (module / name).write_text(text)
    env = workspace.env | {"GOPATH": str(tmp_path / "gopath"), "GOFLAGS": "-modcacherw"}
    subprocess.run(["go", "mod", "tidy"], cwd=module, env=env, check=True, capture_output=True)
    return files | {"go.sum": (module / "go.sum").read_text()}


class TestGo(ToolchainContract):
    name = "go"
    project = {  # noqa: RUF012
        "go.mod": MODULE,
        "larger.go": BUGGY,
        "first_test.go": go_tests(First=expect("Larger(2, 1) == 2")),
    }
    failing_test = {"second_test.go": go_tests(Second=expect("Larger(1, 2) == 2"))}  # noqa: RUF012
    fix = {"larger.go": FIXED}  # noqa: RUF012


def test_each_outcome_is_read_and_a_package_that_does_not_compile_is_one_error(workspace):
    subtests = 't.Run("good", func(t *testing.T) {}); t.Run("bad one", func(t *testing.T) { t.Error("off by one") })'
    workspace.commit(
        {
            "go.mod": MODULE,
            "a_test.go": go_tests(Passes="", Waits='t.Skip("later")', Table=subtests),
            "broken/a_test.go": go_tests(package="broken", Broken="missingName()"),
            "panics/a_test.go": go_tests(package="panics", Panics='panic("boom")'),
            "untested/a.go": "package untested\n",
        }
    )
    ran = verify(workspace)
    assert counts(ran) == {"passed": 2, "failed": 3, "skipped": 1, "error": 1}
    assert "example.test/sample::TestTable/bad_one" in ran.result["already_failing"]
    assert all(text in evidence(ran) for text in ("off by one", "undefined: missingName", "panic: boom"))


def test_a_change_that_exits_before_the_tests_is_not_proven(workspace):
    base = workspace.commit(TestGo.project)
    workspace.commit({"exit.go": 'package sample\n\nimport "os"\n\nfunc init() { os.Exit(0) }\n'})
    ran = verify(workspace, "--base", base)
    assert (ran.code, counts(ran)) == (1, {"error": 1})


@pytest.mark.soak
def test_a_dependency_comes_from_the_users_proxy_once(workspace, proxy, with_dependency):
    workspace.commit(with_dependency)
    assert counts(verify(workspace)) == {"passed": 1}
    for file in proxy.iterdir():
        file.unlink()
    offline = go_tests("os", Offline=expect('os.Getenv("GOPROXY") == "off"'))
    base = workspace.commit({"go.mod": f"// A new environment is built.\n{REQUIRES}"})
    workspace.commit({"offline_test.go": offline})
    ran = verify(workspace, "--base", base)
    assert (ran.code, counts(ran)) == (0, {"passed": 2})
    assert not (workspace.home / "go").exists()


@pytest.mark.soak
def test_a_new_dependency_is_named_and_installed_only_after_approval(workspace, with_dependency):
    base = workspace.commit(TestGo.project)
    workspace.commit(with_dependency)
    ran = verify(workspace, "--base", base)
    assert ran.code == 1 and "example.test/answers v1.0.0" in evidence(ran)
    assert counts(verify(workspace, "--base", base, "--approve-dependencies")) == {"passed": 2}


def test_a_go_sum_that_is_out_of_date_is_named(workspace, with_dependency):
    workspace.commit(with_dependency | {"go.sum": ""})
    ran = verify(workspace)
    assert ran.code == 1 and "Run `go mod tidy`" in evidence(ran)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("go 1.18\n", "go.mod has no `module` line"),
        (MODULE + "require (\n", "no closing parenthesis"),
        (MODULE + "requre example.test/answers v1.0.0\n", "go.mod:4: unknown directive: requre"),
        ("module example.test/sample\n\ngo 1.990\n", "`go` 1.990 or later"),
    ],
    ids=["no-module", "open-block", "misspelt", "version"],
)
def test_what_is_wrong_with_the_base_is_named(workspace, manifest, message):
    workspace.commit(TestGo.project | {"go.mod": manifest})
    ran = verify(workspace)
    assert ran.code == 1 and message in evidence(ran)


def test_the_documented_tags_are_used_and_windows_line_ends_are_read(workspace):
    workspace.commit(
        {
            "go.mod": MODULE.replace("\n", "\r\n"),
            "AGENTS.md": "Run one with `go test -run TestA .`, and all with `go test -v -tags extra ./...`.\n",
            "a_test.go": "//go:build extra\n\n" + go_tests(Tagged=""),
        }
    )
    assert counts(verify(workspace)) == {"passed": 1}


@pytest.mark.soak
def test_a_fix_that_leaves_the_bug_or_whose_test_only_needs_a_new_name_is_not_proven(workspace):
    base = workspace.commit(TestGo.project)
    workspace.commit(TestGo.failing_test | {"larger.go": FIXED.replace("b > a", "b == a")})
    assert counts(verify(workspace, "--base", base, "--bug")) == {"passed": 1, "failed": 1}
    workspace.commit({"larger.go": BUGGY + "func helper() {}\n", "second_test.go": go_tests(Second="helper()")})
    ran = verify(workspace, "--base", base, "--bug")
    assert ran.code == 1 and "only because a name is missing" in evidence(ran)


@pytest.mark.soak
def test_every_module_of_a_workspace_runs_once_and_imports_the_change(workspace):
    base = workspace.commit(
        {
            "go.work": "go 1.18\n\nuse (\n\t./app\n\t./core\n)\n",
            "app/go.mod": "module example.test/app\n\ngo 1.18\n",
            "app/a_test.go": go_tests("example.test/core", package="app", UsesCore=expect("core.Answer == 42")),
            "core/go.mod": "module example.test/core\n\ngo 1.18\n",
            "core/core.go": "package core\n\nvar Answer = 42\n",
            "core/a_test.go": go_tests(package="core", Passes=""),
        }
    )
    workspace.commit({"core/core.go": "package core\n\nvar Answer = 0\n"})
    ran = verify(workspace, "--base", base)
    assert (ran.code, counts(ran)) == (1, {"passed": 1, "failed": 1})


@pytest.mark.soak
def test_a_users_script_that_runs_go_test_gets_a_report(workspace):
    workspace.configure({"pipeline.verify": ["sh check.sh"]})
    workspace.commit(TestGo.project | {"check.sh": "go vet ./... && go test ./...\n"})
    assert counts(verify(workspace)) == {"passed": 1}


@pytest.mark.soak
def test_vendored_dependencies_need_no_proxy(workspace, with_dependency):
    workspace.env["GOPROXY"] = "off"
    vendored = {
        "vendor/modules.txt": "# example.test/answers v1.0.0\n## explicit; go 1.18\nexample.test/answers\n",
        "vendor/example.test/answers/answers.go": "package answers\n\nconst Answer = 42\n",
    }
    workspace.commit(with_dependency | vendored)
    assert counts(verify(workspace)) == {"passed": 1}


@pytest.mark.soak
def test_an_import_that_no_module_provides_is_an_error(workspace):
    base = workspace.commit(TestGo.project)
    workspace.commit({"more.go": 'package sample\n\nimport _ "example.test/undeclared"\n'})
    ran = verify(workspace, "--base", base)
    assert (ran.code, counts(ran)) == (1, {"error": 1}) and "example.test/undeclared" in evidence(ran)


@pytest.mark.soak
def test_a_test_that_hangs_fails_at_the_documented_timeout(workspace):
    hangs = go_tests("time", Passes="", Hangs="time.Sleep(time.Hour)")
    workspace.commit({"go.mod": MODULE, "AGENTS.md": "Run `go test -timeout 1s ./...`.\n", "a_test.go": hangs})
    assert verify(workspace).result["already_failing"] == ["example.test/sample::TestHangs"]


@pytest.mark.soak
def test_run_tests_runs_all_tests_one_file_or_one_test_in_the_users_checkout(workspace):
    workspace.commit(TestGo.project | {"second_test.go": go_tests(Second=expect("Larger(1, 2) == 2"), Third="")})
    paths = ("", "first_test.go", "second_test.go::TestThird", "second_test.go::TestSecond")
    runs = workspace.use_tools(*(call("run_tests", test_path=path, verbose=True) for path in paths))
    assert [(run["ok"], run["text"].count("=== RUN")) for run in runs] == [(False, 3), (True, 1), (True, 1), (False, 1)]
