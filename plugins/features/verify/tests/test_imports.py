"""The `imports` check, through `deile verify`. The cases are model-written."""

import json

import pytest

PYPROJECT = """
[project]
name = "shop"
version = "1"
dependencies = ["PyYAML", "python-dateutil>=2", "celery[redis]", "google-cloud-storage", "markdown-it-py", "pytest"]
optional-dependencies = { images = ["Pillow"], test = ["hypothesis"] }
[dependency-groups]
dev = ["ruff", "types-toml"]
"""
PACKAGE = {
    "name": "shop",
    "dependencies": {"express": "4", "@acme/ui": "1"},
    "peerDependencies": {"react": "18"},
    "optionalDependencies": {"fsevents": "2"},
    "devDependencies": {"chai": "4", "type-fest": "4"},
    "engines": {"vscode": "1"},
}


@pytest.fixture
def undeclared(project, workspace):
    """What the check names. Nothing is installed, so only the imports are judged."""
    workspace.configure({"pipeline.setup": [], "pipeline.verify": ["true"]})

    def check(base, change):
        workspace.commit(base)
        project.prove(change)
        [found] = [check for check in project.result["checks"] if check["name"] == "imports"]
        assert (found["outcome"] == "failed") == bool(found["names"])
        check.text = found["text"]
        return sorted(found["names"])

    return check


def test_an_import_in_a_branch_that_no_test_runs_fails_a_project_with_no_settings(project):
    fixed = "def double(n):\n    if n is None:\n        import numpy\n    return n * 2\n"
    code, checks = project.prove({**project.fix, "calc.py": fixed}, "--bug")
    assert code == 1 and "does not declare: numpy (calc.py)" in checks["imports", "failed"]


def test_python_imports_that_work_only_by_luck(undeclared):
    base = {
        "pyproject.toml": PYPROJECT,
        "requirements-dev.txt": "freezegun\n",
        "tests/test_a.py": "import pluggy\n",
        "shop/old.py": "try:\n    import ujson\nexcept ImportError:\n    pass\n",
    }
    change = {
        "shop/a.py": "\ufeffimport kombu.utils\r\ndef f(x):\r\n    if x:\r\n        from hypothesis import given\r\n",
        "shop/b.py": "import freezegun, pluggy, ujson, toml\nimport importlib\nimportlib.import_module('lxml.etree')\n",
        "shop/requests.py": "try:\n    import requests\nexcept KeyError:\n    pass\n",
        "tests/test_b.py": "import iniconfig\n",
    }
    assert undeclared(base, change) == [
        *("freezegun (shop/b.py)", "hypothesis (shop/a.py)", "iniconfig (tests/test_b.py)", "kombu (shop/a.py)"),
        *("lxml (shop/b.py)", "pluggy (shop/b.py)", "requests (shop/requests.py)", "toml (shop/b.py)"),
        "ujson (shop/b.py)",
    ]
    assert "only for development: hypothesis (shop/a.py), freezegun (shop/b.py)." in undeclared.text


def test_honest_python_imports(undeclared):
    base = {
        "pyproject.toml": PYPROJECT,
        "requirements/prod.txt": "-r base.txt\n",
        "requirements/base.txt": "scikit-learn==1.5  # models\n",
        "environment.yml": "dependencies:\n  - gdal\n",
        "tox.ini": "[testenv]\ndeps = pluggy\n",
        "src/shop/old.py": "import kombu\n",
        "libs/billing/pyproject.toml": '[tool.poetry]\nname = "billing"\n[tool.poetry.dependencies]\nstripe = "*"\n',
        "libs/billing/billing/__init__.py": "",
    }
    guarded = (
        "import contextlib, sys, typing\nif typing.TYPE_CHECKING:\n    import pandas\n"
        "try:\n    import ujson\nexcept ImportError:\n    import simplejson\ndef f():\n    import ujson\n"
        "with contextlib.suppress(ModuleNotFoundError):\n    import uvloop\n"
        "if sys.version_info < (3, 11):\n    import tomli\n"
    )
    change = {
        "src/shop/a.py": "import yaml, dateutil.tz, redis, google.cloud, markdown_it, PIL, sklearn, gdal, kombu\n",
        "src/shop/b.py": "import os, distutils, shop.a, billing\nfrom . import a\n'import nothing'\n",
        "src/shop/c.py": guarded,
        "src/shop/d.py": "import py\n",  # Only pytest's installed files show that it has this module.
        "libs/billing/billing/pay.py": "import stripe, billing\n",
        "tests/test_a.py": "import hypothesis, pluggy, kombu\ndef test_a():\n    import written_by_the_test\n",
        "docs/conf.py": "import sphinx\n",
        "fetch.py": "# /// script\n# dependencies = ['httpx']\n# ///\nimport httpx\n",
    }
    assert undeclared(base, change) == []


def test_a_moved_file_keeps_its_imports_but_another_package_gets_none(undeclared):
    manifest = '[project]\nname = "{}"\nversion = "1"\ndependencies = ["{}"]\n'
    base = {
        "api/pyproject.toml": manifest.format("api", "flask"),
        "api/api/old.py": "import werkzeug\n",
        "cli/pyproject.toml": manifest.format("cli", "click"),
    }
    change = {"api/api/new.py": "import werkzeug\n", "cli/cli/main.py": "import click, flask, werkzeug\n"}
    assert undeclared(base, change) == ["flask (cli/cli/main.py)", "werkzeug (cli/cli/main.py)"]


def test_node_imports_that_work_only_by_luck(undeclared):
    change = {
        "lib/a.js": "\ufeffconst qs = require('qs');\r\nexports.f = async () => (await import('@x/y/z')).default;\r\n",
        "lib/b.ts": "import { expect, type A } from 'chai';\nexpect(1);\nexport * from 'debug';\nimport 'ms';\n",
        "lib/c.jsx": "import Icon from 'icons';\nexport default () => <Icon />;\n",
        "lib/uuid.js": "module.exports = require('uuid');\n",
    }
    assert undeclared({"package.json": json.dumps(PACKAGE), "test/a.js": "require('qs');\n"}, change) == [
        *("@x/y (lib/a.js)", "chai (lib/b.ts)", "debug (lib/b.ts)", "icons (lib/c.jsx)", "ms (lib/b.ts)"),
        *("qs (lib/a.js)", "uuid (lib/uuid.js)"),
    ]


def test_a_node_test_may_not_import_what_is_only_installed(undeclared, workspace):
    workspace.configure({"pipeline.setup": ["mkdir -p node_modules/qs && touch node_modules/qs/index.js"]})
    change = {"test/a.js": "require('qs');\nrequire('mocked');\n"}
    assert undeclared({"package.json": json.dumps(PACKAGE)}, change) == ["qs (test/a.js)"]


def test_honest_node_imports(undeclared):
    base = {
        "package.json": json.dumps(PACKAGE | {"workspaces": ["packages/*"]}),
        "tsconfig.json": '// Aliases\n{"compilerOptions": {"baseUrl": "src", "paths": {"@app/*": ["*"], "db": ["x"]}}}',
        "src/models/user.ts": "import 'qs';\n",
        "packages/core/package.json": json.dumps({"name": "@shop/core"}),
        "packages/web/package.json": json.dumps({"scripts": {"build": "vite build"}, "devDependencies": {"vue": "3"}}),
    }
    types = (
        "import type { A } from 'a';\nimport { type B } from 'b';\nimport { Simplify } from 'type-fest';\n"
        "export type { C } from 'c';\nimport * as d from 'd';\nlet x: Simplify<A | B | d.D | import('e').E>;\n"
    )
    allowed = "fs/promises node:test express/lib @acme/ui react fsevents vscode shop @shop/core @app/x db models/user"
    change = {
        "src/a.ts": "".join(f"import '{name}';\n" for name in [*allowed.split(), "qs", "./b", "#x", "@/x", "~/x"]),
        "src/b.ts": types,
        "src/c.js": "try { require('ws') } catch {}\nimport('sharp').catch(f);\n// require('x')\nrequire(x);\n",
        "test/a.js": "require('chai');\nrequire('mocked');\n",
        "packages/web/src/main.js": "import 'vue';\n",
        "eslint.config.js": "import 'globals';\n",
    }
    assert undeclared(base, change) == []
