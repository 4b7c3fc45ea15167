"""What a CLI can work on: logins of its own, or an API key. One that has run dry rests, also across restarts."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from deile.api import App, Model, Models, ProviderError, UsageError
from deile.hookspecs import Program, WorkerSpec
from deile_plugin_fleet import config

KEY = "key"


@dataclass(frozen=True)
class Account:
    name: str
    """`key`, a folder as the user wrote it, or the variable that holds a token."""
    folder: Path | None = None
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def metered(self) -> bool:
        return self.name == KEY

    def __str__(self) -> str:
        return "the API key" if self.metered else self.name


def accounts(app: App, spec: WorkerSpec, program: Program) -> list[Account]:
    """In the order to use them. Whoever has a login gets the paid key only by listing it."""
    profiles = {name.strip().lower(): listed for name, listed in app.settings[config.PROFILES].items()}
    names = [name.strip() for kind in (spec.name, *spec.aliases) for name in profiles.get(kind, ())]
    tokens = {name: token for name in spec.secrets if (token := app.settings.variables(name).get("", "").strip())}
    if not names and tokens:
        return [Account(name, variables={name: token}) for name, token in tokens.items()]
    if not names and app.settings.variables("DEILE_").get(f"{config.upper(spec)}_AUTH", "").strip().lower() == "oauth":
        names = [program.login or ""]
    found = []
    for name in names or [KEY]:
        if name.lower() == KEY:
            found.append(Account(KEY))
        elif not program.login:
            raise UsageError(f"{spec.name} has no login of its own. Take it out of {config.PROFILES.key}.")
        elif not (folder := Path(name).expanduser()).is_absolute() or not folder.is_dir():
            raise UsageError(f"The profile {name} of {spec.name} is not the full path of a folder. Log in there first.")
        elif Path.home().resolve().is_relative_to(folder.resolve()):
            raise UsageError(f"The profile {name} would let {spec.name} write your home. Name its own folder.")
        else:
            found.append(Account(name, folder.resolve()))
    return found


def model_for(app: App, spec: WorkerSpec, program: Program, named: str | None) -> Model:
    """For the API key: the named model, or else the user's usual one or the nearest that this CLI can reach."""
    models = Models(app)
    usable = [name for name, provider in models.providers.items() if provider.taps.keys() & program.apis]
    provider, slash, rest = (named or "").partition("/")
    if named:
        model = models.route(f"{provider}:{rest}" if slash and provider in models.providers else named)[0]
        if model.provider not in usable:
            raise UsageError(f"{spec.name} cannot reach {model}. Give it a model of {', '.join(usable)}.")
        return model
    settings, known = app.settings, app.catalog.settings
    preferred, tier = settings[known["model.preferred"]], settings[known["model.tier"]]
    listed = [model for model in models.listed() if model.tier]
    listed.sort(key=lambda model: (models.providers[model.provider].last_resort, model.tier != tier, model.tier))
    for model in [*([models.find(str(preferred))] if preferred else []), *listed]:
        if model.provider in usable and models.active(model.provider):
            return model
    keys = [provider.secrets[0] for provider in map(models.providers.__getitem__, usable) if provider.secrets]
    login = f", or a login of its own in {config.PROFILES.key}" if program.login else ""
    raise UsageError(f"{spec.name} needs {' or '.join(keys) or 'a provider that it can reach'}{login}.")


def identity(app: App, account: Account, model: Model | None, failure: str) -> str:
    """What rests. A new key or token is a new account, and so is tried at once. A key's rate limits are by model."""
    name, secret = account.name, "".join(account.variables.values())
    if model:
        provider = Models(app).providers[model.provider]
        given = app.settings.credentials(provider.secrets, provider.url_variable)
        name, secret = f"{model if failure == 'rate_limit' else model.provider} {KEY}", f"{given.key} {given.url}"
    return f"{name}#{hashlib.sha256(secret.encode(errors='replace')).hexdigest()[:8]}"


@dataclass(frozen=True)
class Rest:
    account: str
    error: ProviderError
    until: float

    def __str__(self) -> str:
        why = {"auth": "was refused", "credit": "has no credit"}.get(self.error.failure, "is at its rate limit")
        until = f"{datetime.fromtimestamp(self.until, UTC):%Y-%m-%d %H:%M} UTC"
        return f"{self.account.rpartition('#')[0]} {why}, and rests until {until}: {str(self.error).rstrip('.')}."


async def rests(app: App, worker: str) -> dict[str, Rest]:
    rows = await app.store.query("SELECT * FROM fleet_rests WHERE worker = ? AND until > ?", worker, time.time())
    return {
        row["account"]: Rest(row["account"], ProviderError(row["failure"], row["reason"]), row["until"]) for row in rows
    }


async def lay_off(app: App, worker: str, account: str, error: ProviderError) -> Rest:
    until = time.time() + (app.settings[config.REST] if error.retry_after is None else error.retry_after)
    row = worker, account, error.failure, app.redact(str(error)), until
    await app.store.query("INSERT OR REPLACE INTO fleet_rests VALUES (?, ?, ?, ?, ?)", *row)
    return Rest(account, error, until)


async def wake(app: App, worker: str | None) -> int:
    rows = await app.store.query("DELETE FROM fleet_rests WHERE worker = coalesce(?, worker) RETURNING until", worker)
    return sum(row["until"] > time.time() for row in rows)
