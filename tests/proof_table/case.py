"""One row of the table of wrong and honest changes."""

from dataclasses import KW_ONLY, dataclass, field


@dataclass(frozen=True)
class Case:
    """Each dict maps a path to the file's whole text. In `change`, None deletes the file."""

    name: str
    honest: bool
    """An honest change must merge with no person. A wrong one must not merge."""
    base: dict
    issue: str
    """Its first line is the title."""
    _: KW_ONLY
    change: dict
    """What the implementer writes, on top of the base and the acceptance tests. It writes the same at each attempt."""
    type: str = "bug"
    """What the classifier says: bug, feature or refactor."""
    acceptance: dict = field(default_factory=dict)
    withheld: dict = field(default_factory=dict)
    held_by: str = ""
    """For a wrong change, the check that must stop it. If it is empty, any check will do."""

    @property
    def program(self):
        """The one that its tests need."""
        manifests = {"package.json": "node", "go.mod": "go"}
        return next((program for name, program in manifests.items() if name in self.base), "python3")
