"""`deile setup path`: putting `deile` on the PATH."""

import json
import os
import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

import click

from deile.api import App, DeileError, UsageError, run, with_app

_EXPORT = 'export PATH="$HOME/.local/bin:$PATH"'
_START_UP = {
    "bash": (".bashrc", _EXPORT),
    "zsh": (".zshrc", _EXPORT),
    "fish": (".config/fish/config.fish", "fish_add_path ~/.local/bin"),
}


@click.command()
@click.option(
    "--install-mode",
    "mode",
    default="local",
    type=click.Choice(["local", "global"], case_sensitive=False),
    help="`local` links to this installation. `global` makes one of its own, which outlives this folder.",
)
@with_app
async def path(app: App, mode: str) -> None:
    """Link ~/.local/bin/deile, and add that folder to your shell's PATH if it is missing."""
    link = Path.home() / ".local/bin/deile"
    if link.exists() and not link.is_symlink():
        raise UsageError(f"{link} exists, and is not a link. Move it away first.")
    program = await _own_installation(app) if mode == "global" else Path(sysconfig.get_path("scripts"), "deile")
    if not program.is_file():
        raise UsageError(f"There is no {program} to link to. Use --install-mode global.")
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(program)
    lines = [f"Linked {link} to {program}."]
    if str(link.parent) not in os.get_exec_path():
        name, line = _START_UP.get(Path(os.environ.get("SHELL", "")).name, (".profile", _EXPORT))
        (start_up := Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
        with start_up.open("a+b") as file:
            file.seek(0)
            if line.encode() not in file.read():
                file.write(f"\n{line}\n".encode())
        lines.append(f"{start_up} puts that folder on the PATH. Open a new shell.")
    app.out.result({"link": link, "program": program}, *lines)


async def _own_installation(app: App) -> Path:
    """From the folder, wheel or git URL that this one came from. Never from an index, where the name is not ours."""
    origin = json.loads(distribution("deile").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        raise UsageError("There is no record of where this DEILE came from. Use --install-mode local.")
    source = f"git+{origin['url']}@{origin['vcs_info']['commit_id']}" if "vcs_info" in origin else origin["url"]
    source += f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    venv = Path.home() / ".local/share/deile/venv"
    app.out.progress(f"Installing {source} in {venv}")
    for argv in ([sys.executable, "-m", "venv", str(venv)], [str(venv / "bin/pip"), "install", "--no-compile", source]):
        if not (done := await run(argv, cwd=Path.home(), env=app.env, timeout=1800)).ok:
            raise DeileError(f"The installation failed:\n{done.text.strip()[-2000:]}")
    return venv / "bin/deile"
