"""Writes the table in docs/settings.md from the plugins' declarations: `python infra/reference.py`."""

import json
from pathlib import Path

from deile._app.catalog import Catalog
from deile.hookspecs import Setting

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
HEADING = "| Key | Default | Meaning |\n|---|---|---|\n"


def row(setting: Setting[object]) -> str:
    default = "" if setting.default in (None, (), {}) else f"`{json.dumps(setting.default)}`"
    meaning = [setting.summary]
    meaning += [f"One of {', '.join(f'`{choice}`' for choice in setting.choices)}"] if setting.choices else []
    meaning += [f"Also {', '.join(f'`{name}`' for name in setting.variables)}"] if setting.variables else []
    return f"| `{setting.key}`{' †' * setting.harmless} | {default} | {'. '.join(meaning)} |\n"


def page() -> str:
    settings = Catalog((), ()).settings
    return PAGE.read_text("utf-8").partition(HEADING)[0] + HEADING + "".join(row(settings[k]) for k in sorted(settings))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
