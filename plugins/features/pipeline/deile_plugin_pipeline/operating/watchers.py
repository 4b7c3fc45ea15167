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
        return [alarm async for one in standings(board, cards) for alarm in self._alarms(board, one)]

    def _alarms(self, board: Board, one: Standing) -> Iterator[Alarm]:
        card, progress, idle_s = one.card, one.progress, (datetime.now(UTC) - one.since).total_seconds()
        item, how = f"{board.repo}{card.place}", f"See `deile pipeline explain {card.place.slug}`."
        if not progress.live or progress.blocked:
            return
        if progress.scope.question and idle_s > _UNANSWERED_S:
            yield Alarm(
                f"unanswered:{item}", 2, f"{item} has waited {span_of(idle_s)} for an answer. See `deile inbox`."
            )
        if card.waits_on == "person":
            return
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
        moved = any(place_of(board, entry) and not getattr(entry.record, "failure", "") for entry in entries)
        if moved or not found or found.began > since.timestamp():
            return []
        text = f"{waiting} items are queued on {board.name}, and none has moved for {span_of(_STALLED_S)}."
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
