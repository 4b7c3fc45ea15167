"""Storing and searching one project's memories, and the user's preferences."""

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

from deile.api import Settings, UsageError
from deile.internal import REDACTION_MARK, Project
from deile_plugin_memory import WORKING_HOURS

Layer = Literal["working", "episodic", "semantic", "procedural", "preference"]
LAYERS: tuple[Layer, ...] = get_args(Layer)

_MAX_CHARACTERS = 1_000
_MAX_QUERY_CHARACTERS = 4_000
_MAX_QUERY_WORDS = 32
_MAX_MATCHES_PER_WORD = 300
"""Only the newest matches of a word are scored, so search time does not grow with the number of memories."""
_STOP_WORDS = frozenset(
    """about all also and any are been but can could did does for from has have how into its just let like make need not
    now our out please should some tell than that the their them then there these they this use want was were what when
    where which who why will with would you your am an as at be by do if in is it me my no of on or so to up us we
    com como da das de dos ela ele em essa esse esta este isso mais na nao nos os ou para por qual que se sem ser um uma
    """.split()  # noqa: SIM905
)
# This is stricter than the core's redaction, because a memory that is refused by mistake can be reworded.
_PASSWORD = re.compile(
    r"://[^\s/:@]++:[^\s/@$]++@"
    r"|(?:api.?key|token|secret|passw(?:or)?d|senha)(?:\s*+[=:]\s*+|\s(?:is|é)\s)(?=\S*\d)[^\s$/~]{6,}",
    re.IGNORECASE,
)
_NOT_EXPIRED = "(expires IS NULL OR expires > ?)"
_COLUMNS = "id, layer, key, text, source, at, expires"


@dataclass(frozen=True)
class Memory:
    id: int
    layer: Layer
    key: str
    text: str
    source: str
    """Who wrote it: `session ID` or `the user`."""
    at: float
    expires: float | None

    def __str__(self) -> str:
        if self.layer == "preference":
            return f"{self.key}: {self.text}"
        return f"{self.text} ({self.source[:16]}, {time.strftime('%Y-%m-%d', time.gmtime(self.at))})"


def session_source(session: str) -> str:
    return f"session {session}"


def expiry_time(layer: Layer, settings: Settings) -> float | None:
    """When a new memory expires. Only working notes do."""
    return time.time() + settings[WORKING_HOURS] * 3600 if layer == "working" else None


def _index_words(text: str) -> list[str]:
    """The words of a text in lower case and without accents, as the index stores them."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower()))
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFC", unaccented))


class MemoryStore:
    def __init__(self, project: Project) -> None:
        self._store = project.runtime.store
        self._redact = project.runtime.redact
        self._project_scope = str(int.from_bytes(hashlib.sha256(os.fsencode(project.root)).digest()[:10]))

    async def save(self, layer: Layer, text: str, source: str, *, key: str = "", expires: float | None = None) -> int:
        """Store a memory and return its id. It replaces any with the same key, which by default is its own wording."""
        text = text.strip().encode(errors="replace").decode()
        if not 0 < len(text) <= _MAX_CHARACTERS or len(key) > _MAX_CHARACTERS:
            raise UsageError(f"A memory must have 1 to {_MAX_CHARACTERS:,} characters. Put longer text in a file.")
        if layer == "episodic":
            text = _PASSWORD.sub(REDACTION_MARK, text)
        elif self._contains_secret(key, text):
            raise UsageError(
                "The text contains a secret, so it was not saved. Name the variable or file that holds it instead."
            )
        if not key:
            key = " ".join(text.casefold().rstrip(".").split())
        scope = self._scope(layer)
        words = " ".join(_index_words(text))
        async with self._store.transaction():
            await self._store.query("DELETE FROM memories WHERE scope = ? AND layer = ? AND key = ?", scope, layer, key)
            insert = "INSERT INTO memories VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id"
            rows = await self._store.query(insert, scope, layer, key, text, source, time.time(), expires, words)
        return int(rows[0]["id"])

    async def newest(self, layer: Layer, limit: int | None = None, *, key: str | None = None) -> list[Memory]:
        conditions = f"scope = ? AND layer = ? AND {_NOT_EXPIRED}"
        values: list[object] = [self._scope(layer), layer, time.time()]
        if key is not None:
            conditions += " AND key = ?"
            values.append(key)
        query = f"SELECT {_COLUMNS} FROM memories WHERE {conditions} ORDER BY id DESC LIMIT ?"
        rows = await self._store.query(query, *values, -1 if limit is None else limit)
        return [Memory(*row) for row in rows]

    async def get(self, *ids: int) -> list[Memory]:
        """The memories with these ids, in the same order. Those of other projects are left out."""
        placeholders = ", ".join("?" for _ in ids)
        # The `+` makes SQLite look up by id, and not scan the project's index.
        query = f"SELECT {_COLUMNS} FROM memories WHERE id IN ({placeholders}) AND +scope IN (?, '') AND {_NOT_EXPIRED}"
        rows = await self._store.query(query, *ids, self._project_scope, time.time())
        memories = {row["id"]: Memory(*row) for row in rows}
        return [memories[memory_id] for memory_id in ids if memory_id in memories]

    async def search(self, text: str, layers: Sequence[Layer], limit: int) -> list[Memory]:
        """The best matches first. A rare word scores more than a common one, and the newer memory wins a tie."""
        layer_filter = " OR ".join(layer + self._scope(layer) for layer in layers)
        unique_words = dict.fromkeys(_index_words(text[:_MAX_QUERY_CHARACTERS]))
        words = [word for word in unique_words if len(word) > 1 and word not in _STOP_WORDS]
        query = "SELECT rowid FROM memory_words WHERE memory_words MATCH ? ORDER BY rowid DESC LIMIT ?"
        scores: dict[int, float] = defaultdict(float)
        for word in words[:_MAX_QUERY_WORDS]:
            rows = await self._store.query(query, f'text: "{word}" AND shelf: ({layer_filter})', _MAX_MATCHES_PER_WORD)
            for (memory_id,) in rows:
                scores[memory_id] += math.log(1 + _MAX_MATCHES_PER_WORD / len(rows))
        ranked_ids = sorted(scores, key=lambda memory_id: (-scores[memory_id], -memory_id))
        return await self.get(*ranked_ids[:limit])

    async def forget(self, *memories: Memory) -> None:
        async with self._store.transaction():
            for memory in memories:
                await self._store.query("DELETE FROM memories WHERE id = ?", memory.id)

    async def counts(self) -> dict[str, int]:
        query = f"SELECT layer, count(*) FROM memories WHERE scope IN (?, '') AND {_NOT_EXPIRED} GROUP BY layer"
        rows = await self._store.query(query, self._project_scope, time.time())
        return dict.fromkeys(LAYERS, 0) | {row[0]: row[1] for row in rows}

    async def drop_expired(self) -> int:
        query = "DELETE FROM memories WHERE scope = ? AND layer = 'working' AND expires <= ? RETURNING id"
        return len(await self._store.query(query, self._project_scope, time.time()))

    async def purge_index(self) -> None:
        """Rewrite the full-text index. Until then it still contains the words of deleted memories."""
        await self._store.query("PRAGMA secure_delete = ON")
        await self._store.query("INSERT INTO memory_words (memory_words) VALUES ('optimize')")

    def _scope(self, layer: Layer) -> str:
        """The value of the `scope` column: a hash of the project, or "" for preferences, which apply everywhere."""
        return "" if layer == "preference" else self._project_scope

    def _contains_secret(self, key: str, text: str) -> bool:
        assignment = f"{key}={text}"  # A key such as `token` makes its value a secret.
        if REDACTION_MARK in assignment or _PASSWORD.search(assignment):
            return True
        return self._redact(text) != text or self._redact(assignment) != assignment
