"""Enforcing cost caps. A call's worst-case cost is reserved first, so parallel calls cannot pass a cap together."""

from __future__ import annotations

import asyncio
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from typing import Annotated
from uuid import uuid4

from pydantic import StringConstraints

from deile._app.app import App
from deile._app.project import Project
from deile._contracts.errors import LimitReached, unknown_name_error
from deile._contracts.events import Listener, Notice
from deile._contracts.messages import Usage
from deile._contracts.money import Cap, RemoteCap, Spend, format_usd, to_micros
from deile._contracts.provider import Billed
from deile._models.models import Dollars, Model, Models, rates
from deile._settings import declared
from deile._state.accounts import Charge, Hold
from deile._system.cancellation import despite_cancellation

Amounts = dict[Annotated[str, StringConstraints(to_lower=True)], Dollars]

_SHORTEST_REPLY_TOKENS = 64
_WARN_AT = 0.8
_POLL_S = 0.05
_POLLS_BEFORE_NOTICE = 20


class ProviderCapReached(LimitReached):
    """One provider's daily or monthly cap is used up. Another provider can still be used."""


@dataclass(frozen=True)
class Balance:
    """How much of one cap is used, in micro-dollars."""

    cap: Cap
    spent: int
    in_flight: int = 0
    """Held for calls in progress, most of which will cost less."""
    unreported: int = 0
    """Held for remote tasks that no process is following. It may have been spent."""

    @property
    def left(self) -> int:
        return max(0, (self.cap.micros or 0) - self.spent - self.unreported)

    @property
    def free(self) -> int:
        """What can be reserved without waiting."""
        return max(0, self.left - self.in_flight)

    def stop_message(self, reason: str) -> str:
        limit = f"the cap of {format_usd(self.cap.micros or 0)} ({self.cap.name})"
        text = f"Stopped at {limit}: {reason}. Raise the cap to continue."
        if self.unreported:
            text += f" {format_usd(self.unreported)} is held for remote tasks whose costs have not been fetched."
        return text

    def limit_reached(self, detail: str = "") -> LimitReached:
        error_type = ProviderCapReached if self.cap.provider else LimitReached
        return error_type(self.stop_message(f"{format_usd(self.spent)} is spent{detail}"), account=self.cap.account)


@dataclass(frozen=True)
class Reservation:
    """The money that is set aside for one model call, and the longest reply that it pays for."""

    model: Model
    max_output: int
    limit: Balance | None
    """The cap that made `max_output` smaller than was wanted."""
    _hold: Hold
    _spent_before: dict[Cap, int]

    def raise_if_cut_by_cap(self) -> None:
        """For a reply that reached `max_output`: raise `LimitReached` if a cap was what set that limit."""
        if self.limit:
            message = self.limit.stop_message("the reply needed more than was left")
            raise LimitReached(message, account=self.limit.cap.account)


def provider_caps(project: Project, provider: str, at: datetime | None = None) -> list[Cap]:
    """A provider's caps for the UTC day and month of `at`, or for the current ones."""
    spec = project.providers[provider]
    today = (at or datetime.now(UTC)).date().isoformat()
    periods = [(declared.DAILY_CAPS, spec.daily_usd, today), (declared.MONTHLY_CAPS, spec.monthly_usd, today[:7])]
    caps = []
    for setting, default, period in periods:
        usd = project.settings[setting].get(provider, default)
        micros = None if usd is None else to_micros(usd)
        caps.append(Cap(f"{provider} {period}", micros, f"{setting.key}.{provider}", provider=provider))
    return caps


class _WorstCase:
    """The most that one call can cost, for each length of reply."""

    def __init__(self, model: Model, input_tokens: int) -> None:
        uncached, output, cached, written = rates(model.price, input_tokens)
        self._for_input = input_tokens * max(uncached, cached, written)
        self._per_output_token = output

    def micros(self, output_tokens: int) -> int:
        return math.ceil(self._for_input + output_tokens * self._per_output_token)

    def affordable_tokens(self, micros: int) -> int:
        return int((micros - self._for_input) // self._per_output_token)


class _ModelsWarnedOf(set[str]):
    """The models of whose assumed price this process has told the user."""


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
        self._allowance = next((cap.allowance for cap in self._given_caps if isinstance(cap, RemoteCap)), None)

    async def reserve(self, model: Model, input_bound: int, wanted: int, effort: str | None) -> Reservation:
        """Reserve the cost of `input_bound` input tokens, and of as much output as the caps allow, up to `wanted`."""
        self._warn_of_unknown_providers()
        model = Models(self._app).find(str(model))  # A new price can start during a session.
        self._warn_of_assumed_price(model)
        granted = await self._take_allowance(model, input_bound, wanted)
        try:
            reservation = await self._place_hold(model, input_bound, wanted, effort, granted)
        except BaseException:
            self._give_back(model, granted.left if granted else 0)
            raise
        micros = reservation._hold.worst.micros or 0
        self._give_back(model, granted.left - micros if granted else 0)
        try:
            if micros:
                await self._app.store.sync()  # After a power cut, the hold is what records the call.
        except BaseException:
            await self.release(reservation)
            raise
        return reservation

    async def release(self, reservation: Reservation) -> None:
        """Cancel the reservation of a call that the service refused, and that therefore cost nothing."""
        await despite_cancellation(self._app.runtime.accounts.release(reservation._hold.id))
        self._give_back(reservation.model, reservation._hold.worst.micros or 0)

    async def settle(self, reservation: Reservation, billed: Billed | None) -> None:
        """Record what the service counted. Where a count is missing, record the most that was allowed.

        What arrived of a reply is no guide: reasoning can be hidden, and a service may go on after the line is cut.
        """
        model = reservation.model
        billed = _without_negatives(billed or Billed(Usage(), final=False))
        usage = billed.usage
        if billed.final and billed.micros is not None:
            await despite_cancellation(self._settle(reservation, usage, billed.micros, estimated=False))
            return
        has_input = usage.input_tokens > 0
        has_output = billed.final and (has_input or usage.output_tokens > 0)
        if not has_output:
            usage = replace(usage, output_tokens=reservation.max_output)
        if has_input:
            micros = model.cost(usage)
        else:
            usage = Usage(reservation._hold.worst.usage.input_tokens, usage.output_tokens)
            micros = _WorstCase(model, usage.input_tokens).micros(usage.output_tokens)
        is_counted = has_input and has_output
        await despite_cancellation(self._settle(reservation, usage, micros, not is_counted or model.price_is_assumed))
        if micros and not is_counted:
            text = f"{model} gave no final token count, so the call is counted at its worst case: {format_usd(micros)}."
            self._notify_once("no count", text)

    async def record(self, charge: Charge) -> None:
        """Record a cost that was metered elsewhere, and so had no reservation. It can be part of a transaction."""
        caps, _ = self._caps(charge.provider)
        hold = self._hold(caps, charge)
        self._count(charge)
        await self._app.runtime.accounts.settle(hold, charge.model_copy(update={"stage": self._stage}))

    async def remaining(self, provider: str | None = None) -> Cap | None:
        """The cap with the least free, with that amount as its `micros`. Raises `LimitReached` if one is used up."""
        while True:
            self._app.pause.check()
            balances = await self.balances(provider)
            if not balances:
                return None
            for balance in balances:
                if not balance.left:
                    raise balance.limit_reached()
            tightest = min(balances, key=lambda balance: balance.free)
            if tightest.free:
                return replace(tightest.cap, micros=tightest.free)
            await asyncio.sleep(_POLL_S)  # Only calls in flight are in the way.

    async def balances(self, provider: str | None = None) -> list[Balance]:
        """The state of each cap that can stop a call to this provider. It can be part of a transaction."""
        _, enforced = self._caps(provider)
        async with self._app.store.transaction():
            return await self._balances(enforced)

    async def set_aside(self, name: str, lease: str, providers: Sequence[str], micros: int) -> None:
        """Hold money for a task on another machine, in place of the last amount with this `name`.

        The hold outlasts this process. While some process has the `lease`, other calls wait for the money.
        """
        accounts = self._app.runtime.accounts
        if micros <= 0:
            await accounts.release(name)
            return
        caps = [cap for provider in providers for cap in self._caps(provider)[0]]
        payee = providers[0] if len(providers) == 1 else "unknown"
        worst = Charge(provider=payee, model="unknown", usage=Usage(), micros=micros, estimated=True, stage=self._stage)
        await accounts.place(self._hold(caps, worst).model_copy(update={"id": name, "remote": True}), lease)

    @contextmanager
    def _registered_as(self, session: str) -> Iterator[None]:
        """While the block runs, a new meter for `session`, such as a sub-agent's, becomes a child of this one."""
        self._open_sessions[session] = self
        try:
            yield
        finally:
            del self._open_sessions[session]

    async def _balances(self, caps: Sequence[Cap]) -> list[Balance]:
        accounts = self._app.runtime.accounts
        holds = await accounts.holds()
        spent = await accounts.spent([cap.account for cap in caps])
        in_flight = [hold for hold in holds if not hold.abandoned]
        abandoned = [hold for hold in holds if hold.abandoned]
        return [Balance(cap, spent[cap.account], _held(cap, in_flight), _held(cap, abandoned)) for cap in caps]

    async def _take_allowance(self, model: Model, input_bound: int, wanted: int) -> Balance | None:
        """What another machine has set aside for this call. None if no other machine has a say."""
        if not self._allowance:
            return None
        worst_case = _WorstCase(model, input_bound)
        max_output, _ = _longest_reply(worst_case, wanted, await self.balances(model.provider))
        least = worst_case.micros(min(wanted, _SHORTEST_REPLY_TOKENS))
        return Balance(await self._allowance.take(model.provider, least, worst_case.micros(max_output)), spent=0)

    def _give_back(self, model: Model, micros: int) -> None:
        if self._allowance:
            self._allowance.give_back(model.provider, micros)

    async def _place_hold(
        self, model: Model, input_bound: int, wanted: int, effort: str | None, granted: Balance | None
    ) -> Reservation:
        caps, enforced = self._caps(model.provider)
        worst_case = _WorstCase(model, input_bound)
        polls = itertools.count()
        while True:
            self._app.pause.check()
            async with self._app.store.transaction():
                balances = await self._balances(caps)
                limits = [balance for balance in balances if balance.cap in enforced]
                max_output, limit = _longest_reply(worst_case, wanted, limits)
                if granted and granted.left < worst_case.micros(max_output):
                    max_output, limit = _longest_reply(worst_case, wanted, [granted])
                micros = worst_case.micros(max_output)
                contended = [balance.cap for balance in limits if micros > balance.free]
                if not contended:
                    hold = self._hold(caps, self._charge(model, Usage(input_bound, max_output), micros, effort))
                    await self._app.runtime.accounts.place(hold)
                    spent_before = {balance.cap: balance.spent for balance in balances}
                    return Reservation(model, max_output, limit, hold, spent_before)
            # Only calls in flight are in the way, and they will cost less than they have reserved.
            if next(polls) == _POLLS_BEFORE_NOTICE:
                text = f"Waiting for other calls, which hold what is left of {contended[0].name}."
                self._notify_once("waiting", text)
            await asyncio.sleep(_POLL_S)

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
            f"session {self._session}", to_micros(settings[declared.SESSION_CAP]), declared.SESSION_CAP.key
        )
        caps = [*always_enforced, session_cap]
        if provider and provider in project.providers:
            caps += provider_caps(project, provider)
        enforced = caps if settings[declared.BUDGET_POLICY] == "block" else always_enforced
        return caps, [cap for cap in enforced if cap.micros is not None]

    def _hold(self, caps: Sequence[Cap], worst: Charge) -> Hold:
        accounts = tuple(dict.fromkeys(cap.account for cap in caps))
        return Hold(id=uuid4().hex, accounts=accounts, worst=worst, session=self._session, subject=self._subject)

    async def _settle(self, reservation: Reservation, usage: Usage, micros: int, estimated: bool) -> None:
        charge = reservation._hold.worst.model_copy(update={"usage": usage, "micros": micros, "estimated": estimated})
        self._count(charge)
        await self._app.runtime.accounts.settle(reservation._hold, charge)
        self._give_back(reservation.model, (reservation._hold.worst.micros or 0) - micros)
        for cap, before in reservation._spent_before.items():
            total = before + micros
            if cap.micros is not None and micros and total >= cap.micros * _WARN_AT:
                text = f"{format_usd(total)} of the {format_usd(cap.micros)} cap ({cap.name}) is spent."
                self._notify_once(f"{cap.account} {'exceeded' if total > cap.micros else 'near'}", text)

    def _charge(self, model: Model, usage: Usage, micros: int, effort: str | None) -> Charge:
        return Charge(
            provider=model.provider,
            model=model.id,
            usage=usage,
            micros=micros,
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

    def _warn_of_assumed_price(self, model: Model) -> None:
        warned_of = self._app.runtime.singletons.setdefault(_ModelsWarnedOf, _ModelsWarnedOf())
        if model.price_warning and str(model) not in warned_of:
            warned_of.add(str(model))
            self._listener(Notice(model.price_warning))

    def _notify_once(self, topic: str, text: str) -> None:
        if topic not in self._notices_sent:
            self._notices_sent.add(topic)
            self._listener(Notice(text))


def _longest_reply(worst_case: _WorstCase, wanted: int, balances: Sequence[Balance]) -> tuple[int, Balance | None]:
    """The most output tokens that the caps allow, and the cap that shortens the reply, if one does."""
    tightest = min(balances, key=lambda balance: balance.left, default=None)
    if tightest is None or tightest.left >= worst_case.micros(wanted):
        return wanted, None
    least = worst_case.micros(min(wanted, _SHORTEST_REPLY_TOKENS))
    if tightest.left >= least:
        return worst_case.affordable_tokens(tightest.left), tightest
    raise tightest.limit_reached(f", and the next call could cost {format_usd(least)} or more")


def _held(cap: Cap, holds: Sequence[Hold]) -> int:
    return sum(hold.worst.micros or 0 for hold in holds if cap.account in hold.accounts)


def _without_negatives(billed: Billed) -> Billed:
    """Treat negative counts as unknown. Some servers send -1, which would otherwise be recorded as a refund."""
    micros = None if billed.micros is None or billed.micros < 0 else billed.micros
    has_counts = billed.usage.input_tokens >= 0 and billed.usage.output_tokens >= 0
    final = billed.final and (micros is not None or has_counts)
    return Billed(Usage(*(max(0, count) for count in astuple(billed.usage))), micros, final)
