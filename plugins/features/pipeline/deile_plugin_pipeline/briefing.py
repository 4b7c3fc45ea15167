"""Briefs: a Markdown template for each stage, which a project can override in `.deile/briefs/STAGE.md`."""

from importlib.resources import files
from string import Template

from deile.api import Recipe, UsageError
from deile.hookspecs import Stage
from deile_plugin_pipeline.answers import Answer
from deile_plugin_pipeline.job import Job
from deile_plugin_pipeline.markdown import block


async def write_brief(job: Job, stage: Stage, kind: type[Answer], **fields: str) -> str:
    # From the base commit, so that a change cannot write the brief for its own review.
    path = f".deile/briefs/{stage}.md"
    own = await job.mirror.git.attempt("cat-file", "blob", f"{job.base}:{path}")
    saved = own.stdout if own.ok else (files(__package__) / "briefs" / f"{stage}.md").read_bytes()
    try:
        text = saved.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it again as UTF-8, and commit it.") from None
    fields = {"issue": await _issue(job), **fields}
    # A template that forgets a field must not hide the issue, a failure or the altered tests from the worker.
    used = Template(text).get_identifiers()
    text += "".join(f"\n\n{name}:\n\n${name}" for name, value in fields.items() if value and name not in used)
    body = Template(text).safe_substitute(fields)
    return f"Stage: {stage}\n\n{body.strip()}\n\n{_ending(kind)}"


def ask_again(stage: Stage, kind: type[Answer], fault: str) -> str:
    return f"Stage: {stage}\n\nYour answer could not be read: {fault}. {_ending(kind)}"


def commands(recipe: Recipe) -> str:
    lines = [*recipe.setup, *recipe.verify]
    return block("\n".join(lines)) if lines else "(This project has no test command, so a person will decide.)"


def feedback(job: Job) -> str:
    setbacks = job.seen.progress.setbacks
    told = dict.fromkeys(f"{s.text}\n\n{block(s.output)}" if s.output else s.text for s in setbacks)
    return "\n\n".join(["## Why the last attempt failed", *told]) if told else ""


def _ending(kind: type[Answer]) -> str:
    return f"End your final message with one fenced json block of this form:\n{kind.form}"


async def _issue(job: Job) -> str:
    issue = job.seen.issue
    comments = [comment for comment in await job.forge.comments(issue) if comment.trusted]
    said = [f"{comment.author} added:\n\n{comment.body}" for comment in comments]
    return "\n\n".join(filter(None, [f"## Issue #{issue.number}: {issue.title}", issue.body.strip(), *said]))
