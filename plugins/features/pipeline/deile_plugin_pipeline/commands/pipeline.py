"""`deile pipeline`."""

import click

from deile_plugin_pipeline.commands import answering, matrix, running, setup, views


@click.group(
    commands=[
        setup.init,
        running.run,
        running.start,
        running.stop,
        running.tick,
        views.status,
        views.show_headline,
        views.explain,
        views.log,
        matrix.matrix,
        matrix.route,
        running.clean,
        answering.reset,
        answering.approve,
        answering.reject,
    ]
)
def pipeline() -> None:
    """Run the pipeline, see where issues stand, and answer its questions."""
