"""What a run of the pipeline achieved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from deile.api import DeileError, LimitReached
from deile.internal import Output
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.state.item import ItemRef
from deile_plugin_pipeline.state.waits import Wait


@dataclass(frozen=True)
class RunSummary:
    errors: Mapping[ItemRef, DeileError]
    waiting: Mapping[ItemRef, str]
    finished: Sequence[ItemRef]

    @classmethod
    def of(cls, results: Mapping[ItemRef, Wait | DeileError], queued: Mapping[ItemRef, str]) -> Self:
        """`queued` has the items that are still in the queue, each with what it waits for."""
        errors = {ref: result for ref, result in results.items() if isinstance(result, DeileError)}
        waiting = {ref: text for ref, text in queued.items() if ref not in errors}
        return cls(errors, waiting, sorted(results.keys() - errors.keys() - waiting.keys()))

    @property
    def exit_code(self) -> int:
        return min((error.exit_code for error in self.errors.values()), default=0)

    @property
    def status(self) -> Literal["done", "failed", "limit"]:
        if not self.errors:
            return "done"
        return "limit" if self.exit_code == LimitReached.exit_code else "failed"

    @property
    def text(self) -> str:
        if not (self.finished or self.waiting or self.errors):
            return f"No issue is queued. Label one {labels.NEW}, or use `deile solve`."
        return f"{len(self.finished)} finished, {len(self.waiting)} waiting, {len(self.errors)} stopped by an error."

    def show(self, out: Output) -> None:
        data = {
            "status": self.status,
            "text": self.text,
            "finished": [ref.number for ref in self.finished if not ref.is_pull_request],
            "waiting": {ref.slug: text for ref, text in self.waiting.items()},
            "errors": {ref.slug: str(error) for ref, error in self.errors.items()},
        }
        out.result(data, *(f"{ref} {error}" for ref, error in self.errors.items()), self.text)
