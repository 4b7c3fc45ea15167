"""Enforcing cost caps. A call's worst-case cost is reserved first, so parallel calls cannot pass a cap together."""

from __future__ import annotations

import asyncio
import itertools
import math
import time
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from datetime import UTC, datetime
from typing import Annotated, Any
from uuid import uuid4

from pydantic import StringConstraints

from deile._app.app import App
from deile._app.project import Project
from deile._contracts.errors import LimitReached, UsageError, unknown_name_error
from deile._contracts.events import Listener, Notice
from deile._contracts.messages import Usage
from deile._contracts.money import Cap, Spend, format_usd, to_micros
from deile._contracts.provider import Billed
from deile._models.models import Dollars, Model, rates
from deile._settings import declared
from deile._state.accounts import Charge, Hold

Amounts = dict[Annotated[str, StringConstraints(to_lower=True)], Dollars]

_SHORTEST_REPLY_TOKENS = 64
_WARN_AT = 0.8
_POLL_S = 0.05
_POLLS_BEFORE_NOTICE = 20
_HIDDEN_TOKENS_PER_S = 50
"""The output rate assumed for an interrupted call. Reasoning is billed even though it is not streamed."""


class ProviderCapReached(LimitReached):
    """One provider's daily or monthly cap is used up. Another provider can still be used."""


@dataclass(frozen=True)
class Reservation:
    """The money that is set aside for one model call, and the longest reply that it pays for."""

    model: Model
    max_output: int
    limiting_cap: Cap | None
    """The cap that made `max_output` smaller than was wanted."""
    _hold: Hold
    _spent_before: dict[Cap, int]
    _started_at: float = field(default_factory=time.monotonic)

    def raise_if_cut_by_cap(self) -> None:
        """For a reply that reached `max_output`: raise `LimitReached` if a cap was what set that limit."""
        if cap := self.limiting_cap:
            raise LimitReached(
                f"Stopped at the cap of {format_usd(cap.micros or 0)} ({cap.name}): the reply needed more than was"
                " left. Raise the cap to continue.",
                account=cap.account,
            )


def provider_caps(project: Project, provider: str) -> list[Cap]:
    """A provider's caps for the current UTC day and month."""
    spec = project.providers[provider]
    today = datetime.now(UTC).date().isoformat()
    periods = [(declared.DAILY_CAPS, spec.daily_usd, today), (declared.MONTHLY_CAPS, spec.monthly_usd, today[:7])]
    caps = []
    for setting, default, period in periods:
        usd = project.settings[setting].get(provider, default)
        micros = None if usd is None else to_micros(usd)
        chosen = provider in project.settings[setting]
        caps.append(Cap(f"{provider} {period}", micros, f"{setting.key}.{provider}", chosen=chosen, provider=provider))
    return caps


class _WorstCase:
    """The most that one call can cost, for each length of reply."""

    def __init__(self, model: Model, input_tokens: int) -> None:
        self.priced = model.price is not None
        uncached, output, cached, written = rates(model.price, input_tokens) if model.price else (0, 0, 0, 0)
        self._for_input = input_tokens * max(uncached, cached, written)
        self._per_output_token = output

    def micros(self, output_tokens: int) -> int:
        if not self.priced:
            return 1  # Not 0, so that the call is refused once reported costs have used up a cap.
        return math.ceil(self._for_input + output_tokens * self._per_output_token)

    def affordable_tokens(self, micros: int) -> int:
        return int((micros - self._for_input) // self._per_output_token)


class Meter:
    """Records one session's spending, and enforces its caps."""

    def __init__(
        self, app: App, listener: Listener, session: str, subject: str | None, stage: str | None, caps: Sequence[Cap]
    ) -> None:
        self.spend = Spend()
        self._app = app
        self._listener = listener
        self._session = session
        self._subject = subject
        self._stage = stage
        self._notices_sent: set[str] = set()
        self._open_sessions: dict[str, Meter] = app.runtime.singletons.setdefault(Meter, {})
        # A sub-agent spends for its parent's session: under the parent's caps, and as part of the parent's total.
        self._parent = self._open_sessions.get(session)
        self._given_caps: Sequence[Cap] = (*caps, *self._parent._given_caps) if self._parent else caps

    async def reserve(self, model: Model, input_bound: int, wanted: int, effort: str | None) -> Reservation:
        """Reserve the cost of `input_bound` input tokens, and of as much output as the caps allow, up to `wanted`."""
        self._warn_of_unknown_providers()
        caps, enforced = self._caps(model.provider)
        if model.price is None:
            self._handle_unknown_price(model, enforced)
        worst_case = _WorstCase(model, input_bound)
        accounts = self._app.runtime.accounts
        polls = itertools.count()
        while True:
            self._app.pause.check()
            async with self._app.store.transaction():
                holds = await accounts.holds()
                spent = await accounts.spent([cap.account for cap in caps])
                left = {cap: max(0, (cap.micros or 0) - spent[cap.account]) for cap in enforced}
                max_output, limiting_cap = _longest_reply(worst_case, wanted, left, spent)
                micros = worst_case.micros(max_output)
                contended = [cap for cap in enforced if micros > max(0, left[cap] - _reserved(cap, holds))]
                if not contended:
                    hold = self._hold(caps, self._charge(model, Usage(input_bound, max_output), micros, effort))
                    await accounts.place(hold)
                    return Reservation(model, max_output, limiting_cap, hold, {cap: spent[cap.account] for cap in caps})
            # Only calls in flight are in the way, and they will cost less than they have reserved.
            if next(polls) == _POLLS_BEFORE_NOTICE:
                text = f"Waiting for other calls, which hold what is left of {contended[0].name}."
                self._notify_once("waiting", text)
            await asyncio.sleep(_POLL_S)

    async def release(self, reservation: Reservation) -> None:
        """Cancel the reservation of a call that the service refused, and that therefore cost nothing."""
        await _despite_cancellation(self._app.runtime.accounts.settle(reservation._hold, None))

    async def settle(self, reservation: Reservation, billed: Billed | None, guess: Usage, *, cut: bool) -> None:
        """Record what the service counted. Without a final count, estimate from `guess` and the elapsed time."""
        billed = _without_negatives(billed or Billed(Usage(), final=False))
        usage = billed.usage
        exact = billed.final and bool(usage.input_tokens or billed.micros is not None)
        if not exact:
            hidden = int((time.monotonic() - reservation._started_at) * _HIDDEN_TOKENS_PER_S) if cut else 0
            output = min(reservation.max_output, max(usage.output_tokens, guess.output_tokens, hidden))
            usage = replace(usage if usage.input_tokens else Usage(guess.input_tokens), output_tokens=output)
        reported = billed.micros if exact else None
        await _despite_cancellation(self._settle(reservation, usage, reported, estimated=not exact))

    async def record(self, charge: Charge) -> None:
        """Record a cost that was metered elsewhere, and so had no reservation. It can be part of a transaction."""
        caps, _ = self._caps(charge.provider)
        hold = self._hold(caps, charge)
        self._count(charge)
        await self._app.runtime.accounts.settle(hold, charge.model_copy(update={"stage": self._stage}))

    async def remaining(self, provider: str | None = None) -> Cap | None:
        """The cap with the least left, with that amount as its `micros`. Raises `LimitReached` if one is used up."""
        _, caps = self._caps(provider)
        accounts = self._app.runtime.accounts
        while True:
            self._app.pause.check()
            holds = await accounts.holds()
            spent = await accounts.spent([cap.account for cap in caps])
            if not caps:
                return None
            for cap in caps:
                if spent[cap.account] >= (cap.micros or 0):
                    raise LimitReached(_cap_reached_message(cap, spent[cap.account]), account=cap.account)
            left = {cap: (cap.micros or 0) - spent[cap.account] - _reserved(cap, holds) for cap in caps}
            tightest = min(left, key=left.__getitem__)
            if left[tightest] > 0:
                return replace(tightest, micros=left[tightest])
            await asyncio.sleep(_POLL_S)  # Only calls in flight are in the way.

    @contextmanager
    def _registered_as(self, session: str) -> Iterator[None]:
        """While the block runs, a new meter for `session`, such as a sub-agent's, becomes a child of this one."""
        self._open_sessions[session] = self
        try:
            yield
        finally:
            del self._open_sessions[session]

    def _count(self, charge: Charge) -> None:
        self._add(charge.spend)
        self._app.telemetry.charged(charge.provider, charge.model, charge.usage, charge.micros)

    def _add(self, spend: Spend) -> None:
        self.spend += spend
        if self._parent:
            self._parent._add(spend)

    def _caps(self, provider: str | None) -> tuple[list[Cap], list[Cap]]:
        """All caps that a call counts against, and those of them that can stop it."""
        project = self._app.active_project
        settings = project.settings
        always_enforced = [cap for cap in self._given_caps if cap.provider in (None, provider)]
        run_usd = settings[declared.RUN_CAP]
        if run_usd is not None:
            name = "--max-cost" if settings.source(declared.RUN_CAP.key) == "flag" else declared.RUN_CAP.key
            always_enforced.append(Cap(f"run {self._app._run}", to_micros(run_usd), name))
        session_cap = Cap(
            f"session {self._session}",
            to_micros(settings[declared.SESSION_CAP]),
            declared.SESSION_CAP.key,
            chosen=bool(settings.source(declared.SESSION_CAP.key)),
        )
        caps = [*always_enforced, session_cap]
        if provider and provider in project.providers:
            caps += provider_caps(project, provider)
        enforced = caps if settings[declared.BUDGET_POLICY] == "block" else always_enforced
        return caps, [cap for cap in enforced if cap.micros is not None]

    def _hold(self, caps: Sequence[Cap], worst: Charge) -> Hold:
        accounts = tuple(dict.fromkeys(cap.account for cap in caps))
        return Hold(id=uuid4().hex, accounts=accounts, worst=worst, session=self._session, subject=self._subject)

    async def _settle(self, reservation: Reservation, usage: Usage, reported: int | None, estimated: bool) -> None:
        micros = reservation.model.cost(usage) if reported is None else reported
        charge = reservation._hold.worst.model_copy(update={"usage": usage, "micros": micros, "estimated": estimated})
        self._count(charge)
        await self._app.runtime.accounts.settle(reservation._hold, charge)
        for cap, before in reservation._spent_before.items():
            total = before + (micros or 0)
            if cap.micros is not None and micros and total >= cap.micros * _WARN_AT:
                text = f"{format_usd(total)} of the {format_usd(cap.micros)} cap ({cap.name}) is spent."
                self._notify_once(f"{cap.account} {'exceeded' if total > cap.micros else 'near'}", text)

    def _charge(self, model: Model, usage: Usage, micros: int, effort: str | None) -> Charge:
        return Charge(
            provider=model.provider,
            model=model.id,
            usage=usage,
            micros=micros if model.price else None,
            estimated=True,
            effort=effort,
            stage=self._stage,
        )

    def _warn_of_unknown_providers(self) -> None:
        """A cap or a price under a mistyped provider's name would otherwise be ignored silently."""
        providers = self._app.active_project.providers
        for setting in (declared.DAILY_CAPS, declared.MONTHLY_CAPS, declared.CATALOG):
            for name in self._app.settings[setting]:
                provider = name.partition(":")[0]
                if provider not in providers:
                    key = f"{setting.key}.{name}"
                    self._notify_once(
                        key, f"{key} has no effect. {unknown_name_error('provider', provider, providers)}"
                    )

    def _handle_unknown_price(self, model: Model, enforced: Sequence[Cap]) -> None:
        remedy = f'Give its price in settings: "model.catalog": {{"{model}": {{"input": 1.0, "output": 4.0}}}}.'
        for cap in enforced:
            if cap.chosen:
                raise UsageError(f"The price of {model} is unknown, so {cap.name} cannot be enforced. {remedy}")
        self._notify_once(str(model), f"The price of {model} is unknown, so no cap covers it. {remedy}")

    def _notify_once(self, topic: str, text: str) -> None:
        if topic not in self._notices_sent:
            self._notices_sent.add(topic)
            self._listener(Notice(text))


def _longest_reply(
    worst_case: _WorstCase, wanted: int, left: Mapping[Cap, int], spent: Mapping[str, int]
) -> tuple[int, Cap | None]:
    """The most output tokens that the caps allow, and the cap that shortens the reply, if one does."""
    tightest = min(left, key=left.__getitem__, default=None)
    if tightest is None or left[tightest] >= worst_case.micros(wanted):
        return wanted, None
    if left[tightest] >= worst_case.micros(min(wanted, _SHORTEST_REPLY_TOKENS)):
        return worst_case.affordable_tokens(left[tightest]), tightest
    least = format_usd(worst_case.micros(_SHORTEST_REPLY_TOKENS))
    detail = f", and the next call could cost {least} or more" if worst_case.priced else ""
    error_type = ProviderCapReached if tightest.provider else LimitReached
    raise error_type(_cap_reached_message(tightest, spent[tightest.account], detail), account=tightest.account)


def _reserved(cap: Cap, holds: Sequence[Hold]) -> int:
    return sum(hold.worst.micros or 0 for hold in holds if cap.account in hold.accounts)


def _cap_reached_message(cap: Cap, spent: int, more: str = "") -> str:
    limit = f"the cap of {format_usd(cap.micros or 0)} ({cap.name})"
    return f"Stopped at {limit}: {format_usd(spent)} is spent{more}. Raise the cap to continue."


def _without_negatives(billed: Billed) -> Billed:
    """Treat negative counts as unknown. Some servers send -1, which would otherwise be recorded as a refund."""
    micros = None if billed.micros is None or billed.micros < 0 else billed.micros
    has_counts = billed.usage.input_tokens >= 0 and billed.usage.output_tokens >= 0
    final = billed.final and (micros is not None or has_counts)
    return Billed(Usage(*(max(0, count) for count in astuple(billed.usage))), micros, final)


async def _despite_cancellation(work: Coroutine[Any, Any, None]) -> None:
    """Finish `work` even if this task is cancelled, and then let the cancellation continue."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise
