"""The memories of one project, and the user's preferences, in the store."""

import hashlib
import math
import os
import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from deile.api import REDACTION_MARK, App, UsageError

Layer = Literal["working", "episodic", "semantic", "procedural", "preference"]
LAYERS: tuple[Layer, ...] = get_args(Layer)
LONGEST = 1_000

_TERMS, _QUERY_CHARACTERS = 32, 4_000
_NEWEST = 300
"""Of the memories that hold a word, only so many count. That keeps a search's time from growing with the memory."""
_COMMON = frozenset(
    """about all also and any are been but can could did does for from has have how into its just let like make need not
    now our out please should some tell than that the their them then there these they this use want was were what when
    where which who why will with would you your am an as at be by do if in is it me my no of on or so to up us we
    com como da das de dos ela ele em essa esse esta este isso mais na nao nos os ou para por qual que se sem ser um uma
    """.split()  # noqa: SIM905
)
# Stricter than redaction: a memory that is refused by mistake can be reworded.
_PASSWORD = re.compile(
    r"://[^\s/:@]++:[^\s/@$]++@"
    r"|(?:api.?key|token|secret|passw(?:or)?d|senha)(?:\s*+[=:]\s*+|\s(?:is|é)\s)(?=\S*\d)[^\s$/~]{6,}",
    re.IGNORECASE,
)
_LIVE = "(expires IS NULL OR expires > ?)"
_FIELDS = "id, layer, key, text, source, at, expires"


@dataclass(frozen=True)
class Memory:
    id: int
    layer: Layer
    key: str
    text: str
    source: str
    at: float
    expires: float | None

    def __str__(self) -> str:
        if self.layer == "preference":
            return f"{self.key}: {self.text}"
        return f"{self.text} ({self.source[:16]}, {time.strftime('%Y-%m-%d', time.gmtime(self.at))})"


def words_of(text: str) -> list[str]:
    """Without case and accents, as the index has them."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower()))
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFC", bare))


class Bank:
    def __init__(self, app: App) -> None:
        self._app, self._store = app, app.store
        self._project = f"{int.from_bytes(hashlib.sha256(os.fsencode(app.project)).digest()[:10])}"

    async def keep(self, layer: Layer, text: str, source: str, *, key: str = "", expires: float | None = None) -> int:
        """It replaces the one with the same key, which by default is its wording."""
        text = text.strip().encode(errors="replace").decode()
        if not 0 < len(text) <= LONGEST or len(key) > LONGEST:
            raise UsageError(f"A memory has from 1 to {LONGEST:,} characters. Put more than that in a file.")
        pair = f"{key}={text}"
        if layer == "episodic":
            text = _PASSWORD.sub(REDACTION_MARK, text)
        elif REDACTION_MARK in pair or _PASSWORD.search(pair) or any(self._app.redact(s) != s for s in (text, pair)):
            raise UsageError("That holds a secret, so it was not kept. Say where the secret is found instead.")
        place = self._scope(layer), layer, key or " ".join(text.casefold().rstrip(".").split())
        async with self._store.transaction():
            await self._store.query("DELETE FROM memories WHERE scope = ? AND layer = ? AND key = ?", *place)
            insert = "INSERT INTO memories VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id"
            row = *place, text, source, time.time(), expires, " ".join(words_of(text))
            return int((await self._store.query(insert, *row))[0][0])

    async def newest(self, layer: Layer, most: int = -1, *, key: str | None = None) -> list[Memory]:
        test, given = ("AND key = ?", [key]) if key is not None else ("", [])
        rows = await self._store.query(
            f"SELECT {_FIELDS} FROM memories WHERE scope = ? AND layer = ? {test} AND {_LIVE} ORDER BY id DESC LIMIT ?",
            *(self._scope(layer), layer, *given, time.time(), most),
        )
        return [Memory(*row) for row in rows]

    async def get(self, *ids: int) -> list[Memory]:
        """Those of them that belong here, in the same order."""
        marks = ", ".join("?" * len(ids))
        query = f"SELECT {_FIELDS} FROM memories WHERE id IN ({marks}) AND +scope IN (?, '') AND {_LIVE}"
        found = {row[0]: Memory(*row) for row in await self._store.query(query, *ids, self._project, time.time())}
        return [found[one] for one in ids if one in found]

    async def search(self, text: str, layers: Sequence[Layer], most: int) -> list[Memory]:
        """The best first: a word counts for more the fewer memories hold it, and the newer wins a tie."""
        shelves = " OR ".join(layer + self._scope(layer) for layer in layers)
        words = dict.fromkeys(word for word in words_of(text[:_QUERY_CHARACTERS]) if len(word) > 1)
        scores: dict[int, float] = defaultdict(float)
        for word in [word for word in words if word not in _COMMON][:_TERMS]:
            query = "SELECT rowid FROM memory_words WHERE memory_words MATCH ? ORDER BY rowid DESC LIMIT ?"
            rows = await self._store.query(query, f'text: "{word}" AND shelf: ({shelves})', _NEWEST)
            for (found,) in rows:
                scores[found] += math.log(1 + _NEWEST / len(rows))
        return await self.get(*sorted(scores, key=lambda one: (-scores[one], -one))[:most])

    async def forget(self, *memories: Memory) -> None:
        async with self._store.transaction():
            for memory in memories:
                await self._store.query("DELETE FROM memories WHERE id = ?", memory.id)

    async def counts(self) -> dict[str, int]:
        query = f"SELECT layer, count(*) FROM memories WHERE scope IN (?, '') AND {_LIVE} GROUP BY layer"
        found = {row[0]: row[1] for row in await self._store.query(query, self._project, time.time())}
        return {layer: found.get(layer, 0) for layer in LAYERS}

    async def drop_expired(self) -> int:
        query = "DELETE FROM memories WHERE scope = ? AND layer = 'working' AND expires <= ? RETURNING id"
        return len(await self._store.query(query, self._project, time.time()))

    async def tidy_index(self) -> None:
        """Until this, the index still holds the words of what was forgotten."""
        await self._store.query("PRAGMA secure_delete = ON")
        await self._store.query("INSERT INTO memory_words (memory_words) VALUES ('optimize')")

    def _scope(self, layer: Layer) -> str:
        return "" if layer == "preference" else self._project
