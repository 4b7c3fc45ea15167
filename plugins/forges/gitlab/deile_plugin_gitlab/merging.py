"""One guarded merge, now or not at all."""

import asyncio
from typing import Literal

from deile.api import MergeWaits, PullRequest, RetryLater
from deile_plugin_gitlab import TOKENS, wire
from deile_plugin_gitlab.client import Client

_POLLS_S = (0.2, 0.8, 2.0)
_COMPUTING = ("unchecked", "checking", "preparing", "approvals_syncing")
_WAITS: dict[str | None, tuple[Literal["person", "forge", "updated"], str]] = {
    **dict.fromkeys(_COMPUTING, ("forge", "is still being checked by GitLab.")),
    "ci_still_running": ("forge", "waits for its pipeline."),
    "merge_time": ("forge", "is set to merge only after a later date."),
    "conflict": ("updated", "conflicts with its base."),
    "need_rebase": ("updated", "must be up to date with its base."),
    "ci_must_pass": ("person", "needs a pipeline that succeeds. Run one on GitLab."),
    "not_approved": ("person", "needs an approval. Approve it on GitLab."),
    "requested_changes": ("person", "has a reviewer who asks for changes. Have them approve it."),
    "discussions_not_resolved": ("person", "has open threads. Resolve them on GitLab."),
    "draft_status": ("person", "is a draft. Mark it as ready."),
    "not_open": ("person", "is closed. Reopen it."),
    None: ("person", "has no merge status, which GitLab gives from 15.6 on. Merge it yourself."),
}


async def merge(client: Client, pull: PullRequest, onto: str, message: str) -> None:
    name, project = f"!{pull.number}", client.project
    now = await _settled(client, pull)
    if now.state == "merged":
        return
    _check(now, pull)
    if project.merge_trains_enabled and project.merge_pipelines_enabled:
        raise MergeWaits(f"The project uses a merge train, which a direct merge would jump. Add {name} to the train.")
    if await client.tip(pull.base) != onto:
        raise MergeWaits(f"{pull.base} has moved since {name} was verified.", until="forge")

    # The project sets the method, and an author's choice to squash stands, so either message may be the one used.
    order = {"sha": pull.head, "merge_commit_message": message, "squash_commit_message": message}
    try:
        reply = await client.request(
            "PUT",
            f"{client.of(pull)}/merge",
            json={**order, "squash": project.squash_option == "always"},
            expect=[401, 403, 405, 406, 409, 422],
            repeatable=False,
        )
    except RetryLater:
        if (await _settled(client, pull)).state == "merged":
            return
        raise
    # This read also tells the 401 of a revoked token from that of a protected branch.
    if (now := await _settled(client, pull)).state == "merged":
        return
    if reply.status in (401, 403):
        raise MergeWaits(
            f"The account of {TOKENS[0]} may not merge into {pull.base}. Allow it under the project's protected"
            f" branches, or merge {name} yourself."
        )
    _check(now, pull)
    if reply.status in (406, 422):
        raise MergeWaits(f"GitLab could not merge {name}: {now.merge_error or reply.message}. See its page.")
    raise MergeWaits(f"GitLab has not merged {name} yet (HTTP {reply.status}).", until="forge")


async def _settled(client: Client, pull: PullRequest) -> wire.MergeRequest:
    now = await client.one(wire.MergeRequest, client.of(pull))
    for pause in _POLLS_S:
        if now.state == "locked" or (now.state == "opened" and now.detailed_merge_status in _COMPUTING):
            await asyncio.sleep(pause)
            now = await client.one(wire.MergeRequest, client.of(pull))
    return now


def _check(now: wire.MergeRequest, pull: PullRequest) -> None:
    if now.state == "locked":
        raise MergeWaits(f"GitLab is merging !{pull.number}.", until="forge")
    if (now.sha, now.target_branch) != (pull.head, pull.base):
        raise MergeWaits(f"!{pull.number} has another head or base than was verified.", until="forge")
    if (status := now.detailed_merge_status) != "mergeable":
        until, why = _WAITS.get(status, ("person", f"is held back by GitLab ({status}). See its page."))
        raise MergeWaits(f"!{pull.number} {why}", until=until)
