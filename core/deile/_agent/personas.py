"""Finding a persona, whichever plugin keeps it."""

from deile._app.app import App
from deile._contracts.capabilities import Persona, Personas
from deile._contracts.errors import UsageError, nearest
from deile._settings import declared

_PLAIN = Persona(declared.PERSONA.default, "Writes and tests code", "Work as you usually do.", implied=True)


def all_personas(app: App) -> dict[str, Persona]:
    found = {name: one for keeper in app.capabilities(Personas) for name, one in keeper.personas().items()}
    return {_PLAIN.name: _PLAIN} | found


def find_persona(app: App, name: str) -> Persona:
    """Raises `UsageError` if there is none of that name."""
    known = all_personas(app)
    if persona := known.get(name.strip().lower()):
        return persona
    guess = nearest(name, known)
    hint = f"Did you mean '{guess}'?" if guess else f"The personas are: {', '.join(known)}."
    raise UsageError(f"There is no persona '{name}'. {hint}")
