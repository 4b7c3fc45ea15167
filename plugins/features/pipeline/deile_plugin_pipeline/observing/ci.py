"""The overall state of a commit's CI checks.

Having no checks yet is not a pass, and the first check to pass may not be the last one to start.
"""

from dataclasses import dataclass
from typing import Literal

from deile.api import CiCheck, PullRequest
from deile.internal import Ledger
from deile_plugin_pipeline.observing.forge_view import ForgeView
from deile_plugin_pipeline.policy import Policy
from deile_plugin_pipeline.state import records
from deile_support.ci_files import OWN_JOB

_NAMES_SHOWN = 8


@dataclass(frozen=True)
class CiStatus:
    state: Literal["absent", "pending", "never_started", "stuck", "passed", "failed"] = "absent"
    """`absent`: no CI is expected. `never_started` and `stuck`: CI is overdue to start, or to finish."""
    checks: tuple[CiCheck, ...] = ()
    """The checks that decide the state: the failed ones, else the pending ones, else all that ran."""
    age_s: float = 0
    """The time since the commit was pushed."""
    settles_in_s: float = 0
    """For how much longer more checks may appear."""
    expectation: records.CiExpectation | None = None
    """What to record about the repository's CI if this commit merges."""

    @property
    def names(self) -> str:
        names = ", ".join(check.name for check in self.checks[:_NAMES_SHOWN])
        return f"{names}, …" if len(self.checks) > _NAMES_SHOWN else names


async def read_checks(view: ForgeView, on: PullRequest | str) -> list[CiCheck]:
    """Without the pipeline's own CI job, which a forge lists among the checks of the commit that started it."""
    return [check for check in await view.ci(on) if OWN_JOB not in check.name]


async def read_ci(
    ledger: Ledger, view: ForgeView, pull: PullRequest, proof: records.Proof, age_s: float, policy: Policy
) -> CiStatus:
    if policy.ci == "none":
        return CiStatus()
    forge = view.forge
    if not forge.hosted:
        return CiStatus("never_started" if policy.ci == "required" else "absent")

    checks = await read_checks(view, pull)
    reported = {forge.status_name, *(check.name for check in checks)}
    checks += [CiCheck(name, "pending") for name in policy.ci_checks if name not in reported]
    if failed := tuple(check for check in checks if check.state == "failed"):
        return CiStatus("failed", failed)
    if pending := tuple(check for check in checks if check.state == "pending"):
        return CiStatus("pending" if age_s < policy.ci_timeout_s else "stuck", pending, age_s)
    if ran := tuple(check for check in checks if check.ran):
        expectation = records.CiExpectation(runs=True, signs=proof.ci_files)
        return CiStatus("passed", ran, age_s, _settles_in_s(age_s, policy), expectation)

    signs_of_ci = proof.ci_files
    if not signs_of_ci and (checks or await read_checks(view, proof.base)):
        signs_of_ci = "checks"
    stored = await ledger.read(records.CiExpectation, subject=forge.key, last=1)
    return _status_without_checks(signs_of_ci, stored[0].record if stored else None, proof, age_s, policy)


def _status_without_checks(
    signs_of_ci: str, last_merge: records.CiExpectation | None, proof: records.Proof, age_s: float, policy: Policy
) -> CiStatus:
    """No check has run on the commit. Whether to wait for one depends on the signs of CI, and on the last merge."""
    no_ci = records.CiExpectation(runs=False, signs=signs_of_ci)
    if policy.ci != "required" and last_merge == no_ci:
        return CiStatus(settles_in_s=_settles_in_s(age_s, policy) if signs_of_ci else 0)
    ran_last_time = last_merge is not None and last_merge.runs
    if not (policy.ci == "required" or signs_of_ci or ran_last_time):
        return CiStatus("absent", (), age_s, _settles_in_s(age_s, policy), no_ci)
    # If CI has run under these same files, it skips only some changes. Later changes must still wait for it.
    skips_some_changes = bool(proof.ci_files) and last_merge == records.CiExpectation(runs=True, signs=proof.ci_files)
    expectation = None if skips_some_changes else no_ci
    return CiStatus("pending" if age_s < policy.ci_start_s else "never_started", (), age_s, 0, expectation)


def _settles_in_s(age_s: float, policy: Policy) -> float:
    return max(0.0, policy.ci_settle_s - age_s)
