"""The names of `deile.internal`. `__init__.py` reads this file, and imports each name on first use."""

from deile._agent.audit import Approval, ToolRun
from deile._agent.personas import all_personas, find_persona
from deile._agent.rules import Rule
from deile._agent.session import Session, SessionChoices
from deile._agent.tool_list import available_tools, tool_schemas
from deile._agent.toolbox import judge_call
from deile._app.project import Project
from deile._app.runtime import Runtime
from deile._cli.options import without_settings
from deile._cli.settings import save_setting
from deile._contracts.capabilities import Scaffolder
from deile._contracts.errors import unknown_name_error
from deile._contracts.money import Spend, format_usd, to_micros
from deile._contracts.text import one_line
from deile._models.meter import provider_caps
from deile._models.models import Model
from deile._models.tokens import BYTES_PER_TOKEN, message_size
from deile._settings import declared as core_settings
from deile._state.accounts import Charge
from deile._state.ledger import Entry
from deile._system.sandbox import backend as sandbox_backend

__all__ = [
    "BYTES_PER_TOKEN",
    "Approval",
    "Charge",
    "Entry",
    "Model",
    "Project",
    "Rule",
    "Runtime",
    "Scaffolder",
    "Session",
    "SessionChoices",
    "Spend",
    "ToolRun",
    "all_personas",
    "available_tools",
    "core_settings",
    "find_persona",
    "format_usd",
    "judge_call",
    "message_size",
    "one_line",
    "provider_caps",
    "sandbox_backend",
    "save_setting",
    "to_micros",
    "tool_schemas",
    "unknown_name_error",
    "without_settings",
]
