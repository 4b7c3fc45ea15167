"""Workers' instructions, skills and personas. A ConfigMap is named by its content, so a change replaces their pods."""

import base64
import hashlib
import json
from pathlib import Path

from deile.api import App, UsageError
from deile_plugin_k8s import config
from deile_plugin_k8s.stack.names import Object, new

FOLDERS = {"instructions": ("DEILE.md", "personas"), "skills": ("skills",)}
_BYTES = 900_000


def config_map(app: App, name: str) -> tuple[Object, Object]:
    """It, and the volume that lays it out as the files were."""
    root = Path(app.settings[config.INSTRUCTIONS] or app.home).expanduser()
    if app.settings[config.INSTRUCTIONS] and not root.is_dir():
        raise UsageError(f"{config.INSTRUCTIONS.key} names {root}, which is not a folder.")
    found = [path for top in FOLDERS[name] for path in (root / top, *(root / top).rglob("*")) if path.is_file()]
    files = sorted(path for path in found if not any(part.startswith(".") for part in path.relative_to(root).parts))
    if sum(path.stat().st_size for path in files) > _BYTES:
        raise UsageError(f"The {name} in {root} pass a ConfigMap's {_BYTES:,} bytes. Set {config.INSTRUCTIONS.key}.")
    fields: dict[str, dict[str, str]] = {}
    items = []
    for number, path in enumerate(files):
        key, content = f"file-{number}", path.read_bytes()
        try:
            fields.setdefault("data", {})[key] = app.redact(content.decode("utf-8-sig").replace("\r\n", "\n"))
        except UnicodeDecodeError:
            fields.setdefault("binaryData", {})[key] = base64.b64encode(content).decode()
        items.append(
            {
                "key": key,
                "path": path.relative_to(root).as_posix(),
                "mode": 0o555 if path.stat().st_mode & 0o100 else 0o444,
            }
        )
    title = f"deile-{name}-{hashlib.sha256(json.dumps([fields, items]).encode()).hexdigest()[:10]}"
    volume = {"configMap": {"name": title, **({"items": items} if items else {})}}
    return new("v1", "ConfigMap", title, immutable=True, **fields), volume
