from deile._app.catalog import Catalog
from deile._app.output import Output
from deile._app.project import Project
from deile._app.runtime import Runtime
from deile._settings import declared as core_settings
from deile._state.ledger import Ledger
from deile._state.secrets import Redactor
from deile._state.store import Store

__all__ = ["Catalog", "Ledger", "Output", "Project", "Redactor", "Runtime", "Store", "core_settings"]
