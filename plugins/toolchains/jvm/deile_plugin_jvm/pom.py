"""Reads pom.xml files."""

import posixpath
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from deile.api import ProjectDirectory, UsageError


def read_poms(project: ProjectDirectory) -> dict[str, Element]:
    """The root's pom.xml and those of its modules, by path."""
    poms: dict[str, Element] = {}
    pending = ["pom.xml"]
    while pending:
        file = pending.pop(0)
        if file in poms or not project.has(file):
            continue
        poms[file] = _parse(project, file)
        for module in poms[file].iterfind(".//modules/module"):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(file), (module.text or "").strip()))
            if not path.startswith(".."):
                pending.append(path if path.endswith(".xml") else f"{path}/pom.xml")
    return poms


def _parse(project: ProjectDirectory, file: str) -> Element:
    # Maven accepts HTML's named characters, which are common in developers' names.
    text = re.sub(r"&(?!lt;|gt;|amp;)\w+;", "?", project.read(file)).lstrip()
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise UsageError(f"{file} is not valid XML: {error}.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _value(poms: dict[str, Element], file: str, element: Element, path: str) -> str:
    """The text at `path`, with each `${property}` filled in from this pom or, failing that, from another."""

    def look_up(reference: re.Match[str]) -> str:
        for pom in (poms[file], *poms.values()):
            for property_element in pom.iterfind("properties/*"):
                if property_element.tag == reference[1]:
                    return (property_element.text or "").strip()
        return reference[0]

    return re.sub(r"\$\{([^}]+)\}", look_up, element.findtext(path, "").strip())


def dependencies(poms: dict[str, Element]) -> frozenset[str]:
    """Libraries, plugins and parents from outside the repository, and the repositories that they come from."""
    own_artifacts = set()
    for pom in poms.values():
        own_group = pom.findtext("groupId") or pom.findtext("parent/groupId")
        own_artifacts.add((own_group, pom.findtext("artifactId")))
    found = set()
    for file, pom in poms.items():
        for element in pom.iter():
            if element.find("artifactId") is not None and element.tag not in ("project", "exclusion"):
                group = _value(poms, file, element, "groupId")
                artifact = _value(poms, file, element, "artifactId")
                version = _value(poms, file, element, "version")
                if (group, artifact) not in own_artifacts and group != "${project.groupId}":
                    found.add(f"{group or 'org.apache.maven.plugins'}:{artifact} {version}".strip())
        for repository in (*pom.iterfind(".//repositories/*"), *pom.iterfind(".//pluginRepositories/*")):
            found.add(f"repository {_value(poms, file, repository, 'url')}")
    return frozenset(found)


def minimum_java(poms: dict[str, Element]) -> str:
    """The Java version that the project compiles for. Empty for 8 or older, which every current JDK supports."""
    names = ("maven.compiler.release", "maven.compiler.source")
    stated = [_value(poms, "pom.xml", poms["pom.xml"], f"properties/{name}") for name in names]
    return next((version for version in stated if version.isdigit() and int(version) > 8), "")
