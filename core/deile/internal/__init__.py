"""The parts of the core that DEILE's own plugins use. Any of them can change in any release."""

from importlib import import_module

_NAMES = {
    "_app.catalog": "Catalog",
    "_app.output": "Output",
    "_app.project": "Project",
    "_app.runtime": "Runtime",
    "_state.ledger": "Ledger",
    "_state.secrets": "Redactor",
    "_state.store": "Store",
}
_HOMES = {name: f"deile.{module}" for module, names in _NAMES.items() for name in names.split()}


def __getattr__(name: str) -> object:
    if name == "core_settings":
        return import_module("deile._settings.declared")
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(import_module(_HOMES[name]), name)
