"""The daemon's loop for one repository. It polls the forge and starts a task for each due item.

It never waits for a worker. Each repository's loop is a task of its own, so none waits for another.
"""

import asyncio
import time
from datetime import UTC, datetime
from typing import NamedTuple

from deile.api import DeileError, ProviderError, RetryLater, UsageError
from deile.internal import Paused, backoff
from deile_plugin_pipeline.daemon import cleanup
from deile_plugin_pipeline.daemon.served import ServedRepository
from deile_plugin_pipeline.daemon.shared import Shared
from deile_plugin_pipeline.daemon.slots import Slots
from deile_plugin_pipeline.decision.decide import how_to_approve
from deile_plugin_pipeline.observing.merge_queue import wake_first
from deile_plugin_pipeline.observing.observation import Observation
from deile_plugin_pipeline.state.item import ItemNotFound, ItemRef
from deile_plugin_pipeline.state.queue import QueueEntry
from deile_plugin_pipeline.state.waits import WAIT_FOR_SLOT, Wait, WaitReason, WaitsOn

_TASKS_WITHOUT_SLOT = 2
"""Extra tasks for steps that need no slot, so that replies and closed issues never queue behind workers."""
_MAX_QUICK_RETRIES = 6
_ERRORS_BEFORE_BACKOFF = 3
_MAX_RETRY_DELAY_S = 1800
_CLEANUP_INTERVAL_S = 3600
_CI_JOB_PATIENCE_S = 60
_CI_JOB_MAX_RECHECKS = 12


class _ItemTask(NamedTuple):
    task: asyncio.Task[None]
    has_slot: bool


class RepositoryLoop:
    """A tick is one poll of the forge. The loop also runs between ticks, whenever a task ends or a timer is due."""

    def __init__(self, shared: Shared, repository: ServedRepository) -> None:
        self.repository = repository
        self.queue = repository.queue
        self.mode = shared.mode
        self.wake_up = asyncio.Event()
        """Set it to start a tick now."""
        self.results: dict[ItemRef, Wait | DeileError] = {}
        """How each item ended, for the final report. It stays empty in the mode `forever`."""
        self.ticks = 0
        self.last_tick: datetime | None = None
        self.tick_error: DeileError | None = None
        """Why the last tick failed. No new work starts until a tick succeeds."""
        self.tick_delay_s: float = 0
        """The time from the last tick to the next."""
        self.last_iteration = datetime.now(UTC)

        self._shared = shared
        self._app = shared.app
        self._running: dict[ItemRef, _ItemTask] = {}
        self._slot_is_free = asyncio.Event()
        self._started_at = datetime.now(UTC)
        self._next_tick = 0.0
        self._next_cleanup = 0.0
        self._failed_ticks = 0
        self._last_idle_tick_was_quiet = False
        self._is_paused = False

    async def run(self) -> None:
        """In a run that ends, it raises the error that stopped the repository."""
        try:
            while await self._iterate():
                await self._sleep()
        finally:
            self._stop_waiting_for_slots()
            tasks = [running.task for running in self._running.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _iterate(self) -> bool:
        """Returns False when the run is over."""
        self._collect_finished_tasks()
        self.last_iteration = datetime.now(UTC)
        if self.mode == "once" and self.ticks:
            self.wake_up.clear()
        elif self.wake_up.is_set() or time.monotonic() >= self._next_tick:
            await self._tick()
        await self._start_due_items()
        if self._has_work or self.mode == "forever":
            return True
        return await self._continues_when_idle()

    def _collect_finished_tasks(self) -> None:
        for ref, running in list(self._running.items()):
            if running.task.done():
                del self._running[ref]
                running.task.result()

    @property
    def _has_work(self) -> bool:
        pools = (self._shared.slots, self._shared.light_tasks)
        return bool(self._running) or any(pool.is_waiting(self.queue.repo) for pool in pools)

    async def _continues_when_idle(self) -> bool:
        """For a run that ends, when no item is running."""
        self.queue.pause.check()
        if self.tick_error:
            is_retried = self.mode != "once" and isinstance(self.tick_error, RetryLater)
            if not is_retried or self._failed_ticks >= _MAX_QUICK_RETRIES:
                raise self.tick_error
            return True
        if self.mode == "once":
            return False
        if any(map(self._is_worth_waiting_for, await self.queue.entries())):
            return True
        # The work may have created more work, or people may have, so poll once more. A forge can list the same items
        # again for a while, so after two quiet ticks in a row nothing more is started.
        was_quiet = self._last_idle_tick_was_quiet
        self._last_idle_tick_was_quiet = not await self._tick()
        if not (was_quiet and self._last_idle_tick_was_quiet):
            await self._start_due_items()
        return self._has_work or bool(self.tick_error)

    def _is_worth_waiting_for(self, entry: QueueEntry) -> bool:
        """A CI job does not wait for CI: that costs minutes, and may need its runner. CI's end starts another job."""
        if not (entry.due and entry.waits_on in (WaitsOn.FORGE, WaitsOn.OUTAGE) and self.queue.in_shard(entry.ref)):
            return False
        is_brief = entry.wait_reason is not WaitReason.CI_PENDING and entry.due - time.time() < _CI_JOB_PATIENCE_S
        return self.mode != "ci_job" or (is_brief and entry.repeats < _CI_JOB_MAX_RECHECKS)

    async def _tick(self) -> bool:
        """Reload the settings and poll the forge. Returns True if any item has changed."""
        self.wake_up.clear()
        self.ticks += 1
        self._stop_waiting_for_slots()  # The forge may hang, and a slot must not stay empty meanwhile.
        found_changes = False
        repository = self.repository
        try:
            async with self._shared.tick_limit(self.queue.repo):
                found_changes = await repository.poll(reconnect=isinstance(self.tick_error, UsageError))
            self.tick_error = None
            self._failed_ticks = 0
            await self._clean_up_if_due()
            self.tick_delay_s = self._shared.poll_s(repository.reconciler.forge)
        except Exception as error:  # noqa: BLE001  A failure of one repository must not stop the others.
            self._record_failed_tick(_as_deile_error(error))
        repository.save_error(self.tick_error)
        self.last_tick = datetime.now(UTC)
        self._next_tick = time.monotonic() + self.tick_delay_s
        return found_changes

    def _record_failed_tick(self, error: DeileError) -> None:
        if self.mode == "forever" and str(error) != str(self.tick_error):
            where = f" in {self.queue.repo}" if self._shared.by_address else ""
            notice = {"type": "notice", "text": str(error), "repo": self.queue.repo}
            self._app.out.progress(f"No new work starts{where} for now. {error}", data=notice)
        self.tick_error = error
        self._failed_ticks += 1
        poll_s = self._shared.poll_s(self.repository.forge)
        if isinstance(error, RetryLater):
            first_delay_s = poll_s if poll_s > self._shared.poll_s() else min(2, poll_s)
            self.tick_delay_s = error.after or backoff(self._failed_ticks, first_delay_s, max(poll_s, 60))
        elif self.repository.failed_on_forge:  # A forge bans clients that keep sending an expired token.
            self.tick_delay_s = max(poll_s, backoff(self._failed_ticks, poll_s, _MAX_RETRY_DELAY_S))
        else:
            self.tick_delay_s = poll_s

    async def _clean_up_if_due(self) -> None:
        if self._running:
            return
        mirror = self.repository.reconciler.mirror
        await mirror.checkouts.remove_spares()
        if self._running or time.monotonic() < self._next_cleanup:
            return
        self._next_cleanup = time.monotonic() + _CLEANUP_INTERVAL_S
        await cleanup.remove_unused_directories(self.queue, mirror)
        await mirror.collect_garbage()

    async def _start_due_items(self) -> None:
        self._slot_is_free.clear()
        if self.repository.is_open:
            self.repository.reconciler.items_due.clear()
        if self.tick_error:
            return
        self._is_paused = self.queue.pause.on
        limit = 0 if self._is_paused else self.repository.policy.max_parallel
        await self._start_up_to(limit, self._shared.slots, has_slot=True)
        await self._start_up_to(_TASKS_WITHOUT_SLOT, self._shared.light_tasks, has_slot=False)

    async def _start_up_to(self, limit: int, pool: Slots, *, has_slot: bool) -> None:
        """`limit` is this repository's own. `pool` is shared with the others."""
        repo = self.queue.repo
        free = limit - sum(running.has_slot == has_slot for running in self._running.values())
        # Running items are still due.
        due = await self.queue.due(free + len(self._running), has_slot=has_slot) if free > 0 else []
        not_running = [entry for entry in due if entry.ref not in self._running]
        for entry in not_running[:free]:
            if not pool.take(repo, self._slot_is_free):
                return
            task = asyncio.create_task(self._work_on(entry, has_slot))
            task.add_done_callback(lambda _: pool.give_back(repo))
            self._running[entry.ref] = _ItemTask(task, has_slot)
        pool.stop_waiting(repo)

    def _stop_waiting_for_slots(self) -> None:
        self._shared.slots.stop_waiting(self.queue.repo)
        self._shared.light_tasks.stop_waiting(self.queue.repo)

    async def _sleep(self) -> None:
        """Sleep until a task ends, a slot is free, a timer is due, a pause ends, or it is time to poll."""
        delays = [self._next_tick - time.monotonic(), 60]
        events = [self.wake_up]
        if not self.tick_error:
            events += [self._slot_is_free, self.repository.reconciler.items_due]
            for due in (await self.queue.timers()).values():
                delay = due - time.time()
                delays.append(delay if delay > 0 else 0.5)  # An overdue item could not be started, so try again soon.
        waits: list[asyncio.Task[object]] = [asyncio.create_task(event.wait()) for event in events]
        if self._is_paused and not self.tick_error:
            waits.append(asyncio.create_task(self.queue.pause.ended()))
        try:
            await asyncio.wait(
                [*waits, *(running.task for running in self._running.values())],
                timeout=None if self.mode == "once" else min(delays),
                return_when=asyncio.FIRST_COMPLETED,
            )
        finally:
            for wait in waits:
                wait.cancel()

    async def _work_on(self, entry: QueueEntry, has_slot: bool) -> None:
        observed = None
        result: Wait | DeileError
        try:
            observed, result = await self.repository.reconciler.advance(entry.ref, has_slot=has_slot)
        except Paused:
            result = WAIT_FOR_SLOT
        except ItemNotFound as error:
            result = await self._wait_for_missing_item(entry, error)
        except Exception as error:  # noqa: BLE001  A failure of one item must not stop the others.
            result = _as_deile_error(error)

        wait = result if isinstance(result, Wait) else self._wait_after_error(entry, result)
        await self.queue.park(entry, wait)
        if wait.on is not WaitsOn.SLOT:
            await wake_first(self.queue, after=entry.ref)
        if wait.on not in (WaitsOn.SLOT, WaitsOn.NOTHING) and wait.text != entry.text:
            if isinstance(result, Wait):
                outcome = "person" if wait.on is WaitsOn.PERSON else ""
                text = wait.text
                if self.repository.reconciler.claims.runner == "ci_job":  # Its reader has no terminal with this state.
                    text = text.replace(how_to_approve(entry.ref), "The issue's status comment says how to answer.")
                self.repository.reconciler.narrator.say(entry.ref, "waiting", text, outcome)
            else:
                self.repository.reconciler.narrator.say(entry.ref, "error", wait.text, "failed")
        if self.mode != "forever":
            self._keep_result(entry.ref, result, observed)

    def _keep_result(self, ref: ItemRef, result: Wait | DeileError, observed: Observation | None) -> None:
        """An item that needs no work is reported only if it finished during this run."""
        if isinstance(result, DeileError) or result.on is not WaitsOn.NOTHING:
            self.results[ref] = result
        elif observed and observed.progress.finished and observed.progress.finished.at >= self._started_at:
            merged = observed.progress.merged
            self.results[ref] = DeileError(merged.broken) if merged and merged.broken else result
        else:
            self.results.pop(ref, None)

    async def _wait_for_missing_item(self, entry: QueueEntry, error: ItemNotFound) -> Wait:
        """The item may be deleted, or the token may have lost access for a while. So retry before dropping it."""
        tries = entry.repeats_after(WaitsOn.MISSING)
        current = await self.queue.entry(entry.ref)
        if current and current.waits_on is not WaitsOn.FIRST_CHECK:
            if tries <= _MAX_QUICK_RETRIES:
                delay_s = backoff(tries, self._shared.poll_s() * 4, _MAX_RETRY_DELAY_S)
                return Wait(WaitReason.NOT_FOUND, str(error), delay_s)
            advice = "If it comes back, run `deile pipeline run --rescan`."
            self.repository.reconciler.narrator.say(entry.ref, "dropped", f"{error} {advice}")
        return Wait(WaitReason.NO_WORK, "")

    def _wait_after_error(self, entry: QueueEntry, error: DeileError) -> Wait:
        """An error costs no attempt. One that keeps coming back, such as an expired key, is retried less and less."""
        outages = entry.repeats_after(WaitsOn.OUTAGE)
        if isinstance(error, RetryLater) and entry.waits_on is not WaitsOn.ERROR and outages <= _MAX_QUICK_RETRIES:
            return Wait(WaitReason.OUTAGE, str(error), error.after or backoff(outages, min(2, self._shared.poll_s())))
        errors = entry.repeats_after(WaitsOn.ERROR)
        delay_s = (
            self._shared.poll_s() if errors < _ERRORS_BEFORE_BACKOFF else backoff(errors + 1, 60, _MAX_RETRY_DELAY_S)
        )
        return Wait(WaitReason.ERROR, str(error), _requested_delay_s(error) or delay_s)


def _as_deile_error(error: Exception) -> DeileError:
    return error if isinstance(error, DeileError) else DeileError(f"{type(error).__name__}: {error}")


def _requested_delay_s(error: DeileError) -> float | None:
    """How long the forge or the provider asked us to wait."""
    if isinstance(error, RetryLater):
        return error.after
    return error.retry_after if isinstance(error, ProviderError) else None
