"""What people see on the forge: labels, the evidence, replies, and why an item stopped."""

from collections.abc import Collection

from deile.api import Issue, Record
from deile_plugin_pipeline import evidence, labels
from deile_plugin_pipeline.decide import NEEDS_YES, Act, Step, Wait
from deile_plugin_pipeline.markdown import block
from deile_plugin_pipeline.observing import intake
from deile_plugin_pipeline.policy import digest
from deile_plugin_pipeline.state import records
from deile_plugin_pipeline.state.place import Item, is_open
from deile_plugin_pipeline.steps.job import Job


async def show(job: Job, step: Step) -> None:
    """Bring labels and evidence in line with the ledger. They are derived from it, so a crash cannot strand them."""
    seen, live = job.seen, job.progress.live
    if live and live.role == "issue":
        await _label_issue(job, step)
    elif not live and isinstance(seen.item, Issue) and not seen.item.open and seen.item.labels & labels.STATES:
        await _strip(job, {labels.DONE} | (seen.item.labels & {labels.SPLIT}))
    if not (live and seen.pull and seen.head):
        return
    proof = job.progress.proof
    if proof and proof.head == seen.head and step is not Act.VERIFY:
        waits = job.forge.hosted and isinstance(step, Wait) and NEEDS_YES in step.reason
        found = digest([seen.pull.number, proof, evidence.findings(seen), *[NEEDS_YES] * waits])
        if job.progress.shown.get("evidence") != found:
            text = evidence.as_comment(seen, await evidence.spend_on(job.app, job.subject))
            text += f"\n\nIt needs a person's yes. {_how_to_answer(job)}" * waits
            await job.forge.comment(seen.pull, text, key="evidence")
            await job.record(records.Shown(key="evidence", digest=found))
    reviewed = any(review.head == seen.head for review in job.progress.reviews.values())
    wanted = {labels.REVIEWING if step is Act.REVIEW else labels.REVIEWED if reviewed else labels.REVIEW_PENDING}
    if live.role == "issue":
        ranks = {label for label in seen.item.labels if label.startswith(labels.PRIORITY)}
        await _relabel(job, seen.pull, wanted | ranks, labels.REVIEW_STATES)
    elif live.role != "errand":  # On anyone else's pull request, `pendente` is an order.
        await _relabel(job, seen.pull, wanted - {labels.REVIEW_PENDING}, labels.REVIEW_STATES)


async def _label_issue(job: Job, step: Step) -> None:
    progress, scope, pull = job.progress, job.progress.scope, job.seen.pull
    if progress.merged or not is_open(job.issue):
        await _strip(job, {labels.DONE})
    elif progress.key("parts") in progress.shown:
        await _strip(job, {labels.SPLIT})
    elif not (pull and pull.state == "merged"):
        counts = {labels.PASSES: scope.passes, labels.ATTEMPTS: progress.releases + len(progress.failures)}
        if scope.verdict == "clear" or progress.begun:
            del counts[labels.PASSES]
        wanted = {f"{prefix}{count}" for prefix, count in counts.items() if count}
        wanted |= {f"{labels.OWNER}{job.policy.identity}".lower(), *_state(job, step)}
        await _relabel(job, job.issue, wanted, {*labels.STATES, labels.VAGUE, *_passing(job.issue)})


def _state(job: Job, step: Step) -> set[str]:
    progress, scope = job.progress, job.progress.scope
    if step is Act.CLASSIFY:
        return {labels.CLASSIFYING}
    if step in (Act.IMPLEMENT, Act.DELIVER) or (progress.begun and (progress.setbacks or not job.seen.head)):
        return {labels.IMPLEMENTING}
    if job.seen.head:
        return {labels.IN_REVIEW}
    if scope.verdict == "vague":
        return {labels.REFINING if scope.kind == "intent" else labels.DESIGNING, labels.VAGUE}
    return {labels.READY if scope.verdict else labels.NEW}


def _passing(issue: Issue) -> set[str]:
    return {label for label in issue.labels if label.startswith(labels.PASSING)}


async def _strip(job: Job, kept: set[str]) -> None:
    among = {*labels.STATES, labels.VAGUE, labels.BLOCKED, labels.WAITING, *_passing(job.issue)}
    await _relabel(job, job.issue, kept, among)


async def _relabel(job: Job, item: Item, wanted: set[str], among: Collection[str]) -> None:
    added, removed = sorted(wanted - item.labels), sorted(item.labels.intersection(among) - wanted)
    if added or removed:
        await job.forge.relabel(item, add=added, remove=removed)
        if isinstance(item, Issue):
            await job.record(records.Relabelled(added=tuple(added), removed=tuple(removed)))


async def welcome(job: Job, round: records.Admitted) -> None:
    """Say that an item was taken up, where nobody asked for that with the pipeline's own label."""
    item = job.seen.item
    if isinstance(item, Issue) and round.role == "issue" and not item.labels & labels.ACTIVE:
        if job.forge.hosted:
            text = f"I have taken this up. To stop me, add the label `{labels.BLOCKED}`."
            empty = " It has no description: filling in the issue template would save us both a round of questions."
            await job.forge.comment(item, text + empty * (not item.body.strip()), key="welcome")
        if intake.calls(item, job.policy.bot):  # With a state, or a crash here would leave it marked and forgotten.
            await job.forge.relabel(item, add=[labels.NEW])
            await job.forge.relabel(item, add=[labels.CALLED])


async def refuse(job: Job) -> None:
    refusal = job.seen.call
    assert isinstance(refusal, intake.Refusal) and refusal.key
    await job.forge.comment(job.seen.item, refusal.text, key=refusal.key)
    await job.record(records.Shown(key=refusal.key))


async def reply(job: Job) -> None:
    request, text = next(iter(job.progress.owed.items()))
    on = await job.forge.pull_request(request.pull) if request.pull else job.seen.item
    if on:
        await job.forge.comment(on, text, key=f"reply:{request.id}", thread=request.thread)
    await job.record(records.Shown(key=f"reply:{request.id}"))


async def obey(job: Job) -> None:
    """It is recorded before it is acknowledged, for a comment that has a reply is not read again."""
    seen, order = job.seen, job.seen.order
    assert order
    facts: list[Record] = []
    if order.verb == "retry":
        held = [item for item in (seen.item, seen.pull) if item and labels.BLOCKED in item.labels]
        for item in held:
            await job.forge.relabel(item, remove=[labels.BLOCKED])
        facts, text = ([records.Reset()], "Going on, with fresh attempts.") if held else ([], "It is not blocked.")
    elif order.verb == "unclear":
        text = f"Nothing was done. {_how_to_answer(job) if seen.judged else 'No commit waits for an answer.'}"
    elif not (seen.judged and seen.judged.startswith(order.commit)):
        text = f"Nothing was done: the commit {order.commit[:12]} does not wait for an answer."
    elif order.verb == "approve":
        facts, text = [records.Approved(head=seen.judged)], f"Approved {seen.judged[:12]}."
    else:
        facts, text = rejection(seen.judged, order.reason), f"Rejected {seen.judged[:12]}."
    await job.record(*facts, records.Shown(key=(key := f"reply:{order.request.id}")))
    job.say("answer", f"{order.request.author}: {text}")
    on = seen.pull if order.request.pull and seen.pull else seen.item
    await job.forge.comment(on, text, key=key, thread=order.request.thread)


def _how_to_answer(job: Job) -> str:
    bot, commit = job.policy.bot, (job.seen.head or "")[:12]
    return f"Comment `@{bot} approve {commit}` and nothing else, or `@{bot} reject {commit}` and a reason."


def rejection(head: str, reason: str) -> list[Record]:
    text = f"A person rejected commit {head[:8]}. {reason}".strip()
    return [records.Setback(cause="person", head=head, text=text), records.Blocked(reason=text)]


async def sum_up(job: Job) -> None:
    """The reply to a request for a review."""
    reviews, proof = list(job.progress.reviews.values()) if job.seen.head else [], job.progress.proof
    failed = [check.text for check in proof.having("failed")] if proof else []
    failed += [f"The forge's CI failed: {job.seen.ci.names}."] if job.seen.ci.state == "failed" else []
    parts = [] if reviews else ["The pull request was closed before I had finished."]
    for review in reviews:
        name, notes = f" for `{review.gate}`" if review.gate else "", [review.summary, *map(str, review.findings)]
        verdict = "ask for changes" if not review.approved else "found no fault by reading" if failed else "approve it"
        parts.append(f"I reviewed {review.head[:12]}{name}, and {verdict}.")
        parts += [block(*notes)] if any(notes) else []
    if reviews and failed:
        parts += ["It does not pass its checks:", block(*failed)]
    if any(review.head != job.seen.head for review in reviews):
        parts.append("It has been pushed to since. Ask again for a review of the new commit.")
    elif reviews:
        parts.append("What code checked is in the evidence comment. The merge is yours to make.")
    await job.record(records.Replying(text="\n\n".join(parts)))


async def show_block(job: Job) -> None:
    progress, key = job.progress, job.progress.key("blocked", job.progress.blocks)
    assert progress.blocked
    reason = block(progress.blocked.reason)
    if job.round.role != "issue":
        if progress.asked:
            await job.record(records.Replying(text=f"I could not finish this.\n\n{reason}"), records.Shown(key=key))
            return
        await job.forge.comment(job.seen.item, f"I could not finish this.\n\n{reason}", key=key)
    else:
        how = f"To let it go on, remove the label `{labels.BLOCKED}` or run `deile pipeline reset {job.place.slug}`."
        await job.forge.comment(job.issue, f"Blocked.\n\n{reason}\n\n{how}", key=key)
        if progress.blocked.for_author:
            await job.forge.edit_issue(job.issue.number, assignee=job.issue.author)
        await job.forge.relabel(job.issue, add=[labels.BLOCKED])
    await job.record(records.Shown(key=key))
