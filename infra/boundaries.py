"""The import-linter contract that keeps plugins apart from each other and from the core's private modules."""

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output

PUBLIC = ("deile.api", "deile.hookspecs", "deile.internal")


def crosses(importer: str, imported: str) -> bool:
    source, target = importer.partition(".")[0], imported.partition(".")[0]
    return source != target and imported not in PUBLIC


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
