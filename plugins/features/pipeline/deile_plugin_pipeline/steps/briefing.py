"""Briefs: a Markdown template for each stage, which a project can override in `.deile/briefs/STAGE.md`."""

import os
import posixpath
import re
from contextlib import suppress
from importlib.resources import files
from pathlib import PurePosixPath
from string import Template

from deile.api import Answer, Unreadable, UsageError, find_persona, one_line
from deile.hookspecs import Stage
from deile_plugin_pipeline.markdown import ends
from deile_plugin_pipeline.observing.mentions import TYPED, by_writer
from deile_plugin_pipeline.state.place import Place
from deile_plugin_pipeline.steps.job import Job

_COMMENT_CHARACTERS = 60_000
_DESCRIPTION = re.compile(r"^description:[ \t]*+(?:[|>][+-]?$)?(.*(?:\n[ \t].*)*)", re.MULTILINE | re.IGNORECASE)
_STANDING = ("agents.md", "claude.md", "deile.md")
_WITHHELD = "(Its text is left out, for nobody with write access has vouched for it.)"


async def write_brief(job: Job, stage: Stage, kind: type[Answer], **fields: str) -> str:
    ours = files("deile_plugin_pipeline") / "briefs" / f"{stage}.md"
    if (text := await _on_base(job, f".deile/briefs/{stage}.md")) is None:
        text = ours.read_text("utf-8")
    fields = {"issue": await _issue(job), **fields}
    # A template that forgets a field must not hide the issue, a failure or the altered tests from the worker.
    used = Template(text).get_identifiers()
    text += "".join(f"\n\n{name}:\n\n${name}" for name, value in fields.items() if value and name not in used)
    text = re.sub(r"^\$(\w+)\n\n", lambda line: line[0] * (fields.get(line[1]) != ""), text, flags=re.MULTILINE)
    body = Template(text).safe_substitute(fields).replace("\u2060", "")  # Posting puts those into mentions.
    return f"Stage: {stage}\n\n{body.strip()}\n\n{kind.request()}"


async def instructions(job: Job, worker: str) -> str:
    """From `.deile/workers/all` and `.deile/workers/WORKER`. A skill is only named, and read by whoever needs it."""
    folders = [f".deile/workers/{name}" for name in ("all", worker)]
    paths = (await job.mirror.git("ls-tree", "-r", "--name-only", "-z", job.base, "--", ".deile/workers")).split("\0")
    told, skills = await _standing(job, worker), []
    for path in (path for folder in folders for path in paths if path.lower().startswith(f"{folder}/")):
        if (inside := path.split("/", 3)[3].lower()) == "instructions.md":
            told.append((await _on_base(job, path) or "").strip())
        elif re.fullmatch(r"skills/[^/]+/skill\.md", inside):
            about = _DESCRIPTION.search(await _on_base(job, path) or "")
            skills.append(f"- {path}" + (f": {one_line(about[1], 1000)}" if about else ""))
    told += ["\n".join(["Before work that one of these skills covers, read its file:", *skills])] if skills else []
    return "\n\n".join(["## This project's instructions for you", *filter(None, told)]) if any(told) else ""


async def _standing(job: Job, worker: str) -> list[str]:
    """The instruction files from the root down to the user's directory. A coding CLI finds the root's by itself."""
    setting = job.app.catalog.settings.get("deile_md.enabled")
    if not (setting and job.app.settings[setting]):
        return []
    start = PurePosixPath(job.round.directory)
    directories = [*reversed(start.parents), start][1 if job.app.catalog.worker(worker).program else 0 :]
    texts = []
    for directory in directories:
        listed = await job.mirror.git("--literal-pathspecs", "ls-tree", "--name-only", "-z", job.base, f"{directory}/")
        paths = [path for path in listed.split("\0") if posixpath.basename(path).lower() in _STANDING]
        texts += [(await _on_base(job, path) or "").strip() for path in paths]
    return [ends(text, _COMMENT_CHARACTERS) for text in dict.fromkeys(texts)]


async def _on_base(job: Job, path: str) -> str | None:
    """From the base commit, so that a change cannot write the brief for its own review."""
    name = os.fsencode(f"{job.base}:{path}\n")
    found = await job.mirror.git.attempt("cat-file", "--batch=%(objecttype)", "--follow-symlinks", stdin=name)
    kind, _, content = found.stdout.partition(b"\n")
    try:
        return content[:-1].decode("utf-8-sig").replace("\r\n", "\n") if kind == b"blob" else None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8, and commit it.") from None


def ask_again(stage: Stage, kind: type[Answer], fault: Unreadable) -> str:
    return f"Stage: {stage}\n\n{kind.request(fault)}"


def role(job: Job, name: str) -> str:
    """A persona's text alone, which any worker can follow."""
    with suppress(UsageError):  # Personas can be turned off.
        return "" if (persona := find_persona(job.app, name)).implied else persona.text
    return ""


def requests(job: Job) -> str:
    asked = [f"{request.author} asks:\n\n{request.text}" for request in job.progress.asked if request.text]
    alone = "" if job.round.role == "issue" else " Do that and nothing else: the rest is background."
    how = f"The `summary` of your answer is posted as the reply.{alone} A question needs no change to any file."
    return "\n\n".join(["## What you are asked now", *asked, how]) if asked else ""


async def _issue(job: Job) -> str:
    """Only what writers wrote or vouched for."""
    wording, item, pull = job.progress.scope.wording, job.seen.item, job.seen.pull
    name = f"{'Pull request' if job.place.pull else 'Issue'} #{item.number}"
    told = [f"## {name}: {wording.title}", wording.body.strip()] if wording else [f"## {name}", _WITHHELD]
    said = []
    for on in [item, *([pull] if pull and Place.of(pull) != job.place else [])]:
        for comment in await job.forge.comments(on):
            if comment.body.strip() and await by_writer(job.forge, comment, job.policy.bot):
                where = f" on {comment.place}" if comment.place else "" if on is item else " on the pull request"
                said.append(f"{comment.author} added{where}:\n\n{comment.body.removeprefix(TYPED)}")
    if job.round.directory:
        told.append(f"The user asked for this in the directory `{job.round.directory}`. Paths may be relative to it.")
    return "\n\n".join(filter(None, [*told, ends("\n\n".join(said), _COMMENT_CHARACTERS)]))
