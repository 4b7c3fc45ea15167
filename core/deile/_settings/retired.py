"""Settings of the earlier DEILE that mean nothing here, with what replaces each."""

from fnmatch import fnmatchcase

RETIRED = {
    "caching.*": "Prompts are cached wherever the provider can.",
    "concurrency.*": "Use pipeline.max_parallel.",
    "cron.db_path": "Schedules are kept in the store.",
    "file_safety.*": "Use permissions.ask and permissions.deny.",
    "forge.probe_enabled": "A token goes only to a host that you name, as in DEILE_GITLAB_HOST.",
    "loop_guard.max_calls": "Use agent.max_tool_iterations.",
    "loop_guard.window_*": "Use loop_guard.repeat_threshold and loop_guard.no_progress.",
    "model.default_provider": "Use model.preferred.",
    "model.max_context_tokens": "Give the model a window under model.catalog.",
    "panel.activity_sources": "The panel shows what the installed plugins declare.",
    "security.encrypt_logs": "Secrets are redacted before anything is stored.",
    "security.sandbox_code_execution": "Use sandbox.mode.",
    "subagent.capture_*": "A sub-agent's events are passed on as they come.",
    "subagent.poll_*": "A sub-agent's events are passed on as they come.",
    "trust.project_layer_default": "A project is untrusted until you run `deile trust`.",
}


def advice(key: str) -> str | None:
    return next((text for pattern, text in RETIRED.items() if fnmatchcase(key, pattern)), None)
