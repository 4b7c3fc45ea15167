"""The daemon. A tick only reads news and starts work: it never waits for a worker, and spends no tokens."""

import asyncio
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

from deile.api import DeileError, Paused, RetryLater, UsageError, backoff
from deile_plugin_pipeline.daemon import presence, reaper
from deile_plugin_pipeline.daemon.feed import Feed
from deile_plugin_pipeline.daemon.rules import Rules
from deile_plugin_pipeline.decide import Wait
from deile_plugin_pipeline.policy import Policy, policy_of
from deile_plugin_pipeline.reconciler import Reconciler, check_routes
from deile_plugin_pipeline.state.board import Card
from deile_plugin_pipeline.state.place import Missing, Place

Mode = Literal["once", "until_idle", "forever"]

_LOOKS = 2
"""Items that are looked at beside those that have a slot, so that answers and closings never queue behind workers."""
_PATIENT_TRIES = 6
_LONGEST_PAUSE_S = 1800
_SWEEP_S = 3600


@dataclass
class Daemon:
    reconciler: Reconciler
    mode: Mode
    rescan: bool = False
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    standing: dict[Place, Wait | DeileError] = field(default_factory=dict)
    """Where each item was left. Kept only by a run that ends, and so reports."""
    ticks: int = 0
    last_tick: datetime | None = None
    trouble: DeileError | None = None
    """Why the last tick failed."""
    pause_s: float = 0
    """From the last tick to the next."""

    def __post_init__(self) -> None:
        self._app, self._board = self.reconciler.app, self.reconciler.board
        self._feed, self.policy = Feed(self.reconciler.forge, self._board, self.rescan), policy_of(self._app)
        self._rules = Rules(self._app)
        self._running: dict[Place, tuple[asyncio.Task[None], bool]] = {}
        self._next_tick = self._next_sweep = 0.0
        self._failed_ticks, self._quiet, self._paused = 0, False, False
        self.last_turn = self._began = datetime.now(UTC)

    async def run(self) -> None:
        await self._board.wake(timed=True)
        try:
            while await self._turn():
                await self._sleep()
        finally:
            tasks = [task for task, _ in self._running.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _turn(self) -> bool:
        """False when the run is over."""
        for place, (task, _) in list(self._running.items()):
            if task.done():
                del self._running[place]
                task.result()
        self.last_turn = datetime.now(UTC)
        polls = self.mode != "once" or not self.ticks
        if polls and (self.woken.is_set() or time.monotonic() >= self._next_tick):
            await self._tick()
        elif not polls:
            self.woken.clear()
        await self._launch()
        if self._running or self.mode == "forever":
            return True
        self._app.pause.check()
        if self.trouble and not (isinstance(self.trouble, RetryLater) and self.mode == "until_idle"):
            raise self.trouble
        if self.trouble and self._failed_ticks >= _PATIENT_TRIES:
            raise self.trouble
        if self.mode == "once" or self.trouble or {"forge", "outage"} & (await self._board.timers()).keys():
            return self.mode != "once"
        # The work may have made more, or people may have. Items can come again for a while, so one more look ends it.
        quiet, self._quiet = self._quiet, not await self._tick()
        if not (quiet and self._quiet):
            await self._launch()
        return bool(self._running or self.trouble)

    async def _tick(self) -> bool:
        """True if there was news."""
        self.woken.clear()
        self.ticks, news, asked, pause = self.ticks + 1, False, False, self.policy.poll_s
        try:
            self.policy = await self._reload()
            asked, pause = True, self.policy.poll_s
            if isinstance(self.trouble, UsageError):
                await self._reconnect()
            news = await self._feed.read(self.policy)
            self.trouble, self._failed_ticks = None, 0
            if not self._running and time.monotonic() >= self._next_sweep:
                self._next_sweep = time.monotonic() + _SWEEP_S
                await reaper.sweep(self._board, self.reconciler.mirror)
        except DeileError as error:
            if self.mode == "forever" and str(error) != str(self.trouble):
                self._app.out.progress(
                    f"No new work starts for now. {error}", data={"type": "notice", "text": str(error)}
                )
            self.trouble, self._failed_ticks = error, self._failed_ticks + 1
            if isinstance(error, RetryLater):
                pause = error.after or backoff(self._failed_ticks, min(2, pause), max(pause, 60))
            elif asked:  # A forge bans those who keep sending a dead token.
                pause = max(pause, backoff(self._failed_ticks, pause, _LONGEST_PAUSE_S))
        self.pause_s = pause
        presence.note_pause(self._board, self._app.redact(str(self.trouble or "")))
        self.last_tick, self._next_tick = datetime.now(UTC), time.monotonic() + pause
        return news

    async def _reload(self) -> Policy:
        before = self._app.active_project
        try:
            changed = await self._rules.reload()
            if (policy := policy_of(self._app)).routes != self.policy.routes:
                await check_routes(self._app, policy)
        except DeileError:
            self._app.active_project = before  # Work in flight goes on under the last settings that made sense.
            raise
        if changed:
            await self._board.wake(waiting_on=("error",))
        return policy

    async def _reconnect(self) -> None:
        """With the token as it is now. Another repository takes a restart, for the lease is on this one."""
        if (forge := await self._app.forge()).key == self.reconciler.forge.key:
            self.reconciler = replace(self.reconciler, forge=forge)
            self.reconciler.mirror.forge = self._feed.forge = forge

    async def _launch(self) -> None:
        if self.trouble:
            return
        self._paused = self._app.pause.on
        slots = self.policy.parallel * (not self._paused) - sum(slot for _, slot in self._running.values())
        looks = _LOOKS - sum(not slot for _, slot in self._running.values())
        for slot, room in ((True, slots), (False, looks)):
            due = await self._board.due(room + len(self._running), for_slot=slot) if room > 0 else []
            for card in [card for card in due if card.place not in self._running][:room]:
                self._running[card.place] = asyncio.create_task(self._drive(card, slot)), slot

    async def _sleep(self) -> None:
        """Until a step ends, a timer is due, it is time to poll, or someone calls."""
        waits = [due - time.time() for due in (await self._board.timers()).values()]
        waits = [wait if wait > 0 else 0.5 for wait in waits] + [
            self._next_tick - time.monotonic(),
            1 if self._paused else 60,
        ]
        call = asyncio.create_task(self.woken.wait())
        try:
            await asyncio.wait(
                [call, *(task for task, _ in self._running.values())],
                timeout=None if self.mode == "once" else min(waits),
                return_when=asyncio.FIRST_COMPLETED,
            )
        finally:
            call.cancel()

    async def _drive(self, card: Card, slot: bool) -> None:
        state: Wait | DeileError
        try:
            seen, state = await self.reconciler.drive(card.place, slot=slot)
        except Paused:
            state, seen = Wait("slot", "Queued.", 0), None
        except Missing as error:
            state, seen = await self._missing(card, error), None
        except Exception as error:  # noqa: BLE001  One item's trouble must not stop the others.
            state, seen = (
                error if isinstance(error, DeileError) else DeileError(f"{type(error).__name__}: {error}"),
                None,
            )
        waits_on, reason, again = (
            (state.on, state.reason, state.again_s) if isinstance(state, Wait) else self._retry(state, card)
        )
        await self._board.park(card, waits_on, reason, again)
        if waits_on not in ("slot", "nothing") and reason != card.reason:
            stage, outcome = (
                ("waiting", "person" * (waits_on == "person")) if isinstance(state, Wait) else ("error", "failed")
            )
            self.reconciler.narrator.say(card.place, stage, reason, outcome)
        if self.mode == "forever":
            return
        if waits_on != "nothing":
            self.standing[card.place] = state
        elif seen and seen.progress.settled and seen.progress.settled.at >= self._began:
            broken = seen.progress.merged and seen.progress.merged.broken
            self.standing[card.place] = DeileError(broken) if broken else state
        else:
            self.standing.pop(card.place, None)

    async def _missing(self, card: Card, error: Missing) -> Wait:
        """Deleted, or only hidden for now from a token that has lost its access."""
        looks, now = card.streak("missing"), await self._board.card(card.place)
        if now and now.waits_on != "look":
            if looks <= _PATIENT_TRIES:
                return Wait("missing", str(error), backoff(looks, self.policy.poll_s * 4, _LONGEST_PAUSE_S))
            self.reconciler.narrator.say(card.place, "dropped", f"{error} If it comes back, use `run --rescan`.")
        return Wait("nothing", "")

    def _retry(self, error: DeileError, card: Card) -> tuple[str, str, float]:
        """An error is nobody's attempt, but one that keeps coming, as from a dead key, is tried ever more rarely."""
        tries = card.streak("outage")
        if isinstance(error, RetryLater) and card.waits_on != "error" and tries <= _PATIENT_TRIES:
            return "outage", str(error), error.after or backoff(tries, min(2, self.policy.poll_s))
        asked = getattr(error, "after", None) or getattr(error, "retry_after", None)
        tries = card.streak("error")
        pause = self.policy.poll_s if tries < 3 else backoff(tries + 1, 60, _LONGEST_PAUSE_S)
        return "error", str(error), asked or pause
