"""`deile pipeline init`."""

import click

from deile.api import App, Label, with_app
from deile_plugin_pipeline import labels
from deile_plugin_pipeline.commands.project import in_project

_ORDER, _BUSY, _STOP, _OVER, _NOTE = "0e8a16", "1d76db", "d93f0b", "6f42c1", "ededed"
_LABELS = (
    Label(labels.NEW, _ORDER, "Queued. Add it to have DEILE take an issue up"),
    Label(labels.CLASSIFYING, _BUSY, "Its scope is being judged"),
    Label(labels.REFINING, _BUSY, "A vague intent is being rewritten"),
    Label(labels.DESIGNING, _BUSY, "A vague issue is being rewritten"),
    Label(labels.READY, _ORDER, "Ready. Add it to skip the critique"),
    Label(labels.IMPLEMENTING, _BUSY, "Being implemented"),
    Label(labels.IN_REVIEW, _BUSY, "Its pull request is being proven"),
    Label(labels.SPLIT, _OVER, "It goes on in other issues"),
    Label(labels.DONE, _OVER, "Finished"),
    Label(labels.BLOCKED, _STOP, "Nothing happens until a person removes this"),
    Label(labels.WAITING, _STOP, "It waits for an answer"),
    Label(labels.VAGUE, _ORDER, "Needs refinement. Add it to ask for some"),
    Label(labels.REVIEW_PENDING, _ORDER, "To be reviewed. Add it to ask for a review"),
    Label(labels.REVIEWING, _BUSY, "Being reviewed"),
    Label(labels.REVIEWED, _OVER, "Reviewed"),
    Label(labels.CALLED, _NOTE, "The mention or assignment has been acted on"),
    Label(labels.FOLLOWED_UP, _NOTE, "Its follow-ups have been opened"),
    *(Label(f"{labels.PRIORITY}{level}", "fbca04", "0 goes first") for level in range(4)),
    Label("intent", "c5def5", "A broad goal, to be split into issues"),
    Label("bug", "d73a4a", "Behaviour that is wrong"),
    Label("feature", "a2eeef", "New behaviour"),
    Label("refactor", "d4c5f9", "The same behaviour in better code"),
)
_TEMPLATES = {
    "intent.md": ("intent", "Who needs what, and why", "How we will know that it is achieved", "What is out of scope"),
    "bug_report.md": ("bug", "What happens", "What should happen", "How to make it happen"),
    "feature_request.md": ("feature", "What should be possible", "An example", "Done when"),
    "refactor_proposal.md": ("refactor", "What is in the way", "What it should become", "What must stay the same"),
}


@click.command()
@click.option("--dry-run", is_flag=True, help="Show what would be made.")
@with_app
async def init(app: App, dry_run: bool) -> None:
    """Make the pipeline's labels on the forge, and issue templates in this project. What exists is left alone."""
    forge = await (app := in_project(app)).forge()
    made = [label.name for label in _LABELS if forge.hosted] if dry_run else list(await forge.define_labels(_LABELS))
    written = []
    for name, (kind, *headings) in _TEMPLATES.items() if forge.templates else ():
        if not (path := app.project / f"{forge.templates}/{name}").exists():
            written.append(f"{forge.templates}/{name}")
            label = next(label for label in _LABELS if label.name == kind)
            if not dry_run:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(forge.template(label, "\n\n".join(f"## {line}\n" for line in headings)), "utf-8")
    told = [f"{'Would make, where missing,' if dry_run else 'Made'} {len(made)} labels in {forge.key}."] if made else []
    told += [f"{'Would write' if dry_run else 'Wrote'} {path}" for path in written]
    told += ["Commit and push the templates to use them."] if written and not dry_run else []
    app.out.result({"labels": made, "templates": written}, *told or [f"{forge.key} needs nothing more."])
