"""Claims decide which pipeline works on an item, when several pipelines have separate stores.

A label cannot be a lock, because two pipelines can add it at the same time. A git ref can, because a push names the
value that it replaces. A claim is a commit under `refs/deile/claims/` whose message names its owner. The owner renews
it while working on the item, and another pipeline may take it over once it has expired.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from deile.api import DeileError
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.state.item import Item, ItemRef


class ClaimedElsewhere(Exception):
    """Another pipeline holds the item's claim."""

    def __init__(self, pipeline_name: str | None = None, expires_in_s: float = 1) -> None:
        owner = f"The pipeline '{pipeline_name}'" if pipeline_name else "Another pipeline"
        super().__init__(
            f"{owner} has claimed this item. This pipeline takes over if the claim expires (pipeline.reap_after_s)."
        )
        self.expires_in_s = expires_in_s


@dataclass(frozen=True)
class _Claim:
    renewed_at: float
    store_id: str
    pipeline_name: str


@dataclass(frozen=True)
class Claims:
    mirror: Mirror
    store_id: str
    pipeline_name: str
    lifetime_s: float

    @property
    def renew_after_s(self) -> float:
        return self.lifetime_s / 3

    async def take(self, item: Item) -> bool:
        """Claim the item, or renew our claim. Returns True if another pipeline's expired claim was taken over.

        Raises `ClaimedElsewhere`.
        """
        git = self.mirror.git
        git_ref = _git_ref(ItemRef.of(item))
        ours = await git.resolve(git_ref)
        if ours and time.time() - (await self._read(ours)).renewed_at < self.renew_after_s:
            return False
        new_claim = await self.mirror.empty_commit(f"{self.store_id} {self.pipeline_name}")
        took_over = False
        if not await self.mirror.push(new_claim, git_ref, replacing=ours):
            took_over = await self._replace_remote_claim(item, new_claim, had_claim=bool(ours))
        await git("update-ref", git_ref, new_claim)
        return took_over

    async def _replace_remote_claim(self, item: Item, new_claim: str, *, had_claim: bool) -> bool:
        """The forge does not have the claim that we expected. Returns True if we replaced another pipeline's."""
        git_ref = _git_ref(ItemRef.of(item))
        remote = await self.mirror.remote_tip(git_ref)
        is_foreign = False
        if remote:
            await self.mirror.fetch(git_ref, remote)
            claim = await self._read(remote)
            is_foreign = claim.store_id != self.store_id
            # Its owner may have been waiting for a person. It gets a full lifetime to notice what the person did.
            last_activity = max(claim.renewed_at, item.updated.timestamp())
            expires_in_s = last_activity + self.lifetime_s - time.time()
            if is_foreign and (expires_in_s > 0 or had_claim):
                await self.mirror.git("update-ref", "-d", git_ref)
                raise ClaimedElsewhere(claim.pipeline_name, max(expires_in_s, 1))
        elif had_claim:  # Another pipeline took the item over, and has finished it.
            await self.mirror.git("update-ref", "-d", git_ref)
            raise ClaimedElsewhere
        if not await self.mirror.push(new_claim, git_ref, replacing=remote):
            raise ClaimedElsewhere
        return is_foreign

    @asynccontextmanager
    async def keep_alive(self, item: Item) -> AsyncIterator[None]:
        """Renew the claim while a step runs. If the claim is lost, the step finishes but the next does not start."""

        async def renew_periodically() -> None:
            with suppress(ClaimedElsewhere):
                while True:
                    await asyncio.sleep(self.renew_after_s / 2)
                    with suppress(DeileError):
                        await self.take(item)

        renewing = asyncio.create_task(renew_periodically())
        try:
            yield
        finally:
            renewing.cancel()
            await asyncio.wait([renewing])

    async def release(self, ref: ItemRef) -> None:
        git_ref = _git_ref(ref)
        if ours := await self.mirror.git.resolve(git_ref):
            await self.mirror.git("update-ref", "-d", git_ref)
            await self.mirror.push(None, git_ref, replacing=ours)
            await self.mirror.remove_item(ref.slug, git_ref)

    async def _read(self, commit: str) -> _Claim:
        words = (await self.mirror.git("log", "-1", "--format=%ct %s", commit)).split()
        renewed_at, store_id, pipeline_name, *_ = [*words, "", ""]  # Anyone who can push could write a shorter message.
        return _Claim(float(renewed_at), store_id, pipeline_name)


def _git_ref(ref: ItemRef) -> str:
    return f"refs/deile/claims/{ref.slug}"
