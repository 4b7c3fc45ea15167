"""Items that go nowhere, and a pipeline that does."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from deile.api import Alarm, DeileError, Http, Watcher, span_of
from deile_plugin_pipeline.daemon import presence
from deile_plugin_pipeline.operating.standing import Standing, board_of, place_of, standings
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.board import Board

_HOUR_S = 3600
_ORPHAN_S, _UNANSWERED_S, _STALLED_S = 12 * _HOUR_S, 4 * _HOUR_S, 2 * _HOUR_S


class Items(Watcher):
    async def look(self) -> Sequence[Alarm]:
        if not (board := await board_of(self.app)):
            return ()
        cards = [
            card for card in await board.cards() if card.waits_on not in ("look", "turn", "slot", "issue", "pipeline")
        ]
        found = [one async for one in standings(board, cards) if one.progress.live and not one.progress.blocked]
        alarms = [alarm for one in found if one.card.waits_on != "person" for alarm in self._alarms(board, one)]
        asked = [one.since for one in found if one.progress.scope.question]
        if asked and (waited_s := (datetime.now(UTC) - min(asked)).total_seconds()) > _UNANSWERED_S:
            text = f"Questions that wait on {board.repo}: {len(asked)}, the oldest for {span_of(waited_s)}."
            alarms.append(Alarm(f"unanswered:{board.repo}", 2, f"{text} See `deile inbox`."))
        return alarms

    def _alarms(self, board: Board, one: Standing) -> Iterator[Alarm]:
        card, progress, idle_s = one.card, one.progress, (datetime.now(UTC) - one.since).total_seconds()
        item, how = f"{board.repo}{card.place}", f"See `deile pipeline explain {card.place.slug}`."
        if idle_s > _ORPHAN_S and not self.app.pause.on:
            text = f"Nothing has happened to {item} for {span_of(idle_s)}. {how}"
            yield Alarm(f"orphan:{item}", 1, text, quiet_s=6 * _HOUR_S)
        if progress.failures and progress.delivered:
            text = f"{item} is on attempt {len(progress.failures) + 1}. {progress.failures[-1].text} {how}"
            yield Alarm(f"struggling:{item}", 1, text)


class Health(Watcher):
    async def look(self) -> Sequence[Alarm]:
        if not (board := await board_of(self.app)):
            return ()
        return [*await self._refused(board), *await self._daemon(board)]

    async def _refused(self, board: Board) -> list[Alarm]:
        """Of any worker, here or far away."""
        entries = await self.app.ledger.read(records.Returned, since=datetime.now(UTC) - timedelta(hours=1))
        last = {entry.record.worker: entry.record.failure for entry in entries if place_of(board, entry)}
        return [
            Alarm(f"login:{worker}", 0, f"The login or key of {worker} was refused. See `deile workers`.")
            for worker, failure in last.items()
            if failure == "auth"
        ]

    async def _daemon(self, board: Board) -> list[Alarm]:
        cards = [card for card in await board.cards() if board.owns(card.place)]
        queued, found = [card for card in cards if card.waits_on in ("slot", "work", "forge")], presence.find(board)
        if not found and (queued or presence.was_killed(board)):
            return [Alarm(f"down:{board.name}", 0, f"No pipeline runs on {board.name}. Run `deile pipeline start`.")]
        if found and (trouble := presence.pause(board) or await _unwell(found.address)):
            return [Alarm(f"down:{board.name}", 0, f"The pipeline on {board.name} starts no work. {trouble}")]
        if self.app.pause.on or not (waiting := sum(card.waits_on in ("slot", "error", "outage") for card in cards)):
            return []
        since = datetime.now(UTC) - timedelta(seconds=_STALLED_S)
        entries = await self.app.ledger.read(records.Returned, records.Admitted, records.Proof, since=since)
        ours = [entry.record for entry in entries if place_of(board, entry)]
        # Work that has begun, and has not failed, is movement too.
        moved = any(not getattr(record, "failure", "") for record in ours) or (
            not ours and any(card.waits_on == "work" for card in cards)
        )
        if moved or not found or found.began > since.timestamp():
            return []
        text = f"Items queued on {board.name}: {waiting}. None has moved for {span_of(_STALLED_S)}."
        return [Alarm(f"stalled:{board.name}", 1, f"{text} See `deile pipeline status`.")]


async def _unwell(address: str | None) -> str:
    if not address:
        return ""
    http = Http(address, timeout_s=5, retry_delay_s=0.1)
    try:
        await http.request("GET", "v1/health")
    except DeileError:
        return "Its loop has stopped turning. Restart it."
    finally:
        await http.close()
    return ""
