"""The pipeline's settings."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from deile.hookspecs import Setting, Stage

Strings = tuple[str, ...]
STAGES: tuple[Stage, ...] = get_args(Stage)
KNOWN_REVIEWS = {
    "security": "Security: injection, broken access control, leaked secrets, unsafe input and new attack surface.",
    "compliance": "Compliance with the issue: each thing that it asks for is done, and nothing that it does not ask.",
}

# What is proven.
GATES = Setting[Mapping[str, str]](
    "pipeline.gates", dict[str, str], {}, "More commands that a change must pass, by name", additive=True
)
REVIEWS = Setting[Strings](
    "pipeline.reviews", Strings, (), "More reviews: `security`, `compliance`, or what to judge, in words", additive=True
)
PROTECTED = Setting[Strings](
    "pipeline.protected_paths",
    Strings,
    (),
    "More paths, as globs, whose change needs a person's yes",
    additive=True,
    harmless=True,
)
CI = Setting("pipeline.ci", str, "auto", "Whether the forge's CI must pass", choices=("auto", "required", "none"))
CI_CHECKS = Setting[Strings]("pipeline.ci_checks", Strings, (), "Checks that must report before CI counts as green")
CI_SETTLE = Setting("pipeline.ci_settle_s", float, 30.0, "How long after a push more checks may appear", minimum=0)
CI_START = Setting("pipeline.ci_start_s", float, 600.0, "How long CI may take to start", minimum=0)
CI_TIMEOUT = Setting("pipeline.ci_timeout_s", float, 7200.0, "How long CI may run before a person is told", minimum=0)
MERGE = Setting(
    "pipeline.merge",
    str,
    "auto",
    "What becomes of a proven change: it merges, it waits for `deile pipeline approve`, or it is left to you",
    choices=("auto", "ask", "never"),
    profiles={"enterprise": "ask"},
)

# How much work an issue may make.
ISSUE_CAP = Setting("pipeline.issue_cost_cap_usd", float, 10.0, "The cap on all work on one issue", minimum=0)
REFINEMENT = Setting("pipeline.refinement_gate", bool, True, "Whether vague issues are refined before any work")
PASSES = Setting("pipeline.refine_max_attempts", int, 5, "How often a vague issue is rewritten", minimum=0)
PARTS = Setting("pipeline.max_parts", int, 5, "The most issues that an intent is split into", minimum=1)
FOLLOW_UPS = Setting("pipeline.max_follow_ups", int, 5, "The most issues opened after a merge, up to 5", minimum=0)
RESUME = Setting("pipeline.resume_enabled", bool, True, "Whether unfinished work goes on in the same session")
RESUME_SHARE = Setting(
    "pipeline.resume_context_fraction", float, 0.6, "Past this share of the model's window it gets a new one", minimum=0
)
RESUME_TIMES = Setting("pipeline.resume_max_attempts", int, 10, "How often unfinished work is resumed", minimum=0)
RESUME_BUDGET = Setting("pipeline.resume_budget", float, 0.0, "Its seconds in all; 0 is no limit", minimum=0)
RESUME_PAUSE = Setting("pipeline.resume_interval", float, 0.0, "Seconds before it is resumed", minimum=0)

# The daemon.
PARALLEL = Setting[int | Literal["auto"]](
    "pipeline.max_parallel", f"{__package__}.kinds:Parallel", 2, "Items in progress at once; `auto` is 2", harmless=True
)
POLL = Setting("pipeline.poll_interval", float, 60.0, "Seconds between looks at the forge", minimum=0.05, harmless=True)
AUTOSTART = Setting("pipeline.autostart", bool, False, "Whether the REPL starts the daemon")
FOLDER = Setting[str | None]("pipeline.base_path", str, None, "The project's folder, if it is not the current one")
IDENTITY = Setting("pipeline.monitor_id", str, "default", "This pipeline's name, in `~by:` labels and in branches")
SHARD = Setting("pipeline.shard_index", int, 0, "It takes the issues whose number leaves this remainder", minimum=0)
SHARDS = Setting("pipeline.shard_count", int, 1, "The number of pipelines that share the repository", minimum=1)
REAP = Setting("pipeline.reap_after_s", float, 2700.0, "When a silent pipeline's item is taken over", minimum=1)
HOST = Setting("pipeline.status_host", str, "127.0.0.1", "The address of the status routes")
PORT = Setting("pipeline.status_port", int, 8768, "Their port; 0 takes any free one", minimum=0)

# What holds for a stage that has no setting of its own.
WORKER = Setting("pipeline.dispatch_mode", str, "deile", "The worker for every stage that names no other")
FALLBACK = Setting[Strings](
    "pipeline.fallback", Strings, (), "Who takes over from a worker that cannot go on: WORKER, or WORKER@PROVIDER:MODEL"
)
WHEN_DRY = Setting(
    "pipeline.when_dry",
    str,
    "wait",
    "When no worker can go on, an issue waits for the first that can, or is blocked",
    choices=("wait", "ask"),
)
TIMEOUT = Setting(
    "pipeline.default_timeout_s_deile",
    float,
    900.0,
    "The time that a worker may take; if it is not set, coding CLIs get 1800",
    minimum=0.1,
    variables=("DEILE_PIPELINE_DEILE_TIMEOUT",),
)
RETRIES = Setting("pipeline.default_max_retries", int, 3, "How often a stage that failed is tried again", minimum=0)
CAP = Setting[float | None]("pipeline.cost_cap_usd", float, None, "The cap on each stage of an issue", minimum=0)

ALL: list[Setting[object]] = [value for value in list(globals().values()) if isinstance(value, Setting)]


def _by_stage(
    group: str, kind: object, what: str, variable: str = "", default: object = None, **more: Any
) -> dict[Stage, Setting[Any]]:
    settings: dict[Stage, Setting[Any]] = {}
    for stage in STAGES:
        variables = (f"DEILE_PIPELINE_{variable}_{stage.upper()}",) if variable else ()
        settings[stage] = Setting(f"pipeline.{group}.{stage}", kind, default, what, variables=variables, **more)
    ALL.extend(settings.values())
    return settings


_EFFORTS = ("auto", "off", "none", "minimal", "low", "medium", "high", "xhigh", "max", "ultracode")
WORKERS = _by_stage("dispatchers", str, "The stage's worker", "DISPATCH")
FALLBACKS = _by_stage("fallbacks", Strings, "The stage's fallbacks", default=())
MODELS = _by_stage("models", str, "The stage's model", "MODEL")
EFFORTS = _by_stage("reasoning", str, "The stage's effort", choices=_EFFORTS, harmless=True)
TIMEOUTS = _by_stage("timeouts_s", float, "The time that the stage's worker may take", "TIMEOUT_S", minimum=0.1)
STAGE_RETRIES = _by_stage("retries", int, "How often the stage is tried again", minimum=0)
CAPS = _by_stage("cost_caps_usd", float, "The cap on this stage of an issue", "COST_CAP_USD", minimum=0)

MATRIX = {
    "worker": WORKERS,
    "model": MODELS,
    "effort": EFFORTS,
    "timeout_s": TIMEOUTS,
    "retries": STAGE_RETRIES,
    "cost_cap_usd": CAPS,
}
"""By the fields of a `Route`."""
MATRIX_HEADINGS = dict(zip(MATRIX, ("Worker", "Model", "Effort", "Timeout (s)", "Retries", "Cap ($)"), strict=True))
