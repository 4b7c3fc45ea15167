"""Each changed function must be noticed by a test."""

import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

TRIPLE = "\n\ndef triple(n):\n    return n * 3\n"
HALF = "\n\ndef half(n):\n    return n // 2\n"


def python_test(*lines):
    return "import calc\n\ndef test_it():\n" + "".join(f"    {line}\n" for line in lines)


def test_an_untested_change_beside_a_right_fix_is_named(project, workspace):
    workspace.commit({"calc.py": project.buggy + HALF, "test_half.py": python_test("assert calc.half(4) == 2")})
    code, checks = project.prove(
        {**project.fix, "calc.py": project.fixed + HALF.replace("n //", "(n + 1) //")}, "--bug"
    )

    assert code == 1
    assert checks["noticed", "failed"].startswith("No test notices the change to half (calc.py):")
    assert "double (calc.py)" in checks["noticed", "passed"]


@pytest.mark.parametrize(
    ("assertion", "code"),
    [("calc.triple(2)", 1), ("assert calc.triple(2) is not None", 1), ("assert calc.triple(2) == 6", 0)],
)
@pytest.mark.soak
def test_a_new_function_needs_a_test_that_a_stub_fails(project, assertion, code):
    assert project.prove({"calc.py": project.buggy + TRIPLE, "test_new.py": python_test(assertion)})[0] == code


@pytest.mark.soak
def test_a_changed_constant_or_default_counts(project, workspace):
    source = "__version__ = '1'\nLIMIT = 10\n\ndef pad(text, width=4):\n    return text.ljust(width)\n"
    workspace.commit({"text.py": source})
    code, checks = project.prove({"text.py": source.replace("1", "2").replace("4", "8")})

    assert code == 1 and "LIMIT (text.py), pad (text.py):" in checks["noticed", "failed"]


def test_comments_types_layout_and_docs_are_exempt(project, workspace):
    workspace.commit({"text.py": "def pad(text, width=4, fill='.'):\n  return (text+fill).ljust(width)\n"})
    tidy = (
        'def pad(\n    text: str,\n    width: int = 4,\n    fill="." ,\n) -> str:\n    """Pad."""\n    # Why.\n'
        "    return ((text + fill).ljust(\n        width,\n    ))\n"
    )
    code, checks = project.prove({"text.py": "\ufeff" + tidy.replace("\n", "\r\n"), "README.md": "Pads.\n"}, "--bug")

    assert code == 0 and "only documentation" in checks["reproduces", "reviewer"]


@pytest.mark.soak
def test_in_a_refactor_a_test_need_only_run_the_function(project, workspace):
    workspace.commit({"calc.py": project.buggy + HALF})
    refactored = project.buggy.replace("n + 2", "2 + n")
    assert project.prove({"calc.py": refactored + HALF})[0] == 1
    assert project.prove({"calc.py": refactored + HALF}, "--refactor")[0] == 0
    code, checks = project.prove({"calc.py": refactored + HALF.replace("// 2", ">> 1")}, "--refactor")
    assert code == 1 and checks["noticed", "failed"].startswith("No test runs half (calc.py).")


@pytest.mark.soak
def test_the_bound_on_reverts_says_what_it_left_out(project, workspace):
    workspace.configure({"verify.max_reverts": 1})
    tests = python_test("assert calc.triple(2) == 6", "assert calc.half(4) == 2")
    code, checks = project.prove({"calc.py": project.buggy + TRIPLE + HALF, "test_new.py": tests})

    assert code == 0 and "triple" in checks["noticed", "passed"]
    assert (
        "verify.max_reverts" in checks["unchecked", "reviewer"] and "half (calc.py)" in checks["unchecked", "reviewer"]
    )


def test_a_language_without_a_grammar_is_checked_by_hunk(project, workspace):
    script = "greet() {\n  echo hi\n}\n\n\nleave() {\n  echo bye\n}\n"
    workspace.commit({"words.sh": script, "tests/greet.sh": '. ./words.sh\ntest -n "$(greet)"\n'})
    workspace.configure({"pipeline.verify": ["sh tests/greet.sh"]})
    changed = "# Words.\n" + script.replace("hi", "hello").replace("bye", "goodbye")
    test = '. ./words.sh\ntest -n "$(greet)"\ntest "$(greet)" = hello\n'
    code, checks = project.prove({"words.sh": changed, "tests/greet.sh": test})

    assert code == 1 and "the change to line 8 (words.sh):" in checks["noticed", "failed"]
    assert "line 3 (words.sh)" in checks["noticed", "passed"]


# Each has a fix to `twice` with its test, an untested change to `other`, and a new function `extra` with a weak test.
GO = {
    "old": {
        "go.mod": "module calc\n\ngo 1.19\n",
        "calc.go": 'package calc\n\nimport "strconv"\n\nfunc twice(n int) int { return n + 2 }\n\n'
        "func other(n int) string { return strconv.Itoa(n) }\n",
        "old_test.go": 'package calc\n\nimport "testing"\n\n'
        'func TestOld(t *testing.T) {\n\tif other(1) != "1" {\n\t\tt.Fail()\n\t}\n}\n',
    },
    "new": {
        "calc.go": 'package calc\n\nimport "fmt"\n\nfunc twice(n int) int { return n * 2 }\n\n'
        'func other(n int) string { return fmt.Sprintf("%x", n) }\n\n'
        "func extra() (*int, error) { return new(int), nil }\n",
        "new_test.go": 'package calc\n\nimport "testing"\n\nfunc TestNew(t *testing.T) {\n'
        "\tif p, err := extra(); twice(5) != 10 || p == nil || err != nil {\n\t\tt.Fail()\n\t}\n}\n",
    },
}
RUST_OLD = "pub fn twice(n: i32) -> i32 { n + 2 }\npub fn other(n: i32) -> i32 { n }\n"
RUST = {
    "old": {
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n',
        "src/lib.rs": RUST_OLD
        + "#[cfg(test)]\nmod tests {\n    #[test]\n    fn old() { assert_eq!(super::other(1), 1); }\n}\n",
    },
    "new": {
        "src/lib.rs": RUST_OLD.replace("n + 2", "n * 2").replace("{ n }", "{ n.abs() }")
        + "pub fn extra() -> Option<String> { Some(String::new()) }\n"
        + "#[cfg(test)]\nmod tests {\n    #[test]\n    fn old() { assert_eq!(super::other(1), 1); }\n"
        + "    #[test]\n    fn new() { assert_eq!(super::twice(5), 10); assert!(super::extra().is_some()); }\n}\n"
    },
}
NODE_TEST = "const assert = require('node:assert');\nconst calc = require('../calc');\nrequire('node:test')"
NODE = {
    "old": {
        "package.json": '{"name": "calc", "scripts": {"test": "node --test"}}',
        "calc.js": "exports.twice = (n) => n + 2;\nexports.other = function (n) { return n; };\n",
        "test/old.test.js": NODE_TEST + "('old', () => assert.equal(calc.other(1), 1));\n",
    },
    "new": {
        "calc.js": "exports.twice = (n) => n * 2;\nexports.other = function (n) { return Math.abs(n); };\n"
        "exports.extra = () => [1];\n",
        "test/new.test.js": NODE_TEST
        + "('new', () => { assert.ok(calc.extra()); assert.equal(calc.twice(5), 10); });\n",
    },
}
C = {
    "old": {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.10)\nproject(calc C)\nenable_testing()\n"
        "add_executable(check tests/check.c calc.c)\nadd_test(NAME check COMMAND check)\n",
        "calc.c": "int twice(int n) { return n + 2; }\nint other(int n) { return n; }\n",
        "tests/check.c": "int twice(int), other(int);\nint main(void) {\n"
        "  int bad = other(1) != 1;\n  return bad;\n}\n",
    },
    "new": {
        "calc.c": "int twice(int n) { return n * 2; }\nint other(int n) { return n < 0 ? -n : n; }\n"
        'const char *extra(void) { return "x"; }\n',
        "tests/check.c": "int twice(int), other(int);\nconst char *extra(void);\nint main(void) {\n"
        "  int bad = other(1) != 1;\n  bad |= twice(5) != 10 || !extra();\n  return bad;\n}\n",
    },
}


@pytest.mark.parametrize(
    ("program", "files"),
    [
        ("node", NODE),
        ("go", GO),
        pytest.param("cargo", RUST, marks=pytest.mark.soak),
        pytest.param("cmake", C, marks=pytest.mark.soak),
    ],
)
@pytest.mark.soak
def test_other_languages(project, workspace, needs, program, files):
    needs(program)
    workspace.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    workspace.git("rm", "--quiet", "calc.py", "test_old.py")
    workspace.commit(files["old"])
    code, checks = project.prove(files["new"], "--bug")

    assert code == 1 and ("reproduces", "passed") in checks, checks
    [unnoticed] = [check["names"] for check in project.result["checks"] if check["outcome"] == "failed"]
    assert [name.split()[0].removeprefix("exports.") for name in unnoticed] == ["extra", "other"]
    assert "twice" in checks["noticed", "passed"]
