from deile.hookspecs import ToolchainSpec, hookimpl

DEILE_API = 1

MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", "Pipfile", "manage.py", "requirements.txt", "pytest.ini")


@hookimpl
def deile_toolchains() -> list[ToolchainSpec]:
    return [
        ToolchainSpec(
            "python",
            "deile_plugin_python.toolchain:PythonToolchain",
            markers=MARKERS,
            variables=("PYENV_*", "PYTHONUTF8", "PIP_*INDEX_URL", "PIP_CERT", "UV_*INDEX*", "UV_PYTHON*"),
            home_paths=("~/.local/lib", "~/.local/share/uv/python", "~/.cache/ms-playwright"),
            hosts=("pypi.org", "files.pythonhosted.org"),
        )
    ]
