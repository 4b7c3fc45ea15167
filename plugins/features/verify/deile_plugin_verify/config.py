"""The settings for environments and test runs."""

from deile.hookspecs import Setting

Strings = tuple[str, ...]

SETUP = Setting[Strings]("pipeline.setup", Strings, (), "Commands that install what tests need; detected if not set")
VERIFY = Setting[Strings]("pipeline.verify", Strings, (), "Commands that run the tests; detected if not set")
REPORT = Setting("pipeline.test_report", str, "", "A glob for the JUnit XML files that `pipeline.verify` writes")
TIMEOUT = Setting(
    "pipeline.verify_timeout_s", float, 1800.0, "The seconds that each set-up or test command may take", minimum=0.1
)
MEMORY = Setting[int | None](
    "verify.memory_mb",
    int,
    None,
    "The memory that a set-up or test command may use, in MB; half of the machine's if not set",
    minimum=1,
)
PROCESSES = Setting(
    "verify.max_processes", int, 1000, "The most processes that a set-up or test command may have at once", minimum=1
)
DISK = Setting("verify.cache_gb", float, 20.0, "The disk space for cached environments and packages, in GB", minimum=0)
MAX_REVERTS = Setting(
    "verify.max_reverts", int, 30, "The most changed functions that a proof undoes, to see if a test notices", minimum=1
)
REVERT_TIME = Setting(
    "verify.revert_time_s", float, 600.0, "Seconds after which a proof stops undoing changed functions", minimum=1
)

ALL: list[Setting[object]] = [SETUP, VERIFY, REPORT, TIMEOUT, MEMORY, PROCESSES, DISK, MAX_REVERTS, REVERT_TIME]
