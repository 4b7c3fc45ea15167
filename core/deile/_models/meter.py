"""Caps. The worst that a call can cost is set aside before it is made, so parallel calls cannot pass one together."""

from __future__ import annotations

import asyncio
import itertools
import math
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from datetime import UTC, datetime
from typing import Annotated, Any
from uuid import uuid4

from pydantic import StringConstraints

from deile._app.app import App
from deile._contracts.errors import LimitReached, UsageError, unknown
from deile._contracts.events import Listener, Notice
from deile._contracts.messages import Usage
from deile._contracts.money import Cap, Spend, format_usd, to_micros
from deile._contracts.provider import Billed
from deile._models.models import Dollars, Model, cost, rates
from deile._settings import declared
from deile._state.accounts import Charge, Hold

Amounts = dict[Annotated[str, StringConstraints(to_lower=True)], Dollars]

_SHORTEST_REPLY = 64
_WARN_AT = 0.8
_POLL_S = 0.05
_QUIET_POLLS = 20
_UNSEEN_TOKENS_PER_S = 50
"""The pace at which a call that was cut is taken to have written, for reasoning is billed without being sent."""


class ProviderCapReached(LimitReached):
    """One provider's day or month is used up. Another provider may go on."""


@dataclass(frozen=True)
class Reservation:
    model: Model
    max_output: int
    tight: Cap | None
    """The cap that made `max_output` smaller than was wanted."""
    _hold: Hold
    _spent: dict[Cap, int]
    _began: float = field(default_factory=time.monotonic)

    def blame_cap(self) -> None:
        """For a reply that ran into `max_output`: raise `LimitReached` if it was a cap that set that bound."""
        if cap := self.tight:
            raise LimitReached(
                f"Stopped at the cap of {format_usd(cap.micros or 0)} ({cap.name}): the reply needed more than was"
                " left. Raise the cap to go on.",
                account=cap.account,
            )


def provider_caps(app: App, provider: str) -> list[Cap]:
    """A provider's caps for the current UTC day and month."""
    spec, today, caps = app.active_project.providers[provider], datetime.now(UTC).date().isoformat(), []
    periods = [(declared.DAILY_CAPS, spec.daily_usd, today), (declared.MONTHLY_CAPS, spec.monthly_usd, today[:7])]
    for setting, default, period in periods:
        usd = app.settings[setting].get(provider, default)
        micros = None if usd is None else to_micros(usd)
        chosen = provider in app.settings[setting]
        caps.append(Cap(f"{provider} {period}", micros, f"{setting.key}.{provider}", chosen, provider))
    return caps


class Meter:
    """The spending of one session."""

    def __init__(
        self, app: App, listener: Listener, session: str, subject: str | None, stage: str | None, caps: Sequence[Cap]
    ) -> None:
        self.spend = Spend()
        self._app, self._listener = app, listener
        self._session, self._subject, self._stage = session, subject, stage
        self._told: set[str] = set()
        # Whoever spends for a session that is open here spends under its caps, and shows in its total.
        self._open: dict[str, Meter] = app.runtime.singletons.setdefault(Meter, {})
        self._leader = self._open.get(session)
        self._given: Sequence[Cap] = (*caps, *self._leader._given) if self._leader else caps

    @contextmanager
    def _leading(self, session: str) -> Iterator[None]:
        self._open[session] = self
        try:
            yield
        finally:
            del self._open[session]

    def _count(self, charge: Charge) -> None:
        self._add(charge.spend)
        self._app.telemetry.charged(charge.provider, charge.model, charge.usage, charge.micros)

    def _add(self, spend: Spend) -> None:
        self.spend += spend
        if self._leader:
            self._leader._add(spend)

    def _caps(self, provider: str | None) -> tuple[list[Cap], list[Cap]]:
        """All that a call counts against, and those of them that can stop it."""
        settings, firm = self._app.settings, [cap for cap in self._given if cap.provider in (None, provider)]
        if (run := settings[declared.RUN_CAP]) is not None:
            flag = settings.source(declared.RUN_CAP.key) == "flag"
            firm.append(Cap(f"run {self._app._run}", to_micros(run), "--max-cost" if flag else declared.RUN_CAP.key))
        usd, chosen = settings[declared.SESSION_CAP], bool(settings.source(declared.SESSION_CAP.key))
        caps = [*firm, Cap(f"session {self._session}", to_micros(usd), declared.SESSION_CAP.key, chosen)]
        caps += (
            provider_caps(self._app, provider) if provider and provider in self._app.active_project.providers else []
        )
        binding = caps if settings[declared.BUDGET_POLICY] == "block" else firm
        return caps, [cap for cap in binding if cap.micros is not None]

    async def reserve(self, model: Model, input_bound: int, wanted: int, effort: str | None) -> Reservation:
        """Set aside the cost of `input_bound` tokens in and as many out, up to `wanted`, as the caps leave room for."""
        self._warn_of_strays()
        caps, binding = self._caps(model.provider)
        if model.price is None:
            self._accept_unpriced(model, binding)
        fresh, per_token, cached, written = rates(model.price, input_bound) if model.price else (0, 0, 0, 0)
        for_input = input_bound * max(fresh, cached, written)

        def price_of(output: int) -> int:
            # An unknown price is not nothing: costs that the service reports can use a cap up.
            return math.ceil(for_input + output * per_token) if model.price else 1

        accounts, polls = self._app.runtime.accounts, itertools.count()
        while True:
            self._app.pause.check()
            async with self._app.store.transaction():
                holds = await accounts.holds()
                spent = await accounts.spent([cap.account for cap in caps])
                left = {cap: max(0, (cap.micros or 0) - spent[cap.account]) for cap in binding}
                tight = min(left, key=left.__getitem__, default=None)
                if tight is None or left[tight] >= price_of(wanted):
                    tight, output = None, wanted
                elif left[tight] >= price_of(min(wanted, _SHORTEST_REPLY)):
                    output = int((left[tight] - for_input) // per_token)
                else:
                    stop = ProviderCapReached if tight.provider else LimitReached
                    least = f", and the next call could cost {format_usd(price_of(_SHORTEST_REPLY))} or more"
                    text = _stopped(tight, spent[tight.account], least if model.price else "")
                    raise stop(text, account=tight.account)
                taken = [cap for cap, room in left.items() if price_of(output) > max(0, room - _held(cap, holds))]
                if not taken:
                    worst = self._charge(model, Usage(input_bound, output), price_of(output), effort)
                    names = tuple(dict.fromkeys(cap.account for cap in caps))
                    hold = Hold(
                        id=uuid4().hex, accounts=names, worst=worst, session=self._session, subject=self._subject
                    )
                    await accounts.place(hold)
                    return Reservation(model, output, tight, hold, {cap: spent[cap.account] for cap in caps})
            # Only calls in flight are in the way, and they will cost less than they hold.
            if next(polls) == _QUIET_POLLS:
                self._tell("waiting", f"Waiting for other calls, which hold what is left of {taken[0].name}.")
            await asyncio.sleep(_POLL_S)

    async def release(self, reservation: Reservation) -> None:
        """The call was refused, and cost nothing."""
        await _despite_cancellation(self._app.runtime.accounts.settle(reservation._hold, None))

    async def settle(self, reservation: Reservation, billed: Billed | None, guess: Usage, *, cut: bool) -> None:
        """Book what the service counted. Where that is not final, `guess` and the time that has passed fill in."""
        billed = _credible(billed or Billed(Usage(), final=False))
        usage, exact = billed.usage, billed.final and bool(billed.usage.input_tokens or billed.micros is not None)
        if not exact:
            unseen = int((time.monotonic() - reservation._began) * _UNSEEN_TOKENS_PER_S) if cut else 0
            output = min(reservation.max_output, max(usage.output_tokens, guess.output_tokens, unseen))
            usage = replace(usage if usage.input_tokens else Usage(guess.input_tokens), output_tokens=output)
        await _despite_cancellation(self._settle(reservation, usage, billed.micros if exact else None, not exact))

    async def book(self, charge: Charge) -> None:
        """A cost that nothing was set aside for, since it was metered elsewhere. It can be part of a transaction."""
        names = tuple(dict.fromkeys(cap.account for cap in self._caps(charge.provider)[0]))
        hold = Hold(id=uuid4().hex, accounts=names, worst=charge, session=self._session, subject=self._subject)
        self._count(charge)
        await self._app.runtime.accounts.settle(hold, charge.model_copy(update={"stage": self._stage}))

    async def room(self, provider: str | None = None) -> Cap | None:
        """The tightest cap, cut down to what it has left. Raises `LimitReached` if that is nothing."""
        (_, caps), accounts = self._caps(provider), self._app.runtime.accounts
        while True:
            self._app.pause.check()
            holds, spent = await accounts.holds(), await accounts.spent([cap.account for cap in caps])
            if empty := next((cap for cap in caps if spent[cap.account] >= (cap.micros or 0)), None):
                raise LimitReached(_stopped(empty, spent[empty.account]), account=empty.account)
            left = {cap: (cap.micros or 0) - spent[cap.account] - _held(cap, holds) for cap in caps}
            if not (tight := min(left, key=left.__getitem__, default=None)) or left[tight] > 0:
                return tight and replace(tight, micros=left[tight])
            await asyncio.sleep(_POLL_S)  # Only calls in flight are in the way.

    async def _settle(self, reservation: Reservation, usage: Usage, reported: int | None, estimated: bool) -> None:
        price, worst = reservation.model.price, reservation._hold.worst
        micros = reported if reported is not None or price is None else cost(price, usage)
        charge = worst.model_copy(update={"usage": usage, "micros": micros, "estimated": estimated})
        self._count(charge)
        await self._app.runtime.accounts.settle(reservation._hold, charge)
        for cap, before in reservation._spent.items():
            total = before + (micros or 0)
            if cap.micros is not None and micros and total >= cap.micros * _WARN_AT:
                text = f"{format_usd(total)} of the {format_usd(cap.micros)} cap ({cap.name}) is spent."
                self._tell(f"{cap.account} {total > cap.micros}", text)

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

    def _warn_of_strays(self) -> None:
        """A cap or a price under a mistyped provider would otherwise be passed over in silence."""
        for setting in (declared.DAILY_CAPS, declared.MONTHLY_CAPS, declared.CATALOG):
            for name in self._app.settings[setting]:
                providers = self._app.active_project.providers
                if (provider := name.partition(":")[0]) not in providers:
                    key = f"{setting.key}.{name}"
                    self._tell(key, f"{key} has no effect. {unknown('provider', provider, providers)}")

    def _accept_unpriced(self, model: Model, binding: Sequence[Cap]) -> None:
        remedy = f'Give its price in settings: "model.catalog": {{"{model}": {{"input": 1.0, "output": 4.0}}}}.'
        if cap := next((cap for cap in binding if cap.chosen), None):
            raise UsageError(f"The price of {model} is unknown, so {cap.name} cannot be enforced. {remedy}")
        self._tell(str(model), f"The price of {model} is unknown, so no cap covers it. {remedy}")

    def _tell(self, topic: str, text: str) -> None:
        if topic not in self._told:
            self._told.add(topic)
            self._listener(Notice(text))


def _held(cap: Cap, holds: Sequence[Hold]) -> int:
    return sum(hold.worst.micros or 0 for hold in holds if cap.account in hold.accounts)


def _stopped(cap: Cap, spent: int, more: str = "") -> str:
    limit = f"the cap of {format_usd(cap.micros or 0)} ({cap.name})"
    return f"Stopped at {limit}: {format_usd(spent)} is spent{more}. Raise the cap to go on."


def _credible(billed: Billed) -> Billed:
    """Some servers send -1 for what they do not know, and that would be booked as a refund."""
    micros = None if billed.micros is None or billed.micros < 0 else billed.micros
    counts = astuple(billed.usage)
    final = billed.final and (micros is not None or min(counts[:2]) >= 0)
    return Billed(Usage(*(max(0, count) for count in counts)), micros, final)


async def _despite_cancellation(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise
