"""Taking over the spending that the earlier DEILE recorded in db/usage.db, once."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field, NonNegativeInt, ValidationError

from deile.api import App, Charge, Record, Usage, to_micros


class Imported(Record):
    kind = "cost.imported"

    calls: int


class _Row(BaseModel):
    at: datetime = Field(validation_alias=AliasChoices("timestamp", "created_at", "ts"))
    provider: str = Field("unknown", validation_alias=AliasChoices("provider_id", "provider"))
    model: str = Field(validation_alias=AliasChoices("model_id", "model"))
    session_id: str | None = None
    read: NonNegativeInt = Field(0, validation_alias=AliasChoices("prompt_tokens", "input_tokens"))
    written: NonNegativeInt = Field(0, validation_alias=AliasChoices("completion_tokens", "output_tokens"))
    cached_tokens: NonNegativeInt = 0
    usd: float = Field(0, ge=0, allow_inf_nan=False, validation_alias=AliasChoices("cost_usd", "cost"))

    def charge(self) -> Charge:
        # The earlier DEILE wrote zero for streamed calls, whatever they cost.
        usage, micros = Usage(self.read, self.written, self.cached_tokens), to_micros(self.usd) if self.usd else None
        return Charge(provider=self.provider, model=self.model, usage=usage, micros=micros)


async def import_earlier_usage(app: App) -> None:
    """All of it or none. A file that cannot be read is tried again next time."""
    path = app.home / "db" / "usage.db"
    if not path.is_file():
        return
    async with app.store.transaction():
        if await app.ledger.read(Imported, last=1):
            return
        try:
            rows = _read(path)
        except ValidationError as error:
            fault = error.errors()[0]
            app.out.warn(f"{path} was not imported: in usage_records, column {fault['loc'][0]}: {fault['msg']}.")
            return
        except (OSError, sqlite3.Error) as error:
            app.out.warn(f"{path} was not imported: {error}.")
            return
        for row in rows:
            await app.ledger.append(
                row.charge(), session=row.session_id, at=row.at.replace(tzinfo=row.at.tzinfo or UTC)
            )
        await app.ledger.append(Imported(calls=len(rows)))
    app.out.progress(f"Imported {len(rows):,} calls from {path}, which is left as it was.")


def _read(path: Path) -> list[_Row]:
    # From a copy: even a reader makes files beside a database that is in WAL mode.
    with tempfile.TemporaryDirectory() as scratch:
        for part in path.parent.glob(f"{path.name}*"):
            shutil.copyfile(part, Path(scratch, part.name))
        with closing(sqlite3.connect(Path(scratch, path.name))) as earlier:
            earlier.row_factory = sqlite3.Row
            rows = map(dict, earlier.execute("SELECT * FROM usage_records"))
            return [_Row.model_validate({name: cell for name, cell in row.items() if cell is not None}) for row in rows]
