"""The JSON that each route returns for a task.

Clients of different workers read the same value under different keys, so some values appear twice. The keys, including
the Portuguese ones, are part of the HTTP API.
"""

import time
from pathlib import Path

from deile.internal import Spend
from deile_plugin_fleet.remote import wire
from deile_plugin_fleet.remote.wire import TaskState

View = dict[str, object]
_END_REASONS = {None: "natural", wire.TIMEOUT: "timeout", wire.LIMIT: "cap_iteracoes"}


def result(state: TaskState, worker: str) -> View:
    elapsed = _elapsed(state)
    running = state.ok is None
    resume = {
        "ended": "concluido" if state.ok else "incompleto",
        "pr_url": None,
        "motivo_bloqueio": None,
        "motivo_fim_loop": _END_REASONS.get(state.error_code, "erro"),
        "fingerprint": state.head,
        "tentativa": state.attempt,
        "budget_acumulado_s": elapsed,
    }
    return state.model_dump(mode="json") | {
        "schema_version": 1,
        "status": "running" if running else "finished",
        "summary": state.result,
        "stdout": state.result,
        "stderr": state.error or "",
        "returncode": None if running else int(not state.ok),
        "is_error": state.ok is False,
        "elapsed_s": elapsed,
        "duration_seconds": elapsed,
        "total_cost_usd": _spend(state).usd,
        "num_turns": len(state.charges),
        "usage": _usage(state, worker),
        "status_message_id": None,
        "resume": None if running else resume,
    }


def progress(state: TaskState, worker: str) -> View:
    return state.model_dump(include={"task_id", "ok", "progress_lines", "started_at", "files", "error"}) | {
        "phase": "running" if state.ok is None else "finished",
        "current_activity": next(reversed(state.progress_lines), None),
        "elapsed_s": _elapsed(state),
    }


def resume_info(state: TaskState, worker: str) -> View:
    fields = {"task_id", "session_id", "workdir", "attempt", "prev_task_id", "stage", "branch", "model", "channel_id"}
    return state.model_dump(include=fields) | {
        "workdir_exists": bool(state.workdir) and Path(state.workdir).is_dir(),
        "claude_alive": state.ok is None,
        "last_completed_at": state.finished_at,
        "last_is_error": state.ok is False,
        "last_result_summary": state.result[:300],
        "last_result_full": state.result,
        "last_total_cost_usd": _spend(state).usd,
        "last_error_code": state.error_code,
        "usage": _usage(state, worker),
        "cli_model": state.model,
    }


def command(state: TaskState, worker: str) -> View:
    return {"worker": worker, **state.model_dump(include={"task_id", "stage", "model", "workdir", "brief"})}


def chat(state: TaskState, worker: str) -> View:
    turns = [{"role": "user", "content": state.brief}, {"role": "assistant", "content": state.result}]
    return {"task_id": state.task_id, "turns": [turn for turn in turns if turn["content"]]}


def stdout(state: TaskState, worker: str) -> View:
    lines = filter(None, [*state.progress_lines, state.result])
    return {"task_id": state.task_id, "stdout": "\n".join(lines), "stderr": state.error or ""}


def _elapsed(state: TaskState) -> float:
    return round((state.finished_at or time.time()) - state.started_at, 3) if state.started_at else 0


def _spend(state: TaskState, model: str | None = None) -> Spend:
    return sum((charge.spend for charge in state.charges if model in (None, charge.model)), Spend())


def _usage(state: TaskState, worker: str) -> View:
    tokens = {}
    for model in dict.fromkeys(charge.model for charge in state.charges):
        usage = _spend(state, model).usage
        cache = {"cache_read": usage.cached_tokens, "cache_write": usage.cache_write_tokens}
        tokens[model] = {"in": usage.input_tokens - sum(cache.values()), "out": usage.output_tokens, **cache}
    return {"worker": worker, "model": next(iter(tokens), state.model), "tokens_by_model": tokens}
