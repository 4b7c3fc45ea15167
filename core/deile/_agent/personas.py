"""Looks up personas in all the plugins that provide them."""

from deile._app.app import App
from deile._contracts.capabilities import Persona, Personas
from deile._contracts.errors import UsageError, nearest
from deile._settings import declared

_DEFAULT = Persona(declared.PERSONA.default, "Writes and tests code", "Work as you usually do.", implied=True)


def all_personas(app: App) -> dict[str, Persona]:
    found = {name: persona for source in app.capabilities(Personas) for name, persona in source.personas().items()}
    return {_DEFAULT.name: _DEFAULT} | found


def find_persona(app: App, name: str) -> Persona:
    """The persona with this name. Raises `UsageError` if there is none."""
    known = all_personas(app)
    if persona := known.get(name.strip().lower()):
        return persona
    guess = nearest(name, known)
    hint = f"Did you mean '{guess}'?" if guess else f"The personas are: {', '.join(known)}."
    raise UsageError(f"There is no persona '{name}'. {hint}")
