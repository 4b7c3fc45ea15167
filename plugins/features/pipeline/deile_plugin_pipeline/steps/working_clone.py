"""The implementer's clone, which is kept between attempts and across crashes."""

from dataclasses import dataclass
from pathlib import Path

from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.steps.job import Job


@dataclass(frozen=True)
class WorkingClone:
    """Two files beside the clone record its state. They are outside it, so that a worker cannot change them."""

    job: Job

    @property
    def path(self) -> Path:
        return self.job.directory / "implement"

    @property
    def parents(self) -> list[str]:
        """The commit that the work builds on, and then the base if that was merged in. Empty without a clone."""
        return self._parents_file.read_text("utf-8").split() if self._parents_file.exists() else []

    @property
    def start_commit(self) -> str:
        return self.parents[0]

    def save_parents(self, *commits: str) -> None:
        self._parents_file.write_text(" ".join(commits), "utf-8")

    @property
    def final_commit(self) -> str | None:
        """The last commit that delivery made. After a crash, that commit is pushed instead of a newly signed one."""
        return self._final_file.read_text("utf-8") if self._final_file.exists() else None

    def save_final_commit(self, commit: str) -> None:
        self._final_file.write_text(commit, "utf-8")

    async def prepare(self) -> None:
        """Keep the clone with the work so far. Make a new one only for someone else's push, or for a conflict."""
        job = self.job
        head = job.observed.head
        has_conflict = bool(head) and any(failure.cause == "conflict" for failure in job.progress.unresolved_failures)
        if await self._is_reusable(has_conflict):
            return
        self._parents_file.unlink(missing_ok=True)
        start = head or job.base
        git = await job.mirror.clone(self.path, start, job.round.branch)
        exclude = self.path / ".git" / "info" / "exclude"
        exclude.parent.mkdir(exist_ok=True)
        exclude.write_text("\n".join([*job.policy.generated_files, ""]), "utf-8")
        for variable, value in (await job.app.git().identity()).items():
            if variable.startswith("GIT_AUTHOR_"):
                await git("config", f"user.{variable.removeprefix('GIT_AUTHOR_').lower()}", value)
        if has_conflict:
            await git.attempt("merge", "--no-commit", "--no-ff", job.base)
            self.save_parents(start, job.base)
        else:
            self.save_parents(start)

    async def _is_reusable(self, has_conflict: bool) -> bool:
        job = self.job
        parents = self.parents
        # After the store is restored from a backup, the clone may belong to another issue that had the same number.
        dispatches = await job.app.ledger.read(records.Dispatched, subject=job.subject)
        belongs_to_item = any(entry.record.stage == "implement" for entry in dispatches)
        if not (belongs_to_item and parents and self.path.exists()):
            return False
        someone_pushed = job.observed.head not in (None, parents[0])
        base_is_merged_in = len(parents) == 2
        return not someone_pushed and (base_is_merged_in or not has_conflict)

    @property
    def _parents_file(self) -> Path:
        return self.job.directory / "implement.start"

    @property
    def _final_file(self) -> Path:
        return self.job.directory / "implement.finished"
