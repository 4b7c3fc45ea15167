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
    """An element's text, with the properties of its own pom, or else of another, filled in."""

    def look_up(reference: re.Match[str]) -> str:
        properties = (each for pom in (poms[file], *poms.values()) for each in pom.iterfind("properties/*"))
        return next(((each.text or "").strip() for each in properties if each.tag == reference[1]), reference[0])

    return re.sub(r"\$\{([^}]+)\}", look_up, element.findtext(path, "").strip())


def dependencies(poms: dict[str, Element]) -> frozenset[str]:
    """Libraries, plugins and parents from outside the repository, and the repositories that they come from."""
    own = {
        (pom.findtext("groupId") or pom.findtext("parent/groupId"), pom.findtext("artifactId")) for pom in poms.values()
    }
    found = set()
    for file, pom in poms.items():
        for element in pom.iter():
            if element.find("artifactId") is not None and element.tag not in ("project", "exclusion"):
                group, artifact, version = (
                    _value(poms, file, element, tag) for tag in ("groupId", "artifactId", "version")
                )
                if (group, artifact) not in own and group != "${project.groupId}":
                    found.add(f"{group or 'org.apache.maven.plugins'}:{artifact} {version}".strip())
        for repository in (*pom.iterfind(".//repositories/*"), *pom.iterfind(".//pluginRepositories/*")):
            found.add(f"repository {_value(poms, file, repository, 'url')}")
    return frozenset(found)


def minimum_java(poms: dict[str, Element]) -> str:
    """Empty up to Java 8, which every JDK in use can compile."""
    names = ("maven.compiler.release", "maven.compiler.source")
    stated = [_value(poms, "pom.xml", poms["pom.xml"], f"properties/{name}") for name in names]
    return next((version for version in stated if version.isdigit() and int(version) > 8), "")
