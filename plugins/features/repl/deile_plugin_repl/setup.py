"""`deile setup`."""

import asyncio
import json
import re
import urllib.request
from contextlib import suppress
from http.client import HTTPException

import click
from click.shell_completion import get_completion_class

from deile.api import App, Models, UsageError, run_command, with_app
from deile_plugin_repl.install import path

_OLLAMA = "127.0.0.1:11434"


@click.group(commands=[path])
def setup() -> None:
    """Set up a model, the PATH or shell completion."""


@setup.command()
@with_app
async def model(app: App) -> None:
    """Choose a provider and store its key, or use a running Ollama. It calls no model."""
    if not app.out.interactive:
        raise UsageError("The set-up needs a terminal. Without one, export a key, or use `deile env set NAME VALUE`.")
    providers = Models(app).providers
    keyed = [spec for spec in providers.values() if spec.secrets and spec.models]
    host = app.settings.credentials((), "OLLAMA_HOST").url or _OLLAMA
    local = await asyncio.to_thread(_ollama_models, host) if "ollama" in providers else []
    options = [spec.name for spec in keyed] + [f"ollama:{name} (running at {host}; no key)" for name in local]
    if not options:
        raise UsageError("No provider is installed. See `deile plugins list`.")
    app.out.progress("", "DEILE needs a model. Which provider do you use?")
    if (index := await app.out.choose("Provider", options)) < len(keyed):
        key = await app.out.ask(f"Paste your {keyed[index].secrets[0]}: ", hidden=True)
        if not re.fullmatch(r"[!-~]+", key):
            raise UsageError("A key is one word, without spaces. Nothing was saved; `setup` starts again.")
        app.settings.save_variable(keyed[index].secrets[0], key)
        app.reload()
        app.out.progress(f"Saved in {app.home / '.env'}, which only you can read.")
        await run_command(app, "model", "current")
    else:
        app.settings.save_variable("OLLAMA_HOST", host)
        app.reload()
        await run_command(app, "model", "use", f"ollama:{local[index - len(keyed)]}")


@setup.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@with_app
async def completion(app: App, shell: str) -> None:
    """Print the completion script. In your shell's start-up file: eval "$(deile setup completion bash)" """
    kind = get_completion_class(shell)
    assert kind
    script = kind(setup, {}, "deile", "_DEILE_COMPLETE").source()
    app.out.result({"script": script}, script)


def _ollama_models(host: str) -> list[str]:
    address = host if "://" in host else f"http://{host}{'' if ':' in host else ':11434'}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    no_ollama = suppress(OSError, HTTPException, ValueError, LookupError, TypeError)
    with no_ollama, direct.open(f"{address.rstrip('/')}/api/tags", timeout=1) as answer:
        return [str(found["name"]) for found in json.loads(answer.read(1_000_000))["models"]][:10]
    return []
