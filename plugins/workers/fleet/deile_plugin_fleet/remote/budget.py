"""The caller's side of a remote task's spending: the task's limits, and the money that is granted to it."""

from dataclasses import replace

from deile.api import App, Cap, Models
from deile.internal import Meter
from deile_plugin_fleet.remote import wire
from deile_plugin_fleet.remote.sent_tasks import ANY_PROVIDER, SentTask

_MAX_ADVANCE_MICROS = 1_000_000
"""The most that is granted beyond a request, so that a task need not ask before every call."""


class TaskBudget:
    def __init__(self, app: App) -> None:
        self._app = app
        self.limits: dict[str, Cap] = {}
        """The caps that can stop the task, each with what was left of it: overall, and for some providers."""

    async def open(self, sent: SentTask, dispatch: wire.Dispatch) -> wire.Budget | None:
        """Save a new task, and return the most that it may spend. None if no cap applies.

        A task that is polled asks for its money as it goes. Any other cannot ask, so it gets half of what is free.
        """
        is_polled = dispatch.wait_for_result
        meter = sent.meter(self._app, dispatch.resume_session_id)
        requested_provider = (dispatch.preferred_model or "").partition(":")[0]
        await meter.remaining(requested_provider or None)  # Raises if a cap was reached.
        async with self._app.store.transaction():
            self.limits = await self._find_limits(meter, is_polled)
            overall = self.limits.get(ANY_PROVIDER)
            if overall and not is_polled:
                sent.granted[ANY_PROVIDER] = overall.micros or 0
                await sent.update_holds(self._app, wire.TaskState(task_id=sent.task))
            await sent.save(self._app.store)
        await self._app.store.sync()
        if not overall:
            return None
        providers = {name: wire.Budget(micros=cap.micros or 0) for name, cap in self.limits.items() if cap.provider}
        return wire.Budget(micros=overall.micros or 0, providers=providers, on_request=is_polled)

    async def grant(self, sent: SentTask, state: wire.TaskState, request: wire.GrantRequest) -> wire.Grant | None:
        """Hold money for the task's next call. None if it must wait for calls that hold what is left."""
        if request.number > sent.last_answered:
            async with self._app.store.transaction():
                await sent.update_holds(self._app, state)  # The task has returned what it did not use.
                micros = await self._amount_to_grant(sent.meter(self._app, state.session_id), request)
                if micros is None:
                    return None
                sent.granted[request.provider] = sent.granted.get(request.provider, 0) + micros
                sent.last_answered = request.number
                sent.may_have_spent = True
                await sent.update_holds(self._app, state)
                await sent.save(self._app.store)
        await self._app.store.sync()
        return wire.Grant(number=request.number, totals=sent.granted)

    async def _find_limits(self, meter: Meter, is_polled: bool) -> dict[str, Cap]:
        """The server may choose the provider, so each provider is included that has a lower limit of its own."""
        limits = {}
        for provider in (ANY_PROVIDER, *Models(self._app).providers):
            balances = await meter.balances(provider or None)
            caps = [replace(one.cap, micros=one.left if is_polled else one.free // 2) for one in balances]
            tightest = min(caps, key=lambda cap: cap.micros or 0, default=None)
            if tightest and (tightest.provider or provider == ANY_PROVIDER):
                limits[provider] = tightest
        return limits

    async def _amount_to_grant(self, meter: Meter, request: wire.GrantRequest) -> int | None:
        balances = await meter.balances(request.provider)
        if not balances:
            return request.most + _MAX_ADVANCE_MICROS
        tightest = min(balances, key=lambda balance: balance.left)
        if tightest.left < request.most:
            self.limits[request.provider] = replace(tightest.cap, micros=tightest.left)
        if tightest.left < request.least:
            return 0
        needed = min(request.most, tightest.left)
        spare = min(balance.free for balance in balances) - needed
        if spare < 0:
            return None
        return needed + min(_MAX_ADVANCE_MICROS, spare // 4)
