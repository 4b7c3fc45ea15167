"""Settings of the earlier DEILE that mean nothing here, with what replaces each."""

from fnmatch import fnmatchcase

RETIRED = {
    "caching.*": "Prompts are cached wherever the provider can.",
    "concurrency.*": "Use pipeline.max_parallel.",
    "cron.db_path": "Schedules are kept in the store.",
    "file_safety.*": "Use permissions.ask and permissions.deny.",
    "forge.probe_enabled": "A token goes only to a host that you name.",
    "loop_guard.max_calls": "Use agent.max_tool_iterations.",
    "loop_guard.window_*": "Use loop_guard.repeat_threshold and loop_guard.no_progress.",
    "model.default_provider": "Use model.preferred.",
    "model.max_context_tokens": "Give the model a window under model.catalog.",
    "org.config_root": "Use org.skills_paths and deile_md.user_path.",
    "org.tool_allow_list": "Every tool is offered. Restrict them with permissions.deny.",
    "panel.activity_sources": "The panel shows what the installed plugins declare.",
    "pipeline.claude_timeout": "Use pipeline.timeouts_s.STAGE.",
    "security.encrypt_logs": "Secrets are redacted before anything is stored.",
    "security.sandbox_code_execution": "Use sandbox.mode.",
    "subagent.capture_*": "A sub-agent's events are passed on as they come.",
    "subagent.poll_*": "A sub-agent's events are passed on as they come.",
    "trust.project_layer_default": "A project is untrusted until you run `deile trust`.",
    "DEILE_CLAUDE_ALLOWED_REPOS_FILE": "Use worker.repos.",
    "DEILE_CLAUDE_LEASE_*": "Use workers.heartbeat_s.",
    "DEILE_CLAUDE_MAX_BUDGET_USD": "Use pipeline.cost_cap_usd.",
    "DEILE_CLAUDE_MAX_CONCURRENT": "Use worker.max_dispatches.",
    "DEILE_CLAUDE_RESUME_*": "Use pipeline.resume_context_fraction.",
    "DEILE_CLI_WORKER_KIND": "Name it in `deile worker serve KIND`.",
    "DEILE_FORGE_PROBE": "A token goes only to a host that you name.",
}
_VARIABLES = {f"DEILE_{key.upper().replace('.', '_')}" if "." in key else key: text for key, text in RETIRED.items()}


def advice(name: str) -> str | None:
    """For a key, or a variable."""
    known = _VARIABLES if name.startswith("DEILE_") else RETIRED
    return next((text for pattern, text in known.items() if fnmatchcase(name, pattern)), None)
