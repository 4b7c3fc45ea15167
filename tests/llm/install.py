"""Put llama.cpp's server and SmolLM2-135M under .cache/llm. What is already there is kept."""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / ".cache" / "llm"
SERVER = CACHE / "llama.cpp" / "bin" / "llama-server"
MODEL = CACHE / "smollm2-135m.gguf"


def run(*command):
    if subprocess.run(command).returncode:
        sys.exit(f"This failed: {' '.join(map(str, command))}")


def install_server():
    prefix = SERVER.parents[1]
    shutil.rmtree(prefix, ignore_errors=True)
    if manager := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        run(manager, "create", "-yq", "-p", prefix, "--override-channels", "-c", "conda-forge", "llama.cpp>=9222=cpu*")
    elif installed := shutil.which("llama-server"):
        SERVER.parent.mkdir(parents=True)
        SERVER.symlink_to(installed)
    else:
        sys.exit("Put micromamba, conda or llama-server on PATH, and run `make test-llm` again.")
    (CACHE / "server-ready").touch()


def install_model():
    tools, uv = CACHE / "converter", (sys.executable, "-m", "uv")
    run(*uv, "venv", "-q", "--clear", "--python", sys.executable, tools)
    run(*uv, "pip", "install", "-q", "--python", tools, "gguf>=0.19,<1", "huggingface_hub")
    run(tools / "bin" / "python", HERE / "convert.py", MODEL)
    shutil.rmtree(tools)


if __name__ == "__main__":
    CACHE.mkdir(parents=True, exist_ok=True)
    if not (SERVER.exists() and (CACHE / "server-ready").exists()):
        install_server()
    if not MODEL.exists():
        install_model()
