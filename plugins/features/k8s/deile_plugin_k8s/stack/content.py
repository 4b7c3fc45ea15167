"""ConfigMaps with the instructions, skills and personas.

Each is named by a hash of its content, so a change replaces the pods that mount it.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from deile.api import UsageError
from deile.internal import Project, Redactor, one_line, read_text
from deile_plugin_k8s import config
from deile_plugin_k8s.stack.names import CONTENT, Object, new_object

INSTRUCTIONS_FILE = f"{CONTENT}/instructions/all.md"
_MAX_CONFIG_MAP_BYTES = 900_000
_SKILL_FILE = re.compile(r"(.+/skill|(?!readme\.)[^/]+)\.md", re.IGNORECASE)
_DESCRIPTION = re.compile(r"^description:[ \t>|-]*\s*(.+)", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class _File:
    content: bytes
    executable: bool = False


@dataclass(frozen=True)
class MountedContent:
    config_map: Object
    volume: Object
    """The volume source that lays the ConfigMap's keys out as the original files."""


def mounted_content(project: Project) -> dict[str, MountedContent]:
    """The ConfigMap and volume for each directory under /etc/deile, by that directory's name."""
    configured = project.settings[config.INSTRUCTIONS_DIR]
    root = Path(configured or project.runtime.home).expanduser()
    if configured and not root.is_dir():
        raise UsageError(f"{config.INSTRUCTIONS_DIR.key} names {root}, which is not a directory.")
    skills = _read_files(root / "skills")
    directories = {
        "skills": skills,
        "personas": _read_files(root / "personas"),
        "instructions": {Path(INSTRUCTIONS_FILE).name: _File(_instructions(root, skills).encode())},
    }
    return {name: _as_config_map(name, files, project.runtime.redact) for name, files in directories.items()}


def _read_files(directory: Path) -> dict[str, _File]:
    # A skill's directory may be a link, and `rglob` follows a link only if it starts there.
    all_paths = sorted(path for entry in directory.glob("*") for path in (entry, *entry.rglob("*")))
    paths = {}
    for path in all_paths:
        relative = path.relative_to(directory)
        if path.is_file() and not any(part.startswith(".") for part in relative.parts):
            paths[relative.as_posix()] = path
    if sum(path.stat().st_size for path in paths.values()) > _MAX_CONFIG_MAP_BYTES:
        raise UsageError(
            f"{directory} is larger than the {_MAX_CONFIG_MAP_BYTES:,} bytes that fit in a ConfigMap."
            f" Point {config.INSTRUCTIONS_DIR.key} at a smaller copy."
        )
    return {name: _File(path.read_bytes(), bool(path.stat().st_mode & 0o100)) for name, path in paths.items()}


def _instructions(root: Path, skills: Mapping[str, _File]) -> str:
    """The text that is added to every worker's brief: DEILE.md, and a list of the skills."""
    sections = [
        read_text(path, "replace").strip() for path in sorted(root.glob("*")) if path.name.lower() == "deile.md"
    ]
    skill_lines = list(_list_skills(skills))
    if skill_lines:
        sections.append("\n".join(["Before work that one of these skills covers, read its file:", *skill_lines]))
    return "\n\n".join(["## This cluster's instructions for you", *sections]) if any(sections) else ""


def _list_skills(skills: Mapping[str, _File]) -> Iterator[str]:
    for name, file in skills.items():
        if _SKILL_FILE.fullmatch(name):
            line = f"- {CONTENT}/skills/{name}"
            description = _DESCRIPTION.search(file.content.decode(errors="replace"))
            yield f"{line}: {one_line(description[1], 400)}" if description else line


def _as_config_map(directory_name: str, files: Mapping[str, _File], redact: Redactor) -> MountedContent:
    fields: dict[str, dict[str, str]] = {}
    items = []
    for number, (path, file) in enumerate(files.items()):
        key = f"file-{number}"
        try:
            text = file.content.decode("utf-8-sig").replace("\r\n", "\n")
            fields.setdefault("data", {})[key] = redact(text)
        except UnicodeDecodeError:
            fields.setdefault("binaryData", {})[key] = base64.b64encode(file.content).decode()
        items.append({"key": key, "path": path, "mode": 0o555 if file.executable else 0o444})
    content_hash = hashlib.sha256(json.dumps([fields, items]).encode()).hexdigest()[:10]
    name = f"deile-{directory_name}-{content_hash}"
    source: Object = {"name": name}
    if items:
        source["items"] = items
    return MountedContent(new_object("v1", "ConfigMap", name, immutable=True, **fields), {"configMap": source})
