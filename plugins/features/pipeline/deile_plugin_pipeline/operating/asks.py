"""Questions, merges that wait for a yes and blocked items, and what was decided unasked."""

from collections.abc import Sequence
from datetime import datetime

from deile.api import Ask, Asker, Decision, Entry, Record, UsageError, command_result, one_line
from deile_plugin_pipeline.decide import NEEDS_YES
from deile_plugin_pipeline.operating.standing import Standing, board_of, place_of, standings
from deile_plugin_pipeline.policy import digest
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.board import Board
from deile_plugin_pipeline.state.place import Place

_LOOKED = "I have seen to it"
_LATEST = 50


class Waiting(Asker):
    async def asks(self) -> Sequence[Ask]:
        if not (board := await board_of(self.app)):
            return ()
        cards = [card for card in await board.cards() if card.waits_on == "person"]
        asks = [_ask(one) async for one in standings(board, cards) if one.progress.live]
        return [*await _broken_bases(board), *filter(None, asks)]

    async def answer(self, ask: Ask, text: str) -> str:
        number, _, version = ask.id.partition(".")
        verb, _, reason = text.partition(" ")
        verb, board = verb.lower().rstrip(":,."), await board_of(self.app)
        assert board
        match ask.kind, verb:
            case "question", _:
                await self._say(number, text)
                return await self._pipeline("reset", number)
            case "merge", "approve" if not reason:
                return await self._pipeline("approve", number, f"--commit={version}")
            case "merge", "reject":
                return await self._pipeline("reject", number, f"--commit={version}", f"--reason={reason}")
            case "blocked" | "stuck", "retry":
                if reason:
                    await self._say(number, reason)
                return await self._pipeline("reset", number)
            case "blocked" | "stuck", "close" if not reason:
                await command_result(self.app, "issue", "close", number)
                await board.answered(Place(int(number)))
                return f"Closed #{number}."
            case "broken", _ if text == _LOOKED:
                await self.app.ledger.append(records.Shown(key=f"seen:{version}"), subject=f"{board.repo}#{number}")
                return "Noted."
        raise UsageError(f"{ask.id} takes one of: {', '.join(ask.options)}.")

    async def decisions(self, since: datetime) -> Sequence[Decision]:
        if not (board := await board_of(self.app)):
            return ()
        found, kinds = [], (records.Merged, records.Refined, records.Opened)
        entries: Sequence[Entry[Record]] = await self.app.ledger.read(*kinds, since=since, last=_LATEST)
        for entry in entries:
            match entry.record, place_of(board, entry):
                case records.Merged(commit=commit), Place() as place if await self._unasked(entry):
                    found.append(Decision(entry.at, f"Merged {place}.", f"`git revert -m 1 {commit[:12]}`"))
                case records.Refined(question=None, parts=()), Place() as place:
                    found.append(Decision(entry.at, f"Rewrote {place}.", "edit it; your text is in a comment"))
                case records.Opened(number=number), Place() as place:
                    found.append(Decision(entry.at, f"Opened #{number} from {place}.", f"`deile issue close {number}`"))
        return found

    async def _unasked(self, merged: Entry[Record]) -> bool:
        yes = {entry.record.head for entry in await self.app.ledger.read(records.Approved, subject=merged.subject)}
        tries = await self.app.ledger.read(records.Merging, subject=merged.subject)
        return bool(tries) and tries[-1].record.head not in yes

    async def _say(self, number: str, text: str) -> None:
        await command_result(self.app, "issue", "comment", number, f"--body=The answer is: {text}")

    async def _pipeline(self, *words: str) -> str:
        return str((await command_result(self.app, "pipeline", *words))["text"])


def _ask(one: Standing) -> Ask | None:
    card, progress, question = one.card, one.progress, one.progress.scope.question
    kind, version, text = "stuck", digest(card.reason)[:4], card.reason
    options, recommended = ["retry", "close"], "Do what it says, then retry."
    if progress.blocked:
        if progress.blocked.by_label or (progress.setbacks and progress.setbacks[-1].cause == "person"):
            return None  # A person has stopped it, and needs no asking.
        kind, version, text = "blocked", f"b{progress.rounds}{progress.blocks}", progress.blocked.reason
        recommended = "Raise the cap, then retry." if progress.blocked.limit else "retry, followed by a hint"
    elif question:
        kind, version, text = "question", f"q{progress.rounds}{progress.scope.passes}", question.text
        options, recommended = list(question.options), question.recommended
    elif progress.proof and card.reason.startswith(f"Commit {progress.proof.head[:8]} {NEEDS_YES}"):
        # One commit can wait twice, for its set-up and for its merge. Each question has an id of its own.
        version = progress.proof.head[: 12 if progress.proof.is_partial else 10]
        kind, options = "merge", ["approve", "reject"]
        text, proof = card.reason.partition(" Answer with ")[0], progress.proof
        sound = not proof.having("person") and any(check.name == "verify" for check in proof.checks)
        text += f"\n{proof.diffstat.strip().rpartition(chr(10))[2].strip()}"
        recommended = "approve" if sound else f"Read `deile pipeline explain {card.place.slug}` before you approve."
    return Ask(
        f"{card.place.slug}.{version}",
        kind,
        f"{card.place} {one_line(card.title)}",
        text.strip(),
        since=one.since,
        options=tuple(option for option in options if not (card.place.pull and option == "close")),
        recommended=recommended,
        urgent=card.priority == 0,
    )


async def _broken_bases(board: Board) -> list[Ask]:
    """Until a person has seen it, or a later merge has been verified."""
    merges = [entry for entry in await board.app.ledger.read(records.Merged, last=_LATEST) if place_of(board, entry)]
    if not (merges and (broken := (last := merges[-1]).record.broken) and (place := place_of(board, last))):
        return []
    version, shown = last.record.commit[:10], await board.app.ledger.read(records.Shown, subject=last.subject)
    if any(entry.record.key == f"seen:{version}" for entry in shown):
        return []
    title, remedy = f"The base is broken after the merge of {place}", f"Mend it, or `git revert -m 1 {version}`."
    fields = f"{place.slug}.{version}", "broken", title, broken
    return [Ask(*fields, since=last.at, options=(_LOOKED,), recommended=remedy, urgent=True)]
