"""Merging one exact commit, within the repository's rules even when the token could bypass them."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from deile.api import DeileError, MergeWaits, PullRequest, RetryLater, backoff
from deile_plugin_github import ci, wire
from deile_plugin_github.client import Client

_POLLS = 4
_QUEUED = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) { id isInMergeQueue } }
}"""
_DEQUEUE = "mutation($id: ID!) { dequeuePullRequest(input: {id: $id}) { clientMutationId } }"
_WRONG_METHOD = re.compile("merge commits|merge method|merges are not allowed", re.IGNORECASE)
_RACE = re.compile("was modified|in progress|try again|try the merge again", re.IGNORECASE)


@dataclass(frozen=True)
class Merge:
    client: Client
    pull: PullRequest
    onto: str

    async def carry_out(self, repository: wire.Repository, message: str) -> None:
        now = await self._settled()
        if now.merged_at:
            return
        rules = await self.client.rules(self.pull.base)
        queued = any(rule.type == "merge_queue" for rule in rules)
        await self._admit(now, queued)
        try:
            await (self._enqueue() if queued else self._merge(_methods(repository, rules), message))
        except (RetryLater, MergeWaits):
            # The reply may have been lost, or someone else may have been quicker.
            if not (await self._read()).merged_at:
                raise

    async def _read(self) -> wire.Pull:
        return await self.client.get(wire.Pull, f"pulls/{self.pull.number}")

    async def _settled(self) -> wire.Pull:
        for polls in range(1, _POLLS + 1):
            now = await self._read()
            if now.state != "open" or now.mergeable is not None or polls == _POLLS:
                break
            await asyncio.sleep(backoff(polls, self.client.delay_s))
        return now

    async def _admit(self, now: wire.Pull, queued: bool) -> None:
        state = now.mergeable_state
        if now.state != "open":
            raise MergeWaits("The pull request is closed. Reopen it to have it merged.")
        if now.base.ref != self.pull.base:
            raise MergeWaits(f"The pull request now aims at {now.base.ref}. Point it back at {self.pull.base}.")
        if now.head.sha != self.pull.head:
            raise MergeWaits("The branch moved after the change was verified.", until="forge")
        if now.draft:
            raise MergeWaits("The pull request is a draft. Mark it as ready for review.")
        if now.mergeable is False or state in ("dirty", "behind"):
            raise MergeWaits(f"The branch must be brought up to date with {self.pull.base}.", until="updated")
        if now.mergeable is None or state == "unknown":
            raise MergeWaits("GitHub is still working out whether it can merge.", until="forge")
        # Asking anyway is no way to find out: for an administrator's token, the plain merge overrides the rules.
        if state in ("clean", "unstable", "has_hooks") or (queued and state == "blocked"):
            return
        checks = await ci.checks(self.client, self.pull.head, self.pull.base)
        if pending := [check.name for check in checks if check.state == "pending"]:
            raise MergeWaits(f"GitHub waits for these checks: {', '.join(pending[:10])}.", until="forge")
        raise MergeWaits(
            f"The rules of {self.pull.base} hold the merge back ({state}). Give what {self.pull.url} asks for, such as"
            " an approving review."
        )

    async def _check_base(self) -> None:
        if await self.client.tip(self.pull.base) != self.onto:
            raise MergeWaits(f"{self.pull.base} moved after the change was verified.", until="forge")

    async def _merge(self, methods: Sequence[str], message: str) -> None:
        title, _, details = message.partition("\n")
        body = {"sha": self.pull.head, "commit_title": title, "commit_message": details.strip()}
        path, said = f"{self.client.repo}/pulls/{self.pull.number}/merge", "no merge method is allowed"
        for method in methods:
            await self._check_base()
            reply = await self.client.request(
                "PUT", path, json=body | {"merge_method": method}, repeatable=False, expect=[403, 404, 405, 409, 422]
            )
            if reply.status == 200 and reply.parse(wire.Merged).merged:
                return
            said = reply.message
            if "merge queue" in said.lower():
                await self._enqueue()
                return
            if reply.status in (200, 409) or _RACE.search(said):
                raise MergeWaits(f"GitHub could not merge just now: {said}", until="forge")
            if not _WRONG_METHOD.search(said):
                break
        raise MergeWaits(f"GitHub refuses the merge: {said.rstrip('.')}. Mend that, or merge {self.pull.url} yourself.")

    async def _enqueue(self) -> None:
        await self._check_base()
        path = f"{self.client.repo}/pulls/{self.pull.number}/merge-async"
        body = {"sha": self.pull.head, "merge_action": "merge_queue"}
        reply = await self.client.request("PUT", path, json=body, repeatable=False, expect=[400, 403, 404, 409, 422])
        if reply.status in (403, 404, 422):
            raise MergeWaits(f"DEILE cannot use the merge queue here ({reply.message}). Add {self.pull.url} to it.")
        result = reply.parse(wire.Queued)
        for polls in range(1, _POLLS):
            if result.status == "pending" and result.uuid:
                await asyncio.sleep(backoff(polls, self.client.delay_s))
                result = (await self.client.request("GET", f"{path}/{quote(result.uuid)}")).parse(wire.Queued)
        if result.status in ("pending", "enqueued"):
            raise MergeWaits("The pull request waits in the merge queue.", until="forge")
        if result.status != "merged":
            raise MergeWaits(f"The merge queue refuses it: {result.message.rstrip('.')}. See {self.pull.url}.")


async def dequeue(client: Client, pull: PullRequest) -> None:
    owner, _, name = client.path.partition("/")
    found = (await client.graphql(_QUEUED, owner=owner, name=name, number=pull.number)).pull
    if found and found.queued and not (await client.graphql(_DEQUEUE, id=found.id)).dequeued:
        raise DeileError(f"{pull.url} is still in the merge queue, and will merge. Take it out there.")


def _methods(repository: wire.Repository, rules: Sequence[wire.Rule]) -> list[str]:
    allowed = {
        "merge": repository.allow_merge_commit,
        "squash": repository.allow_squash_merge,
        "rebase": repository.allow_rebase_merge,
    }
    if any(rule.type == "required_linear_history" for rule in rules):
        del allowed["merge"]
    return [
        method
        for method, on in allowed.items()
        if on is not False and all(method in rule.methods for rule in rules if rule.methods)
    ]
