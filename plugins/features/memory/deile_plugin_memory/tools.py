"""The model's way to the memory."""

import time
from typing import Literal

from pydantic import Field

from deile.api import Tool, ToolContext, ToolError
from deile_plugin_memory import WORKING_HOURS
from deile_plugin_memory.bank import Bank
from deile_plugin_memory.consolidation import as_text, consolidate, import_preferences, preference_key

_FOUND = 10


def _writable(context: ToolContext) -> Bank:
    if context.read_only:
        raise ToolError("Denied: this persona only reads.")
    return Bank(context.app)


class Remember(Tool):
    """Keep one short statement for later sessions in this project. Never a secret, nor what the code already says."""

    text: str
    layer: Literal["semantic", "procedural", "working"] = Field(
        "semantic", description="A fact; how to do something here; or a note on work in progress, which expires"
    )
    replaces: int | None = Field(None, description="The id of a memory that this corrects")

    async def run(self, context: ToolContext) -> str:
        bank, hours = _writable(context), context.app.settings[WORKING_HOURS]
        expires = time.time() + hours * 3600 if self.layer == "working" else None
        outdated = await bank.get(self.replaces) if self.replaces else []
        if any(one.layer == "preference" or not one.source.startswith("session ") for one in outdated):
            raise ToolError(f"Memory {self.replaces} is the user's own. Ask them to use /memory edit.")
        kept = await bank.keep(self.layer, self.text, f"session {context.session}", expires=expires)
        await bank.forget(*outdated)
        return f"Kept as memory {kept}."


class Recall(Tool):
    """Search what is remembered of this project, and its past sessions, by words."""

    query: str

    async def run(self, context: ToolContext) -> str:
        await consolidate(context.app, but=context.session)
        found = await Bank(context.app).search(self.query, ["semantic", "procedural", "working", "episodic"], _FOUND)
        return "\n".join(f"{memory.id}. {memory}" for memory in found) or "Nothing is remembered of that."


class RememberPreference(Tool):
    """Keep something that the user prefers in every project. Only when they say so."""

    key: str
    value: str | bool | int | float

    def caption(self) -> str:
        return f"{self.key}: {as_text(self.value)}"

    async def run(self, context: ToolContext) -> str:
        source = f"session {context.session}"
        await _writable(context).keep("preference", as_text(self.value), source, key=preference_key(self.key))
        return "Kept."


class ListPreferences(Tool):
    """List the user's preferences."""

    prefix: str = ""

    async def run(self, context: ToolContext) -> str:
        await import_preferences(context.app)
        kept = await Bank(context.app).newest("preference")
        return "\n".join(sorted(str(one) for one in kept if one.key.startswith(self.prefix.casefold()))) or "None."


class ForgetPreference(Tool):
    """Forget one of the user's preferences."""

    key: str

    async def run(self, context: ToolContext) -> str:
        await import_preferences(context.app)
        bank = _writable(context)
        if not (found := await bank.newest("preference", key=preference_key(self.key))):
            raise ToolError(f"There is no preference '{self.key}'.")
        await bank.forget(*found)
        return "Forgotten."
