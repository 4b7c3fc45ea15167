"""A script for set-up: it prepares the home directories that Maven and Gradle use in tests.

Both tools find a cached package by the repository that it came from, so tests need the user's repositories. The files
that name those can hold credentials, so tests get copies without them.
"""

import os
import re
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

SECRET_NAME = re.compile(r"pass|pwd|secret|token|key|auth|credential|\bpat\b", re.IGNORECASE)
LOGIN_IN_URL = re.compile(r"(?<=://)[^/@\s]+@")


def maven_test_home(user_home: Path, test_home: Path) -> None:
    settings = ElementTree.Element("settings")
    if (user_home / "settings.xml").is_file():
        for section in ElementTree.parse(user_home / "settings.xml").getroot():
            for element in section.iter():
                element.tag = element.tag.rpartition("}")[2]
                element.text = "" if SECRET_NAME.search(element.tag) else LOGIN_IN_URL.sub("", element.text or "")
            if section.tag in ("mirrors", "profiles", "activeProfiles", "pluginGroups"):
                settings.append(section)
    ElementTree.SubElement(settings, "offline").text = "true"
    test_home.mkdir(parents=True, exist_ok=True)
    temporary = test_home / f"settings.xml.{os.getpid()}"
    temporary.write_bytes(ElementTree.tostring(settings))
    temporary.replace(test_home / "settings.xml")  # Atomic, since tests of another commit may be reading it.
    _link(user_home / "toolchains.xml", test_home / "toolchains.xml")


def gradle_setup_home(user_home: Path, setup_home: Path) -> None:
    for name in ("gradle.properties", "init.gradle", "init.gradle.kts", "init.d"):
        _link(user_home / name, setup_home / name)


def gradle_test_home(setup_home: Path, test_home: Path) -> None:
    """Creates a writable home that links to the large files, since Gradle writes lock files throughout its home."""
    for name in ("init.gradle", "init.gradle.kts"):
        _link(setup_home / name, test_home / name)
    for pattern in ("init.d/*", "wrapper/dists/*/*/*", "jdks/*", "caches/modules-2/files-*"):
        for path in setup_home.glob(pattern):
            if path.suffix not in (".lck", ".lock"):
                _link(path, test_home / path.relative_to(setup_home))
    for metadata in setup_home.glob("caches/modules-2/metadata-*"):
        shutil.copytree(metadata, test_home / metadata.relative_to(setup_home), dirs_exist_ok=True)
    (test_home / "init.d").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(Path(__file__).with_name("offline-tests.gradle"), test_home / "init.d" / "offline-tests.gradle")
    try:
        properties = (setup_home / "gradle.properties").read_text("latin-1")
    except (FileNotFoundError, PermissionError):
        properties = ""
    unwrapped = re.sub(r"\\\n\s*", "", properties)
    lines = [_without_secret(line) for line in unwrapped.splitlines()]
    lines.append("org.gradle.daemon=false\n")
    (test_home / "gradle.properties").write_text("\n".join(lines), "latin-1")


def _without_secret(line: str) -> str:
    """Replaces a secret value. The property stays defined, since build scripts fail on a missing one."""
    name = re.split(r"[=:\s]", line.strip())[0]
    if SECRET_NAME.search(name):
        return f"{name}=removed"
    return re.sub(r"(?i)(password=)\S+", r"\1removed", LOGIN_IN_URL.sub("", line))


def _link(target: Path, link: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    if target.exists():
        link.symlink_to(target.resolve())


if __name__ == "__main__":
    ACTIONS = {"maven-test": maven_test_home, "gradle-setup": gradle_setup_home, "gradle-test": gradle_test_home}
    ACTIONS[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
