"""The settings as one checked value. It is read afresh for each decision, so a change needs no restart."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from deile.api import App, UsageError, Verification
from deile.hookspecs import GateSpec, Route, Stage
from deile_plugin_pipeline import config

_T = TypeVar("_T")
# What running a project's tests leaves behind, where the project does not ignore it itself.
_LITTER = "__pycache__/ *.pyc *.egg-info/ .pytest_cache/ .mypy_cache/ .ruff_cache/ .hypothesis/ .coverage .tox/ .venv/"
_LITTER += " node_modules/ .worktrees/ .deile-progress.*"


@dataclass(frozen=True)
class Policy:
    routes: Mapping[Stage, Route]
    gates: tuple[GateSpec, ...]
    terms: str
    """A proof that was made under other terms is made again."""
    protected: tuple[str, ...]
    litter: tuple[str, ...]
    ci: str
    ci_checks: tuple[str, ...]
    ci_settle_s: float
    ci_start_s: float
    ci_timeout_s: float
    merge: str
    refinement: bool
    passes: int
    follow_ups: int
    resume_times: int
    resume_budget_s: float
    resume_pause_s: float
    parallel: int
    poll_s: float
    identity: str
    bot: str

    def retries(self, stage: Stage) -> int:
        return self.routes[stage].retries or 0

    @property
    def reviews(self) -> list[GateSpec]:
        """The usual one has no name."""
        return [GateSpec(""), *(gate for gate in self.gates if gate.review)]


def policy_of(app: App) -> Policy:
    settings = app.settings
    if ignored := sorted(key for key in settings.withheld if key.startswith(("pipeline.", "forge.", "verify."))):
        # Going on without them could merge on a weaker proof than the project asks for.
        raise UsageError(f"This project sets {', '.join(ignored)}. Read its settings, then run `deile trust`.")
    parallel, identity = settings[config.PARALLEL], settings[config.IDENTITY]
    if not re.fullmatch(r"[\w-]{1,32}", identity, re.ASCII):
        raise UsageError(f"{config.IDENTITY.key} takes up to 32 letters, digits, hyphens and underscores.")
    gates = tuple(app.catalog.gates(settings).values())
    routes = {stage: _route(app, stage) for stage in config.STAGES}
    programs = [
        app.catalog.worker(rung.worker).program for route in routes.values() for rung in (route, *route.fallbacks)
    ]
    # A reviewing CLI obeys these files of the very change that it judges.
    steering = {glob for program in programs if program for path in program.config for glob in (path, f"*/{path}")}
    protected = (*settings[config.PROTECTED], *sorted(steering))
    gate_commands = [(gate.name, gate.command) for gate in gates if gate.command]
    terms = [Verification.of(app).settings_digest(), protected, *gate_commands]
    return Policy(
        routes=routes,
        protected=protected,
        litter=(*_LITTER.split(), *sorted({line for program in programs if program for line in program.litter})),
        gates=gates,
        terms=digest(terms),
        ci=settings[config.CI],
        ci_checks=settings[config.CI_CHECKS],
        ci_settle_s=settings[config.CI_SETTLE],
        ci_start_s=settings[config.CI_START],
        ci_timeout_s=settings[config.CI_TIMEOUT],
        merge=settings[config.MERGE],
        refinement=settings[config.REFINEMENT],
        passes=settings[config.PASSES],
        follow_ups=min(5, settings[config.FOLLOW_UPS]),
        resume_times=settings[config.RESUME_TIMES],
        resume_budget_s=settings[config.RESUME_BUDGET],
        resume_pause_s=settings[config.RESUME_PAUSE],
        parallel=2 if parallel == "auto" else parallel,
        poll_s=settings[config.POLL],
        identity=identity,
        bot=str(settings[app.catalog.settings["forge.bot_login"]]).lstrip("@").lower(),
    )


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _route(app: App, stage: Stage) -> Route:
    """Limits that the resolver leaves open come from the stage's setting, and then from the general one."""
    settings = app.settings
    if (route := app.catalog.route(stage, settings)) is None:
        raise UsageError(f"No plugin chose a worker for the stage {stage}.")

    def timed(rung: Route) -> Route:
        usual = None if settings.source(config.TIMEOUT.key) else app.catalog.worker(rung.worker).timeout_s
        return replace(
            rung, timeout_s=_first(route.timeout_s, settings[config.TIMEOUTS[stage]], usual, settings[config.TIMEOUT])
        )

    return replace(
        timed(route),
        fallbacks=tuple(map(timed, route.fallbacks)),
        retries=_first(route.retries, settings[config.STAGE_RETRIES[stage]], settings[config.RETRIES]),
        cost_cap_usd=_first(route.cost_cap_usd, settings[config.CAPS[stage]], settings[config.CAP]),
    )


def _first(*values: _T | None) -> _T | None:
    return next((value for value in values if value is not None), None)
