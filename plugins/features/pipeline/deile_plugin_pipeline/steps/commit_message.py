"""The message of a delivered commit."""

import re
import textwrap

from deile.api import defuse, one_line
from deile_plugin_pipeline.steps.job import Job

_WIDTH = 72
_RECENT_COMMITS = 20
_PREFIX = re.compile(r"(?:fix|feat|chore|docs|refactor|test|perf|build|ci|style|revert)(?:\([^)]*\))?!?: ")
_TYPES = {"bug": "fix", "feature": "feat", "refactor": "refactor"}


async def recent_subjects(job: Job) -> list[str]:
    listed = await job.mirror.git("log", "--no-merges", f"--max-count={_RECENT_COMMITS}", "--format=%s", job.base)
    return listed.encode(errors="replace").decode().splitlines()


def are_conventional(subjects: list[str]) -> bool:
    return 2 * sum(bool(_PREFIX.match(subject)) for subject in subjects) > len(subjects)


async def candidates(job: Job) -> list[str]:
    """The message to use and, for a commit-msg hook that rejects it, its conventional form."""
    work = job.progress.work
    assert work
    given = job.app.redact(work.commit_message).replace("\0", "").strip()
    message = given or f"{one_line(job.title, _WIDTH)}\n\n{job.app.redact(work.summary)}"
    conventional = _conventional(message, _TYPES.get(job.progress.scope.kind or "", "chore"))
    if not given and are_conventional(await recent_subjects(job)):
        message = conventional
    return list(dict.fromkeys(publishable(job, text) for text in (message, conventional)))


def publishable(job: Job, message: str) -> str:
    """With no secret, and nothing that a forge would act on."""
    message = job.app.redact(message).replace("\0", "").encode(errors="replace").decode()
    return f"{(defuse(message) if job.forge.hosted else message).strip()}\n"


def _conventional(message: str, change_type: str) -> str:
    """Within commitlint's usual rules: no capital or full stop in the subject, and short lines."""
    subject, _, body = message.partition("\n")
    if not _PREFIX.match(subject):
        if subject.partition(" ")[0].istitle():
            subject = subject[0].lower() + subject[1:]
        subject = f"{change_type}: {subject}"
    lines = (textwrap.fill(line, _WIDTH, break_long_words=False, break_on_hyphens=False) for line in body.split("\n"))
    return one_line(subject.rstrip(". "), _WIDTH) + "\n\n" + "\n".join(lines).strip("\n")
