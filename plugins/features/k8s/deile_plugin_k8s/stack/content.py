"""Instructions, skills and personas. A ConfigMap is named by its content, so a change replaces the pods that use it."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from deile.api import App, UsageError, one_line, read_text
from deile_plugin_k8s import config
from deile_plugin_k8s.stack.names import CONTENT, Object, new

INSTRUCTIONS = f"{CONTENT}/instructions/all.md"
_BYTES = 900_000
_DESCRIPTION = re.compile(r"^description:[ \t>|-]*\s*(.+)", re.MULTILINE | re.IGNORECASE)

_Files = Mapping[str, tuple[bytes, bool]]
"""By path, the content, and whether it is a program."""


def config_maps(app: App) -> dict[str, tuple[Object, Object]]:
    """By the folder in which it is mounted: each, and the volume that lays it out as the files were."""
    root = Path(app.settings[config.INSTRUCTIONS] or app.home).expanduser()
    if app.settings[config.INSTRUCTIONS] and not root.is_dir():
        raise UsageError(f"{config.INSTRUCTIONS.key} names {root}, which is not a folder.")
    found = {name: _read(root / name) for name in ("skills", "personas")}
    told = [read_text(path).strip() for path in sorted(root.glob("*")) if path.name.lower() == "deile.md"]
    if skills := list(_named(found["skills"])):
        told.append("\n".join(["Before work that one of these skills covers, read its file:", *skills]))
    text = "\n\n".join(["## This cluster's instructions for you", *told]) if any(told) else ""
    found["instructions"] = {Path(INSTRUCTIONS).name: (text.encode(), False)}
    return {name: _config_map(app, name, files) for name, files in found.items()}


def _read(folder: Path) -> _Files:
    found = (path for top in folder.glob("*") for path in (top, *top.rglob("*")))  # A skill's folder may be a link.
    paths = {path.relative_to(folder).as_posix(): path for path in sorted(found) if path.is_file()}
    paths = {name: path for name, path in paths.items() if "/." not in f"/{name}"}
    if sum(path.stat().st_size for path in paths.values()) > _BYTES:
        raise UsageError(f"{folder} has more than a ConfigMap's {_BYTES:,} bytes. Set {config.INSTRUCTIONS.key}.")
    return {name: (path.read_bytes(), bool(path.stat().st_mode & 0o100)) for name, path in paths.items()}


def _named(skills: _Files) -> Iterator[str]:
    for name, (content, _) in skills.items():
        if re.fullmatch(r"(.+/skill|(?!readme\.)[^/]+)\.md", name, re.IGNORECASE):
            about = _DESCRIPTION.search(content.decode(errors="replace"))
            yield f"- {CONTENT}/skills/{name}" + (f": {one_line(about[1], 400)}" if about else "")


def _config_map(app: App, name: str, files: _Files) -> tuple[Object, Object]:
    fields: dict[str, dict[str, str]] = {}
    items = []
    for number, (path, (content, program)) in enumerate(files.items()):
        key = f"file-{number}"
        try:
            fields.setdefault("data", {})[key] = app.redact(content.decode("utf-8-sig").replace("\r\n", "\n"))
        except UnicodeDecodeError:
            fields.setdefault("binaryData", {})[key] = base64.b64encode(content).decode()
        items.append({"key": key, "path": path, "mode": 0o555 if program else 0o444})
    title = f"deile-{name}-{hashlib.sha256(json.dumps([fields, items]).encode()).hexdigest()[:10]}"
    volume = {"configMap": {"name": title, **({"items": items} if items else {})}}
    return new("v1", "ConfigMap", title, immutable=True, **fields), volume
