"""What a forge's checks amount to. No checks yet is not green, and a first green check may not be the last."""

from dataclasses import dataclass
from typing import Literal

from deile.api import App, CiCheck, Forge, PullRequest
from deile_plugin_pipeline.policy import Policy
from deile_plugin_pipeline.state import records


@dataclass(frozen=True)
class Ci:
    state: Literal["absent", "pending", "silent", "stuck", "passed", "failed"] = "absent"
    """It is `silent` when it should have started long ago, and `stuck` when it should have ended."""
    checks: tuple[CiCheck, ...] = ()
    """Those that it rests on: the failed ones, the pending ones, or all."""
    age_s: float = 0
    settles_in_s: float = 0
    """For how long more checks may yet appear."""
    habit: records.CiHabit | None = None
    """What is learnt about the repository if this commit merges."""

    @property
    def names(self) -> str:
        return ", ".join(check.name for check in self.checks[:8]) + (", …" if len(self.checks) > 8 else "")


async def read_ci(app: App, forge: Forge, pull: PullRequest, proof: records.Proof, age_s: float, policy: Policy) -> Ci:
    if policy.ci == "none":
        return Ci()
    if not forge.hosted:
        return Ci("silent" if policy.ci == "required" else "absent")
    checks, settling = list(await forge.ci(pull)), max(0.0, policy.ci_settle_s - age_s)
    checks += [CiCheck(name, "pending") for name in policy.ci_checks if name not in {check.name for check in checks}]
    if failed := tuple(check for check in checks if check.state == "failed"):
        return Ci("failed", failed)
    if pending := tuple(check for check in checks if check.state == "pending"):
        return Ci("pending" if age_s < policy.ci_timeout_s else "stuck", pending, age_s)
    if ran := tuple(check for check in checks if check.ran):
        return Ci("passed", ran, age_s, settling, records.CiHabit(runs=True, signs=proof.ci_files))
    none = records.CiHabit(
        runs=False, signs=proof.ci_files or ("checks" if checks or await forge.ci(proof.base) else "")
    )
    habit = next((entry.record for entry in await app.ledger.read(records.CiHabit, subject=forge.key, last=1)), None)
    if policy.ci != "required" and habit == none:
        return Ci(settles_in_s=settling if none.signs else 0)
    if policy.ci == "required" or none.signs or (habit and habit.runs):
        # CI that has run under these same files skips only some changes, so its silence teaches nothing.
        selective = habit and habit.runs and proof.ci_files and habit.signs == proof.ci_files
        return Ci("pending" if age_s < policy.ci_start_s else "silent", (), age_s, 0, None if selective else none)
    return Ci("absent", (), age_s, settling, none)
