"""Taking, renewing and releasing the claims of one pipeline on one repository."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from enum import Enum, auto
from typing import Literal, NamedTuple

from deile.api import App, DeileError, Record
from deile.internal import Charge
from deile_plugin_pipeline import config
from deile_plugin_pipeline.claims import commits
from deile_plugin_pipeline.claims.commits import Claim
from deile_plugin_pipeline.claims.encryption import KEY_VARIABLE, StateKey, UntrustedState
from deile_plugin_pipeline.claims.state import ItemState, Reservation, export_item, import_item, parse
from deile_plugin_pipeline.mirror import Mirror
from deile_plugin_pipeline.state import merge_records, records
from deile_plugin_pipeline.state.item import Item, ItemRef
from deile_plugin_pipeline.state.queue import WorkQueue

Runner = Literal["daemon", "command", "ci_job"]
"""What runs the pipeline. A daemon keeps its claims while it waits. The others release theirs when they stop."""

_PREFIX = "refs/deile/claims/"
_SHORT_LIFETIME_S = 90
"""Of the claims of a command or a CI job: if it is killed, the next one waits this long."""
_NOT_WORTH_A_PUSH = (
    records.Published,
    records.Relabelled,
    records.Dispatched,
    records.SessionStarted,
    records.StateRestored,
    merge_records.BaseCompared,
    merge_records.Enqueued,
    merge_records.Dequeued,
    merge_records.BatchTested,
)
"""Losing these costs nothing, so they are saved only along with others."""


class ClaimedElsewhere(Exception):
    """Another pipeline holds the item's claim."""

    def __init__(self, pipeline_name: str | None = None, expires_in_s: float = 1, advice: str = "") -> None:
        owner = f"The pipeline '{pipeline_name}'" if pipeline_name else "Another pipeline"
        advice = advice or "This pipeline takes over if the claim expires (pipeline.reap_after_s)."
        super().__init__(f"{owner} has claimed this item. {advice}")
        self.expires_in_s = expires_in_s


class ClaimExpiring(ClaimedElsewhere):
    """The claim is short, and has not been renewed since we first saw it. Its owner may have been killed."""


class UntrustedClaim(Exception):
    """The item's saved state cannot be decrypted."""

    def __init__(self, commit: str) -> None:
        super().__init__("The state that is saved on the forge for this item cannot be trusted.")
        self.commit = commit


class Taken(Enum):
    HELD = auto()
    WITHOUT_STATE = auto()
    """From an unresponsive pipeline whose state cannot be had."""
    RESTORED = auto()
    """The item's history is now the one that came with the claim, so any earlier observation is out of date."""


class _SavedState(NamedTuple):
    last_record_id: int
    reservation: Reservation | None


class Claims:
    def __init__(self, app: App, mirror: Mirror, queue: WorkQueue, runner: Runner) -> None:
        self.runner = runner
        self.unread: set[ItemRef] = set()
        """Items that had a claim on the forge at the start, and whose state this store may lack."""
        self._app = app
        self._mirror = mirror
        self._queue = queue
        self._held: dict[ItemRef, Claim] = {}
        self._saved: dict[ItemRef, _SavedState] = {}
        self._first_seen: dict[ItemRef, tuple[str, float]] = {}
        self._distrusted: set[str] = set()
        self._locks: dict[ItemRef, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def key(self) -> StateKey | None:
        return StateKey.find(self._app.settings, self._mirror.forge)

    @property
    def renew_after_s(self) -> float:
        return (self._own_lifetime_s or self._app.settings[config.TAKEOVER_AFTER]) / 3

    @property
    def _own_lifetime_s(self) -> float | None:
        if self.runner == "daemon" or not self.key:
            return None
        return min(_SHORT_LIFETIME_S, self._app.settings[config.TAKEOVER_AFTER])

    def holds(self, ref: ItemRef) -> bool:
        return ref in self._held

    def reservation(self, ref: ItemRef) -> Reservation | None:
        return self._saved[ref].reservation if ref in self._saved else None

    async def list_on_forge(self) -> set[ItemRef]:
        names = (git_ref.removeprefix(_PREFIX) for git_ref in await self._mirror.remote_refs(f"{_PREFIX}*"))
        self.unread = {ref for name in names if (ref := ItemRef.parse(name))}
        return self.unread

    def ignore_state(self, commit: str) -> None:
        """A person has chosen to continue without the state of this claim."""
        self._distrusted.add(commit)

    async def is_saved(self, ref: ItemRef) -> bool:
        return self._saved.get(ref) == _SavedState(await self._last_record_id(ref), reservation=None)

    async def take(self, item: Item) -> Taken:
        """Claim the item or renew our claim, and save what has changed. Raises `ClaimedElsewhere`, `UntrustedClaim`."""
        ref = ItemRef.of(item)
        async with self._locks[ref]:
            if self._is_fresh(ref) and await self.is_saved(ref):
                return Taken.HELD
            ours = await self._our_commit(ref)
            if await self._push(ref, ours, self._own_lifetime_s):
                taken = Taken.HELD
            else:
                taken = await self._replace_remote_claim(item, had_claim=bool(ours))
            self.unread.discard(ref)
            return taken

    async def take_if_claimed(self, item: Item) -> Taken:
        """As `take`, but an item with no claim on the forge gets none."""
        ref = ItemRef.of(item)
        taken = await self.take(item) if await self._mirror.remote_tip(_git_ref(ref)) else Taken.HELD
        self.unread.discard(ref)
        return taken

    async def save(self, ref: ItemRef, reservation: Reservation | None = None) -> None:
        """Save the state now, if we hold the claim. Raises `ClaimedElsewhere` if it has been lost."""
        async with self._locks[ref]:
            held = self._held.get(ref)
            if held and self.key and not await self._push(ref, held.commit, self._own_lifetime_s, reservation):
                raise ClaimedElsewhere

    @asynccontextmanager
    async def keep_alive(self, ref: ItemRef) -> AsyncIterator[None]:
        """Renew the claim while a step runs. If the claim is lost, the next step does not start."""

        async def renew_if_due() -> None:
            async with self._locks[ref]:
                held = self._held.get(ref)
                if held and not self._is_fresh(ref):
                    with suppress(DeileError):
                        await self._push_tree(ref, held.tree, held.commit, self._own_lifetime_s)

        async def renew_periodically() -> None:
            while True:
                await asyncio.sleep(self.renew_after_s / 2)
                await asyncio.shield(renew_if_due())  # If cancelled, it could move the claim without our knowing.

        renewing = asyncio.create_task(renew_periodically())
        try:
            yield
        finally:
            renewing.cancel()
            await asyncio.wait([renewing])

    async def release(self, ref: ItemRef) -> None:
        """Save the state, and let any pipeline continue with it at once."""
        async with self._locks[ref]:
            if (held := self._held.get(ref)) and self.key:
                await self._push(ref, held.commit, lifetime_s=0)
                self._forget(ref)

    async def release_all(self) -> None:
        for ref in list(self._held):
            with suppress(DeileError):  # The claim then expires by itself.
                await self.release(ref)

    async def delete(self, ref: ItemRef) -> None:
        """For an item whose round is over."""
        git_ref = _git_ref(ref)
        async with self._locks[ref]:
            if ours := await self._our_commit(ref):
                await self._give_up(ref)
                await self._mirror.push(None, git_ref, replacing=ours)
                await self._mirror.remove_item(ref.slug, git_ref)

    async def _replace_remote_claim(self, item: Item, *, had_claim: bool) -> Taken:
        """The forge does not have the claim that we expected."""
        ref = ItemRef.of(item)
        remote = await self._mirror.remote_tip(_git_ref(ref))
        taken = Taken.HELD
        if remote:
            await self._mirror.fetch(_git_ref(ref), remote)
            claim = await commits.read_claim(self._mirror, remote)
            if claim.store_id != self._queue.store_id:
                await self._give_up(ref)
                taken = await self._take_over(item, claim, had_claim=had_claim)
        elif had_claim:  # Another pipeline took the item over, and has finished it.
            await self._give_up(ref)
            raise ClaimedElsewhere
        if not await self._push(ref, remote, self._own_lifetime_s):
            raise ClaimedElsewhere
        return taken

    async def _take_over(self, item: Item, claim: Claim, *, had_claim: bool) -> Taken:
        ref = ItemRef.of(item)
        key = self.key
        # Another pipeline may well have another token. A CI job's predecessor is the same job, so there it is an error.
        expects_state = key and (claim.key_id == key.id or self.runner == "ci_job")
        self._check_has_expired(item, claim, is_short=bool(expects_state) and claim.lifetime_s is not None)
        if not (key and expects_state) or claim.commit in self._distrusted:
            if had_claim:  # Our own round is out of date, and must end first.
                raise ClaimedElsewhere(claim.pipeline_name)
            return Taken.WITHOUT_STATE
        try:
            content = key.decrypt(await commits.read_state(self._mirror, claim.commit), _git_ref(ref))
        except UntrustedState:
            raise UntrustedClaim(claim.commit) from None
        state = parse(ItemState, content)
        await self._mirror.remove_item(ref.slug)
        directory = self._mirror.directory / ref.slug
        await import_item(
            self._app, ref.subject(self._queue.repo), directory, state, was_abandoned=claim.lifetime_s != 0
        )
        return Taken.RESTORED

    def _check_has_expired(self, item: Item, claim: Claim, *, is_short: bool) -> None:
        now = time.time()
        reap_after_s = self._app.settings[config.TAKEOVER_AFTER]
        if not is_short:
            # Its owner may have been waiting for a person. It gets a full lifetime to notice what the person did.
            expires_in_s = max(claim.renewed_at, item.updated.timestamp()) + reap_after_s - now
            if expires_in_s <= 0:
                return
            advice = ""
            if claim.key_id and self.key and claim.key_id != self.key.id:
                advice = f"It has another token, so its work can be continued only if both set the same {KEY_VARIABLE}."
            raise ClaimedElsewhere(claim.pipeline_name, max(expires_in_s, 1), advice)
        first_commit, first_seen_at = self._first_seen.setdefault(ItemRef.of(item), (claim.commit, now))
        was_renewed = claim.commit != first_commit
        renewed_at = min(claim.renewed_at, now if was_renewed else first_seen_at)  # Its clock may be ahead of ours.
        expires_in_s = renewed_at + min(claim.lifetime_s or 0, reap_after_s) - now
        if expires_in_s <= 0:
            del self._first_seen[ItemRef.of(item)]
        elif was_renewed:
            raise ClaimedElsewhere(claim.pipeline_name, expires_in_s, "It is running now, so the item is left to it.")
        else:
            raise ClaimExpiring(claim.pipeline_name, expires_in_s, "Waiting to see whether it is still running.")

    async def _push(
        self, ref: ItemRef, replacing: str | None, lifetime_s: float | None, reservation: Reservation | None = None
    ) -> bool:
        """Push a claim with the current state. False if the forge's claim is no longer `replacing`."""
        last_record_id = await self._last_record_id(ref)
        if key := self.key:
            subject = ref.subject(self._queue.repo)
            state = await export_item(self._app, subject, self._mirror.directory / ref.slug, reservation)
            tree = await commits.write_state(self._mirror, key.encrypt(state.model_dump_json().encode(), _git_ref(ref)))
        else:
            tree = await self._mirror.empty_tree()
        was_pushed = await self._push_tree(ref, tree, replacing, lifetime_s)
        if was_pushed:
            self._saved[ref] = _SavedState(last_record_id, reservation)
        return was_pushed

    async def _push_tree(self, ref: ItemRef, tree: str, replacing: str | None, lifetime_s: float | None) -> bool:
        store_id = self._queue.store_id
        name = self._app.settings[config.PIPELINE_NAME]
        key_id = self.key.id if self.key else ""
        commit = await self._mirror.bookkeeping_commit(tree, commits.claim_message(store_id, name, key_id, lifetime_s))
        if not await self._mirror.push(commit, _git_ref(ref), replacing=replacing):
            return False
        self._held[ref] = Claim(commit, tree, time.time(), store_id, name, key_id, lifetime_s)
        await self._mirror.git("update-ref", _git_ref(ref), commit)
        return True

    async def _last_record_id(self, ref: ItemRef) -> int:
        if not self.key:
            return 0
        kinds: list[type[Record]] = [Charge, *(kind for kind in records.HISTORY if kind not in _NOT_WORTH_A_PUSH)]
        entries = await self._app.ledger.read(*kinds, subject=ref.subject(self._queue.repo), last=1)
        return entries[0].id if entries else 0

    def _is_fresh(self, ref: ItemRef) -> bool:
        return ref in self._held and time.time() - self._held[ref].renewed_at < self.renew_after_s

    async def _our_commit(self, ref: ItemRef) -> str | None:
        """The last claim that this store pushed, even in an earlier process."""
        return self._held[ref].commit if ref in self._held else await self._mirror.git.resolve(_git_ref(ref))

    async def _give_up(self, ref: ItemRef) -> None:
        self._forget(ref)
        await self._mirror.git("update-ref", "-d", _git_ref(ref))

    def _forget(self, ref: ItemRef) -> None:
        self._held.pop(ref, None)
        self._saved.pop(ref, None)


def _git_ref(ref: ItemRef) -> str:
    return f"{_PREFIX}{ref.slug}"
