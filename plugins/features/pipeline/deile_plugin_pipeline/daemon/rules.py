"""Reading the settings again, without taking an accident for a wish to ask for less proof."""

from dataclasses import dataclass
from pathlib import Path

from deile.api import App, UsageError


@dataclass
class Rules:
    app: App
    _branch: str | None = None
    """What was checked out when the project's settings were last taken."""

    async def reload(self) -> bool:
        """As `App.reload`. If this raises, the caller must put the earlier settings back."""
        app, own = self.app, self.app.project / ".deile" / "settings.json"
        for file in map(Path, filter(None, set(map(app.settings.source, app.catalog.settings)))):
            # Saving in place empties a file for a moment.
            if file.is_absolute() and file.is_file() and not file.stat().st_size:
                raise UsageError(f"{file} is empty. Mend or remove it.")
        before = self._set_by(own)
        branch = (await app.git().attempt("branch", "--show-current")).text if before else None
        changed = app.reload()
        if before and self._set_by(own) != before and (not own.exists() or self._branch not in (None, branch)):
            raise UsageError(
                f"{own} is gone, or is another branch's. Bring it back, or restart the pipeline to go on as it is now."
            )
        self._branch = branch
        return changed

    def _set_by(self, file: Path) -> dict[str, object]:
        settings, known = self.app.settings, self.app.catalog.settings
        return {
            key: settings[known[key]]
            for key in known
            if key.startswith("pipeline.") and settings.source(key) == str(file)
        }
