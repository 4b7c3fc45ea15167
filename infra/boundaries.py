"""The import-linter contract that keeps plugins apart from each other and from the core's private modules."""

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output

FOR_PLUGINS = ("deile.api", "deile.hookspecs", "deile.internal")
SUPPORT = "deile_support"


def crosses(importer: str, imported: str) -> bool:
    source, target = importer.partition(".")[0], imported.partition(".")[0]
    if source == target:
        return False
    if source == "deile":
        return not (target == SUPPORT and importer.startswith(("deile.api", "deile.testing")))
    if source == SUPPORT:
        return target != "deile"
    return target != SUPPORT and imported not in FOR_PLUGINS


class PluginBoundaries(Contract):
    def check(self, graph: ImportGraph, verbose: bool, **kwargs: object) -> ContractCheck:
        crossings = [
            f"{importer} imports {imported}"
            for importer in sorted(graph.modules)
            for imported in sorted(graph.find_modules_directly_imported_by(importer))
            if crosses(importer, imported)
        ]
        return ContractCheck(kept=not crossings, metadata={"crossings": crossings})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for crossing in check.metadata["crossings"]:
            output.print_error(crossing)
