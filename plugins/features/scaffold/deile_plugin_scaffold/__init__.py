"""The templates behind `deile plugins new`."""

from deile.hookspecs import CapabilitySpec, hookimpl

DEILE_API = 1


@hookimpl
def deile_capabilities() -> list[CapabilitySpec]:
    return [CapabilitySpec("scaffold", f"{__name__}.generator:TemplateScaffolder", ("Scaffolder",))]
