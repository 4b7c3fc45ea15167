"""From a vague wish to a clear issue: the critique, the rewrites, the question to a person, and the split."""

import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from deile.api import one_line
from deile_plugin_pipeline import config, labels
from deile_plugin_pipeline.decide import splits
from deile_plugin_pipeline.markdown import block, span
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.progress import same
from deile_plugin_pipeline.state.records import Part, Wording
from deile_plugin_pipeline.steps.answers import Child, Classification, Refinement
from deile_plugin_pipeline.steps.briefing import role
from deile_plugin_pipeline.steps.dispatch import verdict
from deile_plugin_pipeline.steps.job import Job

_ROLES = {None: "analyst", "intent": "analyst", "bug": "debugger", "feature": "architect", "refactor": "architect"}


async def classify(job: Job) -> None:
    scope = job.progress.scope
    job.say("classify", "Reading the issue")
    if not (answer := await verdict(job, "classify", job.base, Classification, role=role(job, _ROLES[scope.kind]))):
        return
    kind, clear = job.round.type or answer.type, answer.verdict == "clear"
    await job.record(records.Classified(type=kind, reason=answer.reason, clear=clear))
    job.say("classify", f"A {answer.verdict} {kind}. {answer.reason}", "passed" if clear else "reviewer")


async def refine(job: Job) -> None:
    scope, most = job.progress.scope, job.app.settings[config.PARTS]
    assert scope.wording
    goal = [f"It was found vague: {scope.reason or 'a person says so.'}"] if scope.verdict == "vague" else []
    if scope.answered:
        goal.append(
            f"A person was asked: {scope.answered.text}\nThey have let it go on. Their answer is in the comments below;"
            f" if there is none, they accept the recommendation: {scope.answered.recommended or 'your own'}."
        )
    goal.append(
        f"This is an intent. Once it is clear, give `children`: one, with a checklist, unless there are parts that can"
        f" each be built, tested and merged alone, and then at most {most}. `after` holds the titles of those that a"
        " part builds on."
        if splits(job.progress)
        else "Give no `children`: this stays one issue."
    )
    job.say("refine", f"Pass {scope.passes + 1}" if scope.verdict == "vague" else "Splitting the intent")
    answer = await verdict(
        job, "refine", job.base, Refinement, role=role(job, _ROLES[scope.kind]), goal="\n\n".join(goal)
    )
    if not answer:
        return
    wording = Wording(title=one_line(answer.title, 200) or scope.wording.title, body=answer.body or scope.wording.body)
    question = answer.question.question()
    due = splits(job.progress) and not question and (answer.children or scope.verdict != "vague")
    parts = _parts(wording, answer.children, most) if due else ()
    await job.record(records.Refined(wording=wording, question=question, parts=parts))


def _parts(whole: Wording, children: Sequence[Child], most: int) -> tuple[Part, ...]:
    """In an order that puts each after those it builds on. Too many parts, or a circle, make one checklist."""
    titles = [one_line(child.title, 200) for child in children]
    named = [[str(name).strip().lower().lstrip("#") for name in child.after] for child in children]
    first = 0 if any("0" in names for names in named) else 1
    places = {str(index + first): index for index in range(len(titles))}
    places |= {title.lower(): index for index, title in enumerate(titles)}
    after = {index: {places[name] for name in names if name in places} - {index} for index, names in enumerate(named)}
    try:
        order = list(TopologicalSorter(after).static_order())
    except CycleError:
        order = []
    if 0 < len(order) <= most:
        return tuple(
            Part(title=titles[i], body=children[i].body, after=tuple(sorted(map(order.index, after[i])))) for i in order
        )
    steps = [
        f"- [ ] {titles[i]}: {' '.join(children[i].body.split())}".rstrip(": ") for i in order or range(len(titles))
    ]
    title = re.sub(r"\[intent\]\s*", "", whole.title, flags=re.IGNORECASE) or whole.title
    return (Part(title=title, body="\n".join([whole.body, "", *steps]).strip()),)


async def reword(job: Job) -> None:
    """Put the rewrite on the forge, once the person's own words are safe in a comment."""
    scope = job.progress.scope
    assert scope.wording and scope.own_words and scope.posted
    if not same(scope.wording, scope.posted):
        if scope.posted == scope.own_words:
            text = f"I have rewritten this issue. It said:\n\n{block(scope.posted.title, scope.posted.body)}"
            await job.forge.comment(job.issue, text, key=job.progress.key("original", scope.passes))
        await job.forge.edit_issue(job.issue.number, text=(scope.wording.title, scope.wording.body))
        job.say("refine", f"Rewritten as: {scope.wording.title}")
    await job.record(records.Shown(key=job.progress.key("wording", scope.passes)))


async def ask(job: Job) -> None:
    question, key = job.progress.scope.question, job.progress.key("question", job.progress.scope.passes)
    assert question
    number = job.issue.number
    how = (
        f"Answer in a comment that mentions me, {job.policy.bot}. Or remove the label `{labels.WAITING}`,"
        if job.forge.hosted
        else f'Answer with `deile issue comment {number} "TEXT"`. Or run `deile pipeline reset {number}`,'
    )
    parts = [
        "This needs a person's decision.",
        block(question.text),
        "\n".join(f"{number}. {span(option)}" for number, option in enumerate(question.options, 1)),
        question.recommended and f"I recommend: {span(question.recommended)}",
        f"{how} which accepts the recommendation. Until then nothing happens.",
    ]
    await job.forge.comment(job.issue, "\n\n".join(filter(None, parts)), key=key)
    await job.forge.relabel(job.issue, add=[labels.WAITING])
    await job.record(records.Shown(key=key))


async def resume(job: Job) -> None:
    await job.forge.relabel(job.issue, remove=[labels.WAITING])
    requests = [records.Requested(request=request) for request in job.seen.requests]
    thanks = [records.Replying(text="Going on with that answer.")] if requests and not job.progress.begun else []
    await job.record(*requests, *thanks, records.Answered())


async def split(job: Job) -> None:
    parts, opened, parent = job.progress.scope.parts, job.progress.opened, job.issue
    if len(opened) == len(parts):
        listed = "\n".join(f"- [ ] #{number}" for number in opened)
        text = f"The work on this goes on in:\n\n{listed}\n\nIt stays open for you to close."
        await job.forge.comment(parent, text, key=job.progress.key("parts"))
        await job.record(records.Shown(key=job.progress.key("parts")))
        return
    part = parts[len(opened)]
    after = f"Depends on {', '.join(f'#{opened[index]}' for index in part.after)}." if part.after else ""
    body = "\n\n".join(filter(None, [f"Part of #{parent.number}.", after, part.body]))
    inherited = [label for label in parent.labels if label.startswith(labels.PRIORITY)]
    key = job.progress.key(f"part:{parent.number}", len(opened))
    child = await job.forge.open_issue(part.title, body, [labels.NEW, *inherited], key=key)
    await job.board.add(child)
    await job.record(records.Opened(number=child.number))
    job.say("refine", f"Opened #{child.number} {child.title}", "passed")
