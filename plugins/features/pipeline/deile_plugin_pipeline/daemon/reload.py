"""Reloading the settings while the daemon runs.

A settings file that is empty, gone or from another branch is probably an accident. Using it could merge changes on a
weaker proof than the project asks for, so it is an error.
"""

from dataclasses import dataclass
from pathlib import Path

from deile.api import App, UsageError


@dataclass
class SettingsReloader:
    app: App
    _branch: str | None = None
    """The branch that was checked out at the last successful reload."""

    async def reload(self) -> bool:
        """Like `App.reload`. If it raises an error, the caller must restore the earlier settings."""
        app = self.app
        self._check_no_file_is_empty()
        project_file = app.project / ".deile" / "settings.json"
        before = self._pipeline_settings_from(project_file)
        branch = (await app.git().attempt("branch", "--show-current")).text if before else None
        has_changed = app.reload()
        switched_branch = self._branch is not None and self._branch != branch
        project_settings_changed = before and self._pipeline_settings_from(project_file) != before
        if project_settings_changed and (switched_branch or not project_file.exists()):
            raise UsageError(
                f"{project_file} is gone, or is another branch's version."
                " Restore it, or restart the pipeline to use the current settings."
            )
        self._branch = branch
        return has_changed

    def _check_no_file_is_empty(self) -> None:
        """An editor that saves in place empties the file for a moment."""
        sources = {self.app.settings.source(key) for key in self.app.catalog.settings}
        for file in [Path(source) for source in sources if source]:
            if file.is_absolute() and file.is_file() and file.stat().st_size == 0:
                raise UsageError(f"{file} is empty. Fix or remove it.")

    def _pipeline_settings_from(self, file: Path) -> dict[str, object]:
        settings = self.app.settings
        return {
            key: settings[setting]
            for key, setting in self.app.catalog.settings.items()
            if key.startswith("pipeline.") and settings.source(key) == str(file)
        }
