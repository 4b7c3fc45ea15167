"""The pipeline's settings."""

from deile.hookspecs import Setting, Stage

Strings = tuple[str, ...]
STAGES: tuple[Stage, ...] = ("classify", "implement", "pr_review")

SETUP = Setting[Strings]("pipeline.setup", Strings, (), "Commands that prepare a checkout; detected if not set")
VERIFY = Setting[Strings]("pipeline.verify", Strings, (), "Commands that prove a checkout; detected if not set")
VERIFY_TIMEOUT = Setting(
    "pipeline.verify_timeout_s", float, 1800.0, "The time that each of those may take", minimum=0.1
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
MERGE = Setting(
    "pipeline.merge",
    str,
    "auto",
    "What becomes of a proven change: it merges, it waits for `deile pipeline approve`, or it is left to you",
    choices=("auto", "ask", "never"),
    profiles={"enterprise": "ask"},
)
ISSUE_CAP = Setting("pipeline.issue_cost_cap_usd", float, 10.0, "The cap on all work on one issue", minimum=0)
RETRIES = Setting("pipeline.default_max_retries", int, 3, "How often a change goes back to the implementer", minimum=0)
PARALLEL = Setting("pipeline.max_parallel", int, 2, "Issues in progress at once", minimum=1, harmless=True)
POLL = Setting("pipeline.poll_interval", float, 60.0, "Seconds between looks at the forge", minimum=0.05, harmless=True)
WORKER = Setting("pipeline.dispatch_mode", str, "deile", "The worker for every stage that names no other")

WORKERS = {
    stage: Setting[str | None](
        f"pipeline.dispatchers.{stage}",
        str,
        None,
        "The stage's worker",
        variables=(f"DEILE_PIPELINE_DISPATCH_{stage.upper()}",),
    )
    for stage in STAGES
}
MODELS = {
    stage: Setting[str | None](
        f"pipeline.models.{stage}", str, None, "The stage's model", variables=(f"DEILE_PIPELINE_MODEL_{stage.upper()}",)
    )
    for stage in STAGES
}
EFFORTS = {
    stage: Setting[str | None](
        f"pipeline.reasoning.{stage}",
        str,
        None,
        "The stage's effort",
        choices=("auto", "off", "none", "minimal", "low", "medium", "high", "xhigh", "max", "ultracode"),
        harmless=True,
    )
    for stage in STAGES
}
TIMEOUTS = {
    stage: Setting(
        f"pipeline.timeouts_s.{stage}",
        float,
        900.0,
        "The time that the stage's worker may take",
        minimum=0.1,
        variables=(f"DEILE_PIPELINE_TIMEOUT_S_{stage.upper()}",),
    )
    for stage in STAGES
}

ALL: list[Setting[object]] = [SETUP, VERIFY, VERIFY_TIMEOUT, PROTECTED, CI, MERGE, ISSUE_CAP, RETRIES, PARALLEL, POLL]
ALL += [WORKER, *WORKERS.values(), *MODELS.values(), *EFFORTS.values(), *TIMEOUTS.values()]
