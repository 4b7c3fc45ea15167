"""The core's own settings."""

from collections.abc import Mapping
from typing import Any

from deile.hookspecs import Setting

Strings = tuple[str, ...]
EFFORTS = ("auto", "off", "none", "minimal", "low", "medium", "high", "xhigh", "max", "ultracode")

PROFILE = Setting(
    "profile.name",
    str,
    "autonomous_agent",
    "A set of defaults. `enterprise` requires the sandbox, and a person's yes for each merge",
    choices=("autonomous_agent", "enterprise"),
)
TRUSTED = Setting[Strings]("trust.project_layer_dirs", Strings, (), "Trusted project folders, kept by `deile trust`")
DISABLED = Setting[Strings]("plugins.disabled", Strings, (), "Plugins that are not loaded, kept by `deile plugins`")
EXPORTS = Setting[Mapping[str, str]](
    "env.exports",
    dict[str, str],
    {},
    "Variables, weaker than those of `DEILE_HOME/.env`. Only your own file can set it",
)
DEBUG = Setting("debug.enabled", bool, False, "Show a traceback with each error", variables=("DEILE_DEBUG",))

MODEL = Setting[str | None](
    "model.preferred",
    str,
    None,
    "`provider:model`, as `--model`. Without it, routing chooses",
    variables=("DEILE_PREFERRED_MODEL",),
    harmless=True,
)
FALLBACKS = Setting[Strings]("model.fallbacks", Strings, (), "Models to try, in order, when a named model fails")
TIER = Setting("model.tier", int, 2, "Where routing starts: 1 is the most able, 4 the cheapest", minimum=1)
STRATEGY = Setting(
    "model.strategy",
    str,
    "task_optimized",
    "How routing orders the models of a tier",
    choices=("task_optimized", "cost_optimized", "round_robin", "least_busy"),
    harmless=True,
)
EFFORT = Setting(
    "model.reasoning_effort",
    str,
    "auto",
    "How hard the model thinks, unless `--effort` or the session says otherwise",
    choices=EFFORTS,
    variables=("DEILE_REASONING_EFFORT",),
    harmless=True,
)
CATALOG = Setting[Mapping[str, Any]](
    "model.catalog",
    "deile._models.models:Overrides",
    {},
    "By `provider:model`: `tier`, `window`, `max_output`, and `input`, `output`, `cached` and `cache_write` prices",
    additive=True,
)
MAX_OUTPUT = Setting("model.max_output_tokens", int, 32_000, "The longest reply that is asked for", minimum=16)
RETRIES = Setting("model.max_retries", int, 3, "Further tries of a call that failed for a passing reason", minimum=0)
RETRY_DELAY = Setting("model.retry_delay_s", float, 0.5, "The first wait between tries; it doubles", minimum=0)
RETRY_WAIT = Setting("model.max_retry_wait_s", float, 60.0, "The longest Retry-After that is waited out", minimum=0)
SILENCE = Setting("model.timeout_s", float, 600.0, "How long a model may stay silent in a call", minimum=0.1)

RUN_CAP = Setting[float | None]("budget.run_usd", float, None, "The cap on one command, as `--max-cost`", minimum=0)
SESSION_CAP = Setting("budget.session_usd", float, 10.0, "The cap on one session", minimum=0)
DAILY_CAPS = Setting[Mapping[str, float]](
    "budget.daily_usd", "deile._models.meter:Amounts", {}, "By provider, the cap on a UTC day", additive=True
)
MONTHLY_CAPS = Setting[Mapping[str, float]](
    "budget.monthly_usd", "deile._models.meter:Amounts", {}, "By provider, the cap on a UTC month", additive=True
)
BUDGET_POLICY = Setting(
    "budget.policy",
    str,
    "block",
    "At a session, daily or monthly cap: stop, or warn and go on. The caps on a run and on an issue always stop",
    choices=("block", "allow"),
)

MAX_STEPS = Setting(
    "agent.max_tool_iterations",
    int,
    100,
    "The most model calls in one turn",
    minimum=1,
    variables=("DEILE_MAX_TOOL_ITERATIONS",),
    harmless=True,
)

PERSONA = Setting("agent.persona", str, "developer", "The persona, unless `--persona` or the session says otherwise")

GUARD_OFF = Setting(
    "loop_guard.disabled", bool, False, "Let a model repeat itself", variables=("DEILE_LOOP_GUARD_DISABLE",)
)
GUARD_WARN = Setting(
    "loop_guard.repeat_threshold", int, 3, "The same call with the same result, so often, draws a warning", minimum=2
)
GUARD_STOP = Setting("loop_guard.no_progress", int, 6, "So many repeated calls in a row end the turn", minimum=2)

ALLOW = Setting[Strings]("permissions.allow", Strings, (), "Rules for calls that need no question", additive=True)
ASK = Setting[Strings]("permissions.ask", Strings, (), "Rules for calls that always ask", additive=True, harmless=True)
DENY = Setting[Strings]("permissions.deny", Strings, (), "Rules for calls that never run", additive=True, harmless=True)

SANDBOX = Setting(
    "sandbox.mode",
    str,
    "auto",
    "`auto` confines commands where the system can and says so where it cannot; `on` refuses to run them unconfined",
    choices=("auto", "on", "off"),
    profiles={"enterprise": "on"},
)
NETWORK = Setting("sandbox.network", bool, True, "Whether confined commands can use the network")
WRITABLE = Setting[Strings]("sandbox.writable", Strings, (), "More folders that commands may write", additive=True)
PASSED = Setting[Strings](
    "sandbox.pass_env", Strings, (), "Variables that commands see although they are named like secrets", additive=True
)

FORGE = Setting(
    "forge.kind", str, "auto", "The forge plugin to use; `auto` goes by the host of `origin`, then by `forge.repo`"
)
REPO = Setting[str | None]("forge.repo", str, None, "The repository's path or URL, if it is not that of `origin`")
OLD_REPO = Setting[str | None]("pipeline.repo", str, None, "An older name of `forge.repo`")
BOT = Setting("forge.bot_login", str, "@deile-one", "The name that people mention or assign to call DEILE")
FORGE_TIMEOUT = Setting("forge.timeout_s", float, 30.0, "The time that one request to a forge may take", minimum=0.1)
FORGE_DELAY = Setting("forge.retry_delay_s", float, 0.5, "The first wait between tries; it doubles", minimum=0)

ALL = tuple(value for value in list(globals().values()) if isinstance(value, Setting))
