"""Finds and parses the files and variables that settings come from. It is quick enough to import for `--help`."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from deile._contracts.errors import UsageError
from deile._system.files import read_text
from deile.hookspecs import Setting

MOUNT = "DEILE_VARIABLES_DIR"


def deile_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("DEILE_HOME") or "~/.deile").expanduser().resolve()


def user_file(env: Mapping[str, str]) -> Path:
    return Path(env.get("DEILE_SETTINGS_FILE") or deile_home(env) / "settings.json").expanduser()


def mounted(env: Mapping[str, str]) -> dict[str, str]:
    """The variables in DEILE_VARIABLES_DIR. Each file is one variable, as when Kubernetes or Docker mounts secrets."""
    if not (folder := env.get(MOUNT)):
        return {}
    if not Path(folder).is_dir():
        raise UsageError(f"{MOUNT} names {folder}, which is not a directory.")
    files = (path for path in Path(folder).iterdir() if path.name.isidentifier() and path.is_file())
    return {path.name.upper(): value for path in files if (value := read_text(path).strip())}


def variables_of(setting: Setting[object]) -> tuple[str, ...]:
    return ("DEILE_" + re.sub(r"[.-]", "_", setting.key).upper(), *setting.variables)


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(read_text(path).strip() or "{}")
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{path} is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}. Fix or remove it."
        ) from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply. Fix or remove it.") from None
    if not isinstance(data, dict):
        raise UsageError(f'{path} must hold a JSON object, such as {{"model": {{"tier": 2}}}}.')
    return data


def leaves(data: dict[str, Any], known: Collection[str], prefix: str = "") -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield each value's dotted key in lower case, with the dict that holds the value and its name in that dict."""
    for name, value in list(data.items()):
        key = prefix + name.strip().lower()
        if isinstance(value, dict) and key not in known and key.count(".") < 8:
            yield from leaves(value, known, f"{key}.")
        else:
            yield key, data, name


def flatten(data: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    return {key: holder[name] for key, holder, name in leaves(data, known) if holder[name] is not None}


def parse_variable(setting: Setting[object], text: str) -> object:
    """Parse a setting's value from text. Lists and mappings are JSON. Other text, even `[ -f x ]`, is kept as is."""
    if isinstance(setting.default, tuple | Mapping) and re.match(r'\s*(\[\s*["\]]|\{\s*["}])', text):
        try:
            return json.loads(text)
        except (json.JSONDecodeError, RecursionError) as error:
            raise UsageError(f"The value given for {setting.key} is not valid JSON: {error}.") from None
    return text
