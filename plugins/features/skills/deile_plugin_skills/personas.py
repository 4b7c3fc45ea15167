"""Loading personas. The user's override the bundled ones, and the project's override both."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import AliasChoices, Field

from deile.api import UsageError
from deile.internal import Persona, Personas
from deile_plugin_skills.documents import Document, find_documents
from deile_plugin_skills.library import BUNDLED


class PersonaFile(Document, frozen=True):
    read_only: bool | None = Field(None, validation_alias=AliasChoices("read_only", "readonly"))
    """If omitted, it is inherited from the persona that this one overrides."""


class PersonaFiles(Personas):
    def directories(self) -> list[Path]:
        return [BUNDLED / "personas", self.app.home / "personas", self.app.project / ".deile" / "personas"]

    def personas(self) -> Mapping[str, Persona]:
        bundled_directory, user_directory, _ = self.directories()
        personas: dict[str, Persona] = {}
        for directory in dict.fromkeys(self.directories()):  # In the home directory, the last two are the same.
            trusted = directory in (bundled_directory, user_directory) or self.app.settings.trusted
            for path, default_name in find_documents(directory):
                try:
                    file = PersonaFile.load(path, default_name, None if trusted else self.app.project)
                except UsageError as error:
                    self.app.out.warn(f"A persona was skipped. {error}")
                    continue
                name = file.name.lower()
                was_read_only = name in personas and personas[name].read_only
                read_only = was_read_only if file.read_only is None else file.read_only
                if was_read_only and not read_only and not trusted:
                    self.app.out.warn(f"{name} still only reads: this project is not trusted. See `deile trust`.")
                    read_only = True
                implied = directory == bundled_directory and name == "developer"
                personas[name] = Persona(name, file.summary, file.body, read_only, implied)
        return personas
