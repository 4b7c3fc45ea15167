"""What the toolchain concludes from a project's files. Nothing is installed and no test runs."""

import os
import sys
import venv
from pathlib import Path

import pytest

from deile.api import UsageError
from deile_plugin_python.toolchain import PythonToolchain
from deile_plugin_verify.project import Directory, Project

TEST = {"tests/test_a.py": "def test_a(): pass\n"}
CASE = "import unittest\nclass Case(unittest.TestCase):\n    def test_a(self): pass\n"
PACKAGE = '[build-system]\nrequires = ["hatchling"]\n[project]\nname = "sample"\nversion = "1"\n'
PIP = ".venv/bin/python -m pip install -q "
PROBES = {}


@pytest.fixture
def view(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # DEILE runs no program from the current directory, which may hold this Python.

    def make(files, **options):
        for name, text in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
        env = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), "/usr/bin", "/bin"])}
        return Directory(Project(tmp_path, env, **{"probes": PROBES, **options}), "")

    return make


@pytest.fixture
def detect(view):
    return lambda files, **options: PythonToolchain().detect(view(files, **options))


def installs(suite):
    return [command.removeprefix(PIP) for command in suite.setup if command.startswith(PIP)]


def workflow(*commands):
    steps = "".join(f"      - run: {command}\n" for command in commands)
    return {".github/workflows/ci.yml": f"jobs:\n  test:\n    steps:\n{steps}"}


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({}, "python3 -m pytest -q"),
        ({"pyproject.toml": "[tool.pytest.ini_options]\n", "requirements.txt": "# none\n"}, "python3 -m pytest -q"),
        ({"src/sample.py": ""}, "PYTHONPATH=src python3 -m pytest -q"),
    ],
)
def test_nothing_declared_needs_no_setup(detect, files, command):
    suite = detect(TEST | files)
    assert (suite.test, suite.setup) == (command, ())


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": PACKAGE, "sample.py": ""},
        {"Makefile": "test:\n\t./run\n", "tests/test_data.py": "print(1)\n"},
        {"package.json": "{}", "tools/test_release.py": "def test_a(): pass\n"},
        {"api/pyproject.toml": PACKAGE, "api/tests/test_a.py": "def test_a(): pass\n"},
    ],
)
def test_a_directory_with_no_python_tests_of_its_own_is_left_alone(detect, files):
    assert detect(files) is None


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"pyproject.toml": PACKAGE + '[project.optional-dependencies]\ntests = ["a"]\ndev = ["b"]\ndocs = ["c"]'},
            ["-e '.[tests]' pytest"],
        ),
        ({"pyproject.toml": PACKAGE + '[project.optional-dependencies]\ndev = ["b"]'}, ["-e '.[dev]' pytest"]),
        (
            {"pyproject.toml": PACKAGE + '[dependency-groups]\ntest = ["pytest<9", {include-group = "x"}]\nx = ["a"]'},
            ["-e . 'pytest<9' a"],
        ),
        ({"pyproject.toml": '[project]\nname = "app"\nversion = "1"\ndependencies = ["a>1"]'}, ["'a>1' pytest"]),
        (
            {"requirements.txt": "a\n", "requirements-dev.txt": "b\n", "docs/requirements.txt": "c\n"},
            ["-r requirements.txt", "-r requirements-dev.txt", "pytest"],
        ),
        (
            {"requirements/tests.txt": "a\n", "requirements/dev.txt": "b\n", "requirements/docs.txt": "c\n"},
            ["-r requirements/tests.txt", "pytest"],
        ),
        (
            {"requirements.txt": "./libs/x\n", "libs/x/pyproject.toml": PACKAGE},
            ["-r requirements.txt", "-e ./libs/x pytest"],
        ),
        (
            {"setup.py": "extras = {}\nextras['testing'] = ['a']\nsetup(extras_require=extras, tests_require=['b'])"},
            ["-e '.[testing]' b pytest"],
        ),
        (
            {"setup.cfg": "[metadata]\nname = x\n[options.extras_require]\ntest =\n  a\n"},
            ["-e '.[test]' pytest"],
        ),
        (
            {
                "pyproject.toml": PACKAGE,
                "more.txt": "c\n",
                "tox.ini": "[base]\ndeps = a\n[testenv]\nextras = yaml\n"
                "deps =\n  {[base]deps}\n  !pypy: b\n  lint: ruff\n  -r{toxinidir}/more.txt\n",
            },
            ["-r more.txt", "-e '.[yaml]' a b pytest"],
        ),
        (
            {
                "pyproject.toml": PACKAGE + '[project.optional-dependencies]\nall = ["PyYAML", "b"]\nyaml = ["PyYAML"]',
                "tests/test_b.py": "import pytest\nyaml = pytest.importorskip('yaml')\n",
            },
            ["-e '.[yaml]' pytest"],
        ),
        ({"tox.toml": '[env_run_base]\ndeps = ["a"]\ncommands = [["pytest"]]'}, ["a pytest"]),
        ({"pyproject.toml": PACKAGE + '[tool.hatch.envs.test]\ndependencies = ["a"]'}, ["-e . a pytest"]),
        (
            {"Pipfile": '[packages]\na = "==1"\n[dev-packages]\nb = {version = "*", extras = ["x"]}'},
            ["'b[x]' a==1 pytest"],
        ),
        (
            {"pyproject.toml": PACKAGE + '[tool.pytest.ini_options]\naddopts = "--cov=sample"'},
            ["-e . pytest pytest-cov"],
        ),
        (
            {"pyproject.toml": PACKAGE + '[project.optional-dependencies]\nyaml = ["a"]\ndocs = ["b"]'}
            | workflow("pip install -e .[yaml,docs] pytest-mock ruff"),
            ["-e '.[yaml]' pytest-mock pytest"],
        ),
    ],
)
@pytest.mark.parametrize("windows", [False, True])
def test_what_the_tests_need_is_installed(detect, files, expected, windows):
    if windows:
        files = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in files.items()}
    suite = detect(TEST | files)
    assert installs(suite) == expected
    assert suite.test == ".venv/bin/python -m pytest -q"


def test_the_files_that_decide_the_setup_include_what_a_list_includes(detect):
    suite = detect(TEST | {"requirements.txt": "-r pins/all.txt\n", "pins/all.txt": "a\n-r ../requirements.txt\n"})
    assert set(suite.inputs) == {"requirements.txt", "pins/all.txt"}


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        (workflow("pytest -x -v --cov sample --junitxml=a.xml -n auto tests"), "-m pytest -q tests"),
        (workflow("uv run --with pytest pytest -m 'not slow' ${{ matrix.args }}"), "-m pytest -q -m 'not slow'"),
        (workflow("coverage run -m pytest --doctest-modules"), "-m pytest -q --doctest-modules"),
        (workflow("pytest tests/unit", "pytest tests/more"), "-m pytest -q tests/unit tests/more"),
        (workflow("pip install pytest", "python -m unittest discover -v tests"), "-m unittest discover -s tests"),
        ({"AGENTS.md": "Run `pytest tests/unit`."} | workflow("pytest"), "-m pytest -q tests/unit"),
        ({"AGENTS.md": "`pytest -k NAME`, `pytest tests/test_a.py::x`, `pytest tests/test_a.py`"}, "-m pytest -q"),
        ({"tox.ini": "[testenv]\ncommands = pytest {posargs:tests/unit}\n"}, "-m pytest -q tests/unit"),
        ({"Makefile": "test:\n\t$(PYTHON) runtests.py --fast\n", "runtests.py": ""}, "runtests.py --fast"),
        ({"manage.py": "import django\n"}, "manage.py test"),
        ({"manage.py": ""} | workflow("./manage.py test -v 2 --testrunner a.Xml shop"), "manage.py test shop"),
        (
            {
                "src/a/__init__.py": "",
                "src/__init__.py": "",
                "tox.ini": "[testenv]\ncommands = pytest {envsitepackagesdir}/a tests",
            },
            "-m pytest -q src/a tests",
        ),
    ],
)
def test_a_documented_command_beats_a_guess(detect, files, arguments):
    tests = dict.fromkeys(("tests/test_a.py", "tests/unit/test_b.py", "tests/more/test_c.py"), CASE)
    assert detect(tests | files).test == f"python3 {arguments}"


def test_files_that_pytest_would_not_collect_are_named(detect):
    assert "-o 'python_files=test*.py" in detect({"tests.py": CASE}).test


def test_a_project_with_only_doctests_runs_them(detect):
    suite = detect({"pyproject.toml": PACKAGE, "sample/__init__.py": '"""\n>>> 1\n1\n"""\n'})
    assert suite.test == ".venv/bin/python -m pytest -q --doctest-modules sample"


def test_the_members_of_a_uv_workspace_are_tested_together(detect):
    members = {f"packages/{name}/{path}": "" for name in "ab" for path in ("pyproject.toml", "tests/test_a.py")}
    suite = detect(members | {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["packages/*"]'})
    assert "uv sync -q --inexact --python .venv/bin/python --all-packages" in suite.setup
    assert suite.test == ".venv/bin/python -m pytest -q --import-mode=importlib"
    assert suite.covers == ("packages/a", "packages/b")


def test_a_nested_project_is_tested_apart_and_a_fixture_is_not(detect):
    nested = {"api/pyproject.toml": PACKAGE, "api/test_b.py": CASE, "tests/data/x/setup.py": ""}
    suite = detect(TEST | nested)
    assert suite.test == "python3 -m pytest -q --ignore=api"
    assert suite.covers == ("tests/data/x",)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("pyproject.toml", "[project\n", r"pyproject.toml is not valid TOML: .*line 1"),
        ("pyproject.toml", PACKAGE + 'dependencies = ["a >>= 1"]', "requirement that is not valid: 'a >>= 1'"),
        ("pyproject.toml", PACKAGE + 'requires-python = "3.x"', "requires-python that is not valid"),
        ("pyproject.toml", '[dependency-groups]\ntest = [{include-group = "x"}]', "dependency group 'x'"),
        ("setup.cfg", "name = x\n", "setup.cfg is not a valid INI file"),
        ("uv.lock", "<<<<<<< HEAD\n", "uv.lock is not valid TOML"),
    ],
)
def test_a_broken_manifest_is_named(detect, name, text, message):
    with pytest.raises(UsageError, match=message):
        detect(TEST | {name: text})


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": PACKAGE + 'requires-python = ">=3.20"'},
        {"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.20"'},
        {"setup.py": "setup(python_requires='>=3.20')"},
    ],
)
def test_a_python_that_is_missing_is_named(detect, files):
    [tool] = detect(TEST | files).tools
    assert tool.program == "python3.20"
    assert "requires Python >=3.20" in tool.how_to_get and "uv python install 3.20" in tool.how_to_get


def test_a_version_that_pyenv_has_is_used(detect):
    probes = {("pyenv", "root"): "/pyenv\n", ("pyenv", "versions", "--bare"): "3.19.1\n3.20.2\n"}
    suite = detect(TEST | {"pyproject.toml": PACKAGE + 'requires-python = ">=3.20"'}, probes=probes)
    assert suite.setup[0] == "/pyenv/versions/3.20.2/bin/python3 -m venv .venv"


@pytest.mark.parametrize("required", ["==3.20.2", ">=3.20.1,<3.20.5"])
def test_a_range_of_patch_versions_is_honoured(detect, required):
    files = TEST | {"pyproject.toml": PACKAGE + f'requires-python = "{required}"'}
    probes = {("pyenv", "root"): "/pyenv\n", ("pyenv", "versions", "--bare"): "3.20.2\n3.20.7\n"}
    assert detect(files, probes=probes).setup[0] == "/pyenv/versions/3.20.2/bin/python3 -m venv .venv"
    assert [tool.program for tool in detect(files).tools] == ["python3.20"]


def test_a_working_copy_uses_the_users_own_environment(detect, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    files = {"pyproject.toml": PACKAGE, "tests/test_a.py": CASE}
    assert detect(files, is_working_copy=True).test == "venv/bin/python -m unittest discover -s tests"
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "pytest").mkdir()
    assert detect(files, is_working_copy=True).test == "venv/bin/python -m pytest -q"


def test_dependencies_come_from_every_list_and_ignore_spelling(detect):
    suite = detect(
        TEST
        | {
            "pyproject.toml": PACKAGE + "dependencies = [\"A_b >= 1 ; os_name == 'posix'\"]\n"
            '[dependency-groups]\ndocs = ["c"]\n[tool.poetry.group.x.dependencies]\nd = "^2"',
            "requirements-docs.txt": "--extra-index-url https://example.invalid\ne==1 \\\n  --hash=sha256:0  # why\n",
            "setup.py": "base = ['f']\nsetup(install_requires=base + ['g'])",
            "uv.lock": '[[package]]\nname = "h"\nversion = "3"\n'
            '[[package]]\nname = "sample"\nsource = {editable = "."}',
        }
    )
    index = "--extra-index-url https://example.invalid"
    assert suite.dependencies == {"hatchling", "a-b>=1", "c", "d ^2", "e==1", "f", "g", "h==3", index}


@pytest.mark.parametrize(
    ("files", "paths", "name", "expected"),
    [
        ({}, ["tests"], "", "python3 -m pytest -q ./tests"),
        ({}, ["tests/test_a.py"], "Case::test_a", "python3 -m pytest -q ./tests/test_a.py::Case::test_a"),
        ({}, ["tests/test_a.py::Case"], "a or b", "python3 -m pytest -q ./tests/test_a.py::Case -k 'a or b'"),
        (
            workflow("TZ='A B' pytest -m 'not slow' tests"),
            ["tests/test_a.py"],
            "",
            "TZ='A B' python3 -m pytest -q -m 'not slow' ./tests/test_a.py",
        ),
        (
            workflow("python -m unittest discover -s tests"),
            ["tests/test_a.py"],
            "",
            "python3 -m unittest discover -s tests -p test_a.py",
        ),
        ({"manage.py": "import django"}, ["tests/test_a.py::Case"], "", "python3 manage.py test tests.test_a.Case"),
        ({"web/a.js": ""}, ["web"], "", None),
        ({"tests/data.json": ""}, ["tests/data.json"], "", None),
    ],
)
def test_selection(view, files, paths, name, expected):
    project, toolchain = view({"tests/test_a.py": CASE} | files), PythonToolchain()
    assert toolchain.select(project, toolchain.detect(project), paths, name) == expected


OLD = (
    'def f():\n    """É.\n\n    >>> f()\n    1\n    """\n    return 1\n\n'
    "class C:\n    @property\n    def g(self): return 1\n"
)
NEW = (
    'def f():\n    """\n    >>> f()\n    2\n    """\n    return 2\n\n'
    'class C:\n    ">>> 3"\n    def g(self):\n        ">>> 4"\n'
)


@pytest.mark.parametrize("spell", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_doctests_are_exchanged_and_the_code_stays(spell):
    mixed = PythonToolchain().with_tests("a.py", spell(OLD), spell(NEW))
    names = {}
    exec(compile(mixed.encode(), "a.py", "exec"), names)
    assert names["f"]() == 1 and names["f"].__doc__.split() == [">>>", "f()", "2"]
    assert (names["C"].__doc__, names["C"].g.__doc__, names["C"]().g) == (">>> 3", ">>> 4", 1)


def test_a_file_whose_doctests_are_the_same_is_kept():
    with_tests = PythonToolchain().with_tests
    assert with_tests("a.py", OLD, OLD.replace("É.", "Other words.").replace("return 1", "return 5")) == OLD
    assert with_tests("a.py", OLD, "def (>>>") == OLD
    assert with_tests("a.rs", OLD, NEW) is None


def test_a_group_that_names_the_project_installs_the_checkout(detect):
    lists = '[project.optional-dependencies]\nsocks = ["pysocks"]\n[dependency-groups]\ntest = ["Sample[socks]"]\n'
    assert installs(detect(TEST | {"pyproject.toml": PACKAGE + lists})) == ["-e '.[socks]' pytest"]
