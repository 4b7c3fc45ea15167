"""Installs the coding CLIs under .cache/clis, from their makers' packages, at the versions that their plugins pin.

As a program it runs the rest of its command line in a network namespace with nothing but loopback.
"""

import importlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import conda

KINDS = ("claude", "codex", "opencode", "qwen", "goose", "aider", "acp")
CACHE = conda.CACHE / "clis"
RUNTIMES = conda.CACHE / "runtimes"


def program(kind):
    return importlib.import_module(f"deile_plugin_{kind}").deile_workers()[0].program


def folder(kind):
    return CACHE / f"{kind}-{program(kind).version}"


def path():
    """A PATH on which no other copy of these programs can come first."""
    return os.pathsep.join([*(str(folder(kind) / "bin") for kind in KINDS), str(RUNTIMES / "bin"), "/usr/bin", "/bin"])


def _make(place, *commands):
    if not (place / "ready").exists():
        print(f"Installing {place.name}", flush=True)
        shutil.rmtree(place, ignore_errors=True)
        env = os.environ | {"PATH": f"{RUNTIMES / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        for command in commands:
            subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
        (place / "ready").touch()


def _install(kind):
    tool, *_, package = program(kind).install.split()
    if tool == "npm":
        return _make(folder(kind), ["npm", "install", "--global", "--prefix", folder(kind), package])
    uv, python = Path(sys.executable).with_name("uv"), folder(kind) / "bin" / "python"
    venv = [uv, "venv", "-q", "--python", RUNTIMES / "bin" / "python", folder(kind)]
    return _make(folder(kind), venv, [uv, "pip", "install", "-q", "--compile-bytecode", "--python", python, package])


def runtimes():
    """Qwen Code needs that Node, and aider no later Python."""
    return conda.programs(RUNTIMES.name, "nodejs=22", "python=3.12")


def install():
    runtimes()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(_install, KINDS))


if __name__ == "__main__":
    install()
    if sys.argv[1:]:
        os.execvp("bwrap", ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent", *sys.argv[1:]])
