"""Comments, reviews and remarks on lines. A thread is nothing but the remarks on one line."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from deile.api import Comment, Issue, PullRequest
from deile_plugin_gitea import wire
from deile_plugin_gitea.client import Client

_ACTIONS_USER = -2


async def read(
    client: Client, on: Issue | PullRequest, unmark: Callable[[str, str], tuple[str, str | None]]
) -> list[Comment]:
    found = []

    def add(name: str, written: wire.Written, at: datetime, **more: Any) -> None:
        body, key = unmark(written.body, written.author)
        found.append(Comment(name, written.author, body, at, key=key, robot=written.user.id == _ACTIONS_USER, **more))

    for comment in await client.listed(wire.Comment, f"issues/{on.number}/comments"):
        add(f"comment-{comment.id}", comment, comment.created_at)
    reviews = await _reviews(client, on.number) if isinstance(on, PullRequest) else []
    approved = {review.user.id: review.id for review in reviews if review.state == "APPROVED"}
    for review in reviews:
        stands = not review.dismissed and review.id > approved.get(review.user.id, 0)
        if (objects := review.state == "REQUEST_CHANGES" and stands) or review.body.strip():
            add(f"review-{review.id}", review, review.submitted_at, objects=objects)
        path = f"pulls/{on.number}/reviews/{review.id}/comments"
        for remark in await client.get(list[wire.Comment], path) if review.comments_count else ():
            line = remark.position or -remark.original_position
            place, thread = f"{remark.path}:{abs(line)}", f"{line}:{remark.path}"
            add(f"comment-{remark.id}", remark, remark.created_at, place=place, thread=thread)
    return sorted(found, key=lambda comment: comment.at)


async def post(client: Client, number: int, body: str, replacing: Comment | None, thread: str | None) -> None:
    if replacing:
        await client.request("PATCH", f"issues/comments/{replacing.id.removeprefix('comment-')}", json={"body": body})
    elif thread:
        line, _, path = thread.partition(":")
        remark = {"path": path, "body": body, "new_position" if int(line) > 0 else "old_position": abs(int(line))}
        await client.request("POST", f"pulls/{number}/reviews", json={"event": "COMMENT", "comments": [remark]})
    else:
        await client.request("POST", f"issues/{number}/comments", json={"body": body})


async def awaited(client: Client, pull: wire.Pull) -> set[str]:
    """Whose review is asked for. `requested_reviewers` also holds those who have given theirs, asked or not."""
    reviews = await _reviews(client, pull.number) if pull.requested_reviewers else []
    latest = {review.user.name: review.state for review in reviews if review.state != "COMMENT"}
    return {user.name for user in pull.requested_reviewers if latest.get(user.name) == "REQUEST_REVIEW"}


async def _reviews(client: Client, number: int) -> list[wire.Review]:
    """Oldest first, without the unsent ones, which admins are shown."""
    reviews = await client.get(list[wire.Review], f"pulls/{number}/reviews")
    return sorted((review for review in reviews if review.state != "PENDING"), key=lambda review: review.id)
