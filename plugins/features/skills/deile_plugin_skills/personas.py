"""Personas: the bundled ones, then the user's, then the project's."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import AliasChoices, Field

from deile.api import Persona, Personas, UsageError
from deile_plugin_skills.documents import Document, markdown_in
from deile_plugin_skills.library import BUNDLED


class PersonaFile(Document, frozen=True):
    read_only: bool | None = Field(None, validation_alias=AliasChoices("read_only", "readonly"))
    """If it is left out, that of the persona that this one replaces."""


class PersonaFiles(Personas):
    def folders(self) -> list[Path]:
        return [BUNDLED / "personas", self.app.home / "personas", self.app.project / ".deile" / "personas"]

    def personas(self) -> Mapping[str, Persona]:
        found, (bundled, users, projects) = dict[str, Persona](), self.folders()
        for folder in dict.fromkeys((bundled, users, projects)):
            untrusted = folder not in (bundled, users) and not self.app.settings.trusted
            for path, name in markdown_in(folder):
                try:
                    file = PersonaFile.load(path, name, self.app.project if untrusted else None)
                except UsageError as error:
                    self.app.out.warn(f"A persona is left out. {error}")
                    continue
                name = file.name.lower()
                held = name in found and found[name].read_only
                if held and untrusted and file.read_only is False:
                    self.app.out.warn(f"{name} still only reads: this folder is not trusted. See `deile trust`.")
                read_only = bool(file.read_only) or (held and (untrusted or file.read_only is None))
                implied = folder == bundled and name == "developer"
                found[name] = Persona(name, file.summary, file.body, read_only, implied)
        return found
