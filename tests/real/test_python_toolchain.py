"""The Python toolchain with real installers and packages, from the package index."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

soak = pytest.mark.soak
BUGGY, FIXED = "def larger(a, b):\n    return a\n", "def larger(a, b):\n    return max(a, b)\n"
FIRST = "import six\nfrom sample import larger\n\ndef test_first():\n    assert larger(2, 1) == 2\n"
SECOND = "from sample import larger\n\ndef test_second():\n    assert larger(1, 2) == 2\n"
PROJECT = '[project]\nname = "sample"\nversion = "1"\nrequires-python = ">=3.11"\n'
HATCH = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
POETRY = """[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
[tool.poetry]
name = "sample"
version = "1"
[tool.poetry.dependencies]
python = "^3.11"
[tool.poetry.group.test]
optional = true
[tool.poetry.group.test.dependencies]
"""
UV = str(Path(sys.executable).with_name("uv"))


def verify(user, code, *options):
    ran = user.deile("verify", "--json", *options)
    assert ran.code == code, ran.stdout + ran.stderr
    return ran


def prove_fix(user, files, source, fixed=FIXED):
    """The test passes only if it imports the change, and fails on the old code only if it imports that."""
    base = user.commit({source: BUGGY, "tests/test_first.py": FIRST} | files)
    user.commit({source: fixed, "tests/test_second.py": SECOND})
    ran = verify(user, 0, "--base", base, "--bug")
    assert ran.result["tests"] == {"passed": 2, "failed": 0, "error": 0, "skipped": 0}
    return ran


def run(user, *argv):
    subprocess.run(argv, cwd=user.project, env=user.env, check=True, capture_output=True)


def test_a_src_layout_with_an_extra_and_a_generated_version_file(online):
    manifest = HATCH.replace('"hatchling"]', '"hatchling", "hatch-vcs"]') + (
        '[project]\nname = "sample"\ndynamic = ["version"]\noptional-dependencies.tests = ["six"]\n'
        '[tool.hatch]\nversion.source = "vcs"\nbuild.hooks.vcs.version-file = "src/sample/_version.py"\n'
    )
    files = {"pyproject.toml": manifest, "tests/conftest.py": "import sample._version\n"}
    prove_fix(online, files, "src/sample/__init__.py")

    base = online.git("rev-parse", "HEAD")
    assert "Setting up" not in verify(online, 0).stderr
    online.commit({"pyproject.toml": manifest.replace('["six"]', '["six", "idna"]')})
    assert "idna" in verify(online, 1, "--base", base).stdout


@soak
def test_setuptools_with_a_mapped_directory_and_a_tox_list(online):
    script = "from setuptools import setup\nsetup(name='sample', packages=['sample'], package_dir={'sample': 'lib'})\n"
    prove_fix(online, {"setup.py": script, "tox.ini": "[testenv]\ndeps = six\n"}, "lib/__init__.py")


@soak
def test_a_neighbouring_package_is_the_checkouts_own(online):
    files = {"requirements.txt": "six\n./libs/sample\n", "libs/sample/pyproject.toml": HATCH + PROJECT}
    prove_fix(online, files, "libs/sample/sample/__init__.py")


@soak
def test_a_change_to_an_extension_module_is_compiled(online, needs):
    needs("cc")
    source = """#include <Python.h>
static PyObject *larger(PyObject *self, PyObject *args) {
    long a, b;
    return PyArg_ParseTuple(args, "ll", &a, &b) ? PyLong_FromLong(RESULT) : NULL;
}
static PyMethodDef methods[] = {{"larger", larger, METH_VARARGS, NULL}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "sample", NULL, -1, methods};
PyMODINIT_FUNC PyInit_sample(void) { return PyModule_Create(&module); }
"""
    script = (
        "from setuptools import Extension, setup\n"
        "setup(name='sample', install_requires=['six'], ext_modules=[Extension('sample', ['sample.c'])])\n"
    )
    files = {"setup.py": script, "sample.c": source.replace("RESULT", "a")}
    prove_fix(online, files, "sample.c", source.replace("RESULT", "a > b ? a : b"))


@soak
def test_a_uv_lock_is_followed_and_must_be_up_to_date(online):
    manifest = HATCH + PROJECT + '[dependency-groups]\ntest = ["six==1.16.0"]\n'
    online.write({"pyproject.toml": manifest})
    run(online, UV, "lock")
    manifest = manifest.replace("==1.16.0", "")
    online.write({"pyproject.toml": manifest})
    run(online, UV, "lock")
    files = {
        "pyproject.toml": manifest,
        "uv.lock": (online.project / "uv.lock").read_text(),
        "tests/conftest.py": "import six\nassert six.__version__ == '1.16.0'\n",
    }
    prove_fix(online, files, "src/sample/__init__.py")

    online.commit({"pyproject.toml": manifest.replace('"six"', '"six", "idna"')})
    assert "needs to be updated" in verify(online, 1).stdout


@soak
def test_poetry_is_fetched_and_its_lock_must_be_up_to_date(online):
    manifest = POETRY + 'six = "^1.16"\n'
    online.write({"pyproject.toml": manifest})
    run(online, UV, "tool", "run", "poetry", "lock")
    files = {"pyproject.toml": manifest, "poetry.lock": (online.project / "poetry.lock").read_text()}
    prove_fix(online, files, "src/sample/__init__.py")

    online.commit({"pyproject.toml": manifest + 'idna = "*"\n'})
    assert "poetry lock" in verify(online, 1).stdout


@soak
def test_django_reports_each_test(online):
    manage = (
        "import os, sys\nfrom django.core.management import execute_from_command_line\n"
        "os.environ['DJANGO_SETTINGS_MODULE'] = 'settings'\nexecute_from_command_line(sys.argv)\n"
    )
    settings = "SECRET_KEY = 'x'\nDATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': 'db'}}\n"
    case = "from django.test import TestCase\nfrom shop import larger\n\nclass Case(TestCase):\n"
    case += "    def test_first(self):\n        self.assertEqual(larger(2, 1), 2)\n"
    files = {"manage.py": manage, "settings.py": settings, "requirements.txt": "django\n"}
    base = online.commit(files | {"shop/__init__.py": BUGGY, "shop/tests.py": case})
    second = "    def test_second(self):\n        self.assertEqual(larger(1, 2), 2)\n"
    online.commit({"shop/__init__.py": FIXED, "shop/tests.py": case + second})
    assert "shop/tests.py::Case::test_second" in verify(online, 0, "--base", base, "--bug").stdout


@pytest.mark.soak
def test_the_users_pip_settings_hold_and_tests_cannot_read_them(workspace, tmp_path):
    with zipfile.ZipFile(tmp_path / "private_package-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("private_package/__init__.py", "")
        wheel.writestr(
            "private_package-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: private-package\nVersion: 1\n"
        )
        wheel.writestr(
            "private_package-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("private_package-1.dist-info/RECORD", "")
    settings = workspace.home / ".config" / "pip" / "pip.conf"
    settings.parent.mkdir(parents=True)
    settings.write_text(f"[global]\nno-index = true\nfind-links = {tmp_path}\n")
    case = f"""import contextlib, pathlib, unittest, private_package

class Case(unittest.TestCase):
    def test_settings_are_hidden(self):
        with contextlib.suppress(OSError):
            self.assertEqual(pathlib.Path({str(settings)!r}).read_text(), "")
"""
    files = {"AGENTS.md": "`python -m unittest`\n", "requirements.txt": "private-package\n", "test_a.py": case}
    workspace.commit(files)
    assert verify(workspace, 0).result["tests"] == {"passed": 1, "failed": 0, "error": 0, "skipped": 0}

    workspace.commit({"requirements.txt": "private-package==2\n"})
    assert "No matching distribution found for private-package==2" in verify(workspace, 1).stdout
