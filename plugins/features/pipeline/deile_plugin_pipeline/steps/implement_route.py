"""Which worker and model make the next attempt at an implementation."""

from dataclasses import replace

from deile.api import Models, UsageError
from deile.hookspecs import Route
from deile.internal import core_settings
from deile_plugin_pipeline import config
from deile_plugin_pipeline.steps.job import Job


def route_for_attempt(job: Job) -> Route:
    routes = job.policy.candidate_routes
    route = routes[job.progress.candidate % len(routes)]
    stronger = _stronger_model(job, route) if job.progress.needs_stronger_model else None
    if not stronger:
        return route
    # The key may have no access to the stronger model.
    return replace(route, model=stronger, fallbacks=(replace(route, fallbacks=()), *route.fallbacks))


def _stronger_model(job: Job, route: Route) -> str | None:
    """Unless the user names one, it comes from the same provider, so that the code goes nowhere new."""
    settings = job.app.settings
    chosen = settings[config.STRONGER_MODEL]
    if chosen != "auto":
        return None if chosen == "none" else chosen
    chooses_its_own = job.app.catalog.worker(route.worker).program or job.app.worker(route.worker).remote
    if settings.source(core_settings.MODEL.key) == "flag" or (chooses_its_own and not route.model):
        return None
    models = Models(job.app)
    try:
        current = models.route(route.model)[0]
    except UsageError:  # Only the worker knows that model.
        return None
    stronger = [
        model
        for model in models.listed()
        if model.provider == current.provider and model.tier and current.tier and model.tier < current.tier
    ]
    return str(min(stronger, key=lambda model: model.tier or 0)) if stronger else None
