"""`deile setup`."""

import asyncio
import re

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

from deile.api import App, Models, UsageError, with_app
from deile_plugin_repl.install import path
from deile_support.capabilities import ModelChooser

_OLLAMA_PORT = 11434
_MAX_OLLAMA_MODELS = 10
_COMPLETIONS: dict[str, type[ShellComplete]] = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.group(commands=[path])
def setup() -> None:
    """Set up a model, the PATH or shell completion."""


@setup.command()
@with_app
async def model(app: App) -> None:
    """Choose a provider and store its key, or use a running Ollama. No model is called."""
    await set_up_model(app)


@setup.command()
@click.argument("shell", type=click.Choice(list(_COMPLETIONS), case_sensitive=False))
@with_app
async def completion(app: App, shell: str) -> None:
    """Print the completion script. Add to your shell's start-up file: eval "$(deile setup completion bash)" """
    script = _COMPLETIONS[shell](setup, {}, "deile", "_DEILE_COMPLETE").source()
    app.out.result({"script": script}, script)


async def set_up_model(app: App) -> None:
    if not app.out.interactive:
        raise UsageError(
            "The set-up needs a terminal. In a script, export your model provider's API key, such as "
            "ANTHROPIC_API_KEY, or store it with `deile env set NAME VALUE`."
        )
    providers = Models(app).providers
    key_providers = [spec for spec in providers.values() if spec.secrets and spec.models]
    ollama_host = app.settings.credentials((), "OLLAMA_HOST").url or f"127.0.0.1:{_OLLAMA_PORT}"
    ollama_models = await _list_ollama_models(ollama_host) if "ollama" in providers else []
    options = [spec.name for spec in key_providers]
    options += [f"ollama:{name} (running at {ollama_host}; no key)" for name in ollama_models]
    if not options:
        raise UsageError("No provider is installed. See `deile plugins list`.")
    app.out.progress("", "DEILE needs a model. Which provider do you use?")
    index = await app.out.choose("Provider", options)
    if index < len(key_providers):
        await _store_key(app, key_providers[index].secrets[0])
        await ModelChooser.of(app).show_current()
    else:
        app.settings.save_variable("OLLAMA_HOST", ollama_host)
        app.reload()
        await ModelChooser.of(app).use(f"ollama:{ollama_models[index - len(key_providers)]}")


async def _store_key(app: App, variable: str) -> None:
    key = await app.out.ask(f"Paste your {variable}: ", hidden=True)
    if not re.fullmatch(r"[!-~]+", key):
        raise UsageError("A key is one word, without spaces. Nothing was saved. Run `setup` to try again.")
    app.settings.save_variable(variable, key)
    app.reload()
    app.out.progress(f"Saved in {app.home / '.env'}, which only you can read.")


async def _list_ollama_models(host: str) -> list[str]:
    """The names of the models that the Ollama at `host` has. Empty if it does not answer within a second."""
    import httpx  # It is slow to import, and the REPL needs it only on the first run.

    url = host
    if "://" not in host:
        url = f"http://{host}" if ":" in host else f"http://{host}:{_OLLAMA_PORT}"
    try:
        # Ollama is local, so the user's proxy is bypassed.
        async with httpx.AsyncClient(trust_env=False, timeout=1, follow_redirects=True) as client, asyncio.timeout(5):
            response = await client.get(f"{url.rstrip('/')}/api/tags")
        models = response.raise_for_status().json()["models"]
        return [str(entry["name"]) for entry in models][:_MAX_OLLAMA_MODELS]
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, LookupError, TypeError):
        return []
