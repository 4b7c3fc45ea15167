"""A brief is the message that a worker gets. Each stage has a template, which `.deile/briefs/STAGE.md` can replace."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import PurePosixPath
from string import Template

from deile.api import App, Comment, UsageError
from deile.hookspecs import Stage
from deile.internal import Answer, UnreadableAnswer, decode, find_persona, one_line
from deile_plugin_pipeline.markdown import WORD_JOINER
from deile_plugin_pipeline.observing.mentions import HUMAN_MARKER, is_writers_comment
from deile_plugin_pipeline.state.item import ItemRef
from deile_plugin_pipeline.state.progress import Progress
from deile_plugin_pipeline.steps.job import Job
from deile_support import shared_settings
from deile_support.capabilities import AcceptedLessons
from deile_support.instruction_imports import DOCUMENT_SUFFIXES, MAX_IMPORT_DEPTH, imported_names
from deile_support.markdown import truncate_middle

_MAX_SECTION_CHARACTERS = 60_000
_MAX_INSTRUCTION_FILES = 50
# The value of `description:` in a skill's YAML header, with any indented lines that continue it. A block marker such as
# `|` or `>-` is skipped.
_SKILL_DESCRIPTION = re.compile(r"^description:[ \t]*+(?:[|>][+-]?$)?(.*(?:\n[ \t].*)*)", re.MULTILINE | re.IGNORECASE)
# A line such as `$failure`, with the blank line after it.
_PARAGRAPH_WITH_ONLY_A_FIELD = re.compile(r"^\$(\w+)\n\n", re.MULTILINE)
_INSTRUCTION_FILES = ("agents.md", "claude.md", "deile.md")
# Without this, a small model takes the request for an answer, which comes last, to be its whole task.
_WORK_COMES_FIRST = (
    "Start now with a tool call that reads the relevant code. Only tool calls change files: code in a message changes"
    " nothing. Give your final message only when the files are written.\n\n"
)
_TEXT_WITHHELD = "(Its text is left out, because nobody with write access has authorised it.)"


async def write_brief(job: Job, stage: Stage, answer_type: type[Answer], **fields: str) -> str:
    template = await read_from_base(job, f".deile/briefs/{stage}.md")
    if template is None:
        template = (files("deile_plugin_pipeline") / "briefs" / f"{stage}.md").read_text("utf-8")
    body = _fill_template(template, {"issue": await _issue_section(job), **fields})
    # The pipeline puts this invisible character into the @mentions that it posts, so that they notify nobody.
    # A brief can quote those posts, and the worker should read the plain text.
    body = body.replace(WORD_JOINER, "")
    reminder = _WORK_COMES_FIRST if stage in ("acceptance", "implement") else ""
    return f"Stage: {stage}\n\n{body.strip()}\n\n{reminder}{answer_type.request()}"


def _fill_template(template: str, fields: Mapping[str, str]) -> str:
    """Replaces each `$field` with its value, and drops a paragraph that holds only an empty field.

    A field that has a value but is not in the template is added at the end. So a project's own template cannot hide the
    issue, a failure or the altered tests from the worker.
    """
    used = Template(template).get_identifiers()
    for name, value in fields.items():
        if value and name not in used:
            template += f"\n\n{name}:\n\n${name}"

    def drop_if_empty(paragraph: re.Match[str]) -> str:
        return "" if fields.get(paragraph[1]) == "" else paragraph[0]

    return Template(_PARAGRAPH_WITH_ONLY_A_FIELD.sub(drop_if_empty, template)).safe_substitute(fields)


def correction_brief(stage: Stage, answer_type: type[Answer], problem: UnreadableAnswer) -> str:
    """Asks again for an answer that could not be read."""
    return f"Stage: {stage}\n\n{answer_type.request(problem)}"


async def project_instructions(job: Job, worker: str) -> str:
    """The project's instruction files, followed by those in `.deile/workers/all` and `.deile/workers/WORKER`.

    Skills are only listed. The worker reads the ones that it needs.
    """
    listing = await job.mirror.git("ls-tree", "-r", "--name-only", "-z", job.base, "--", ".deile/workers")
    sections = await _instruction_files(job, worker)
    for source in job.app.capabilities(AcceptedLessons):
        sections += [lesson for lesson in await source.lessons() if not any(lesson in text for text in sections)]
    skills = []
    for directory in (".deile/workers/all/", f".deile/workers/{worker}/"):
        for path in listing.split("\0"):
            if not path.lower().startswith(directory):
                continue
            relative_path = path.lower().removeprefix(directory)
            if relative_path == "instructions.md":
                sections.append((await read_from_base(job, path) or "").strip())
            elif re.fullmatch(r"skills/[^/]+/skill\.md", relative_path):
                description = _SKILL_DESCRIPTION.search(await read_from_base(job, path) or "")
                skills.append(f"- {path}: {one_line(description[1], 1000)}" if description else f"- {path}")
    if skills:
        sections.append("\n".join(["Before work that one of these skills covers, read its file:", *skills]))
    if not any(sections):
        return ""
    return "\n\n".join(["## This project's instructions for you", *filter(None, sections)])


async def _instruction_files(job: Job, worker: str) -> list[str]:
    """The contents of AGENTS.md and similar files, from the root down to the directory in which the user is."""
    plugin_is_loaded = shared_settings.INSTRUCTIONS_ENABLED.key in job.app.catalog.settings
    if not (plugin_is_loaded and job.app.settings[shared_settings.INSTRUCTIONS_ENABLED]):
        return []
    users_directory = PurePosixPath(job.round.directory)
    directories = [*reversed(users_directory.parents), users_directory]
    if job.app.catalog.worker(worker).program:
        directories = directories[1:]  # A coding CLI reads the root's files by itself.
    texts: dict[str, str] = {}
    for directory in directories:
        listing = await job.mirror.git(
            "--literal-pathspecs", "ls-tree", "--name-only", "-z", job.base, "--", f"{directory}/"
        )
        paths = [path for path in listing.split("\0") if posixpath.basename(path).lower() in _INSTRUCTION_FILES]
        for path in paths:
            await _add_with_imports(job, path, texts)
    return [truncate_middle(text, _MAX_SECTION_CHARACTERS) for text in dict.fromkeys(texts.values())]


async def _add_with_imports(job: Job, path: str, texts: dict[str, str], depth: int = 0) -> None:
    """Add a file of the base to `texts`, and the documents that it imports. Other files could hold keys."""
    if path in texts or depth > MAX_IMPORT_DEPTH or len(texts) >= _MAX_INSTRUCTION_FILES:
        return
    texts[path] = (await read_from_base(job, path) or "").strip()
    for name in imported_names(texts[path]):
        imported = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
        if imported.lower().endswith(DOCUMENT_SUFFIXES) and not imported.startswith(("/", "../")):
            await _add_with_imports(job, imported, texts, depth + 1)


async def read_from_base(job: Job, path: str) -> str | None:
    """Files come from the base commit, so that a change cannot write the brief for its own review."""
    query = os.fsencode(f"{job.base}:{path}\n")
    result = await job.mirror.git.attempt("cat-file", "--batch=%(objecttype)", "--follow-symlinks", stdin=query)
    object_type, _, content = result.stdout.partition(b"\n")
    return decode(content.removesuffix(b"\n")) if object_type == b"blob" else None


def persona_text(app: App, name: str) -> str:
    """The persona's instructions, to put in a brief. Empty if the worker does not need them, or they are unavailable.

    Its other properties, such as `read_only`, are not applied, because text is all that every kind of worker can
    follow.
    """
    try:
        persona = find_persona(app, name)
    except UsageError:  # The plugin that provides personas is turned off.
        return ""
    already_in_system_prompt = persona.implied
    return "" if already_in_system_prompt else persona.text


def requests_section(progress: Progress) -> str:
    has_several = len(progress.open_requests) > 1
    requests = [
        f"{f'{position}. ' if has_several else ''}{request.author} asks:\n\n{request.text}"
        for position, request in enumerate(progress.open_requests, 1)
        if request.text
    ]
    if not requests:
        return ""
    rules = ["The `summary` of your answer is posted as the reply."]
    if has_several and progress.round and progress.round.role != "review":
        rules.append('To answer each in its own thread, add `"replies": [{"request": 1, "text": "..."}]`.')
    if not progress.is_issue_round:
        rules.append("Do only what is asked here: the rest is background.")
    rules.append("A question needs no change to any file.")
    return "\n\n".join(["## What you are asked now", *requests, " ".join(rules)])


async def _issue_section(job: Job) -> str:
    """The item's text and comments. It includes only what people with write access wrote or authorised."""
    authorised = job.progress.scope.text
    name = f"Pull request #{job.ref.number}" if job.ref.is_pull_request else f"Issue #{job.ref.number}"
    if authorised:
        paragraphs = [f"## {name}: {authorised.title}", authorised.body.strip()]
    else:
        paragraphs = [f"## {name}", _TEXT_WITHHELD]
    if job.round.directory:
        paragraphs.append(
            f"The user asked for this in the directory `{job.round.directory}`. Paths may be relative to it."
        )

    comments = await _writers_comments(job, await job.view.comments(job.observed.item), "")
    pull = job.observed.pull
    if pull and ItemRef.of(pull) != job.ref:
        comments += await _writers_comments(job, await job.view.comments(pull), " on the pull request")
    paragraphs.append(truncate_middle("\n\n".join(comments), _MAX_SECTION_CHARACTERS))
    return "\n\n".join(filter(None, paragraphs))


async def _writers_comments(job: Job, comments: Sequence[Comment], default_location: str) -> list[str]:
    quoted = []
    for comment in comments:
        if comment.body.strip() and await is_writers_comment(job.forge, comment, job.forge.bot_login):
            location = f" on {comment.location}" if comment.location else default_location
            quoted.append(f"{comment.author} added{location}:\n\n{comment.body.removeprefix(HUMAN_MARKER)}")
    return quoted
