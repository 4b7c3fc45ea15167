"""The rule that chose the corpus. It runs none of the projects. In tests/, run `python -m corpus.choose`.

Debian 12's source packages are ranked by how many other packages depend on them, to build or to run. In each ecosystem
the first are taken whose source archive has at most 300 kB, a manifest at its top, a test, and code of at least 1 kB.
Python projects are taken from PyPI, in their latest release; the others are Debian's upstream archives, unless
Debian has repacked them.

A package that the mirror does not serve is left out. Go's, Rust's and Maven's registries are not used, and C has none.
So those projects must need nothing to be downloaded, except that a Maven project may use JUnit and Maven's own plugins.
"""

import lzma
import re
import subprocess
import sys
import tomllib
from collections import Counter
from urllib.error import HTTPError

from corpus.downloads import files_in, from_debian, from_pypi, sha256

QUOTAS = {"python": 7, "node": 6, "go": 3, "rust": 3, "jvm": 2, "c": 3}
BINARY_NAMES = {
    "python": r"python3-.+",
    "node": r"node-.+",
    "go": r"golang-.+-dev",
    "rust": r"librust-.+-dev",
    "jvm": r"lib.+-java",
    "c": r"lib(?!rust-|ghc-).+-dev",
}
SUFFIXES = {"python": ".py", "node": ".js", "go": ".go", "rust": ".rs", "jvm": ".java", "c": ".c"}
MAX_BYTES = 300_000
TEST_PATH = re.compile(r"(^|/)(tests?|__tests__|specs?)[/._]|[._-](tests?|spec)\.\w+$")


def paragraphs(path):
    for text in lzma.decompress(from_debian(path).read_bytes()).decode().strip().split("\n\n"):
        yield dict(re.findall(r"^(\S+):(.*(?:\n .*)*)", text, re.MULTILINE))


def names(field):
    return set(re.findall(r"(?:^|[,|])\s*([a-z0-9][\w.+-]+)", field))


def ranked_sources():
    sources = list(paragraphs("dists/bookworm/main/source/Sources.xz"))
    binaries = list(paragraphs("dists/bookworm/main/binary-amd64/Packages.xz"))
    source_of = {name: source["Package"] for source in sources for name in names(source["Binary"])}
    for binary in binaries:  # Rust's packages are depended on by the names that they provide.
        if owner := source_of.get(binary["Package"].strip()):
            for name in names(binary.get("Provides", "")):
                source_of.setdefault(name, owner)
    users = Counter()
    for package in [*sources, *binaries]:
        needed = names(",".join(package.get(key, "") for key in ("Build-Depends", "Build-Depends-Indep", "Depends")))
        own = source_of.get(package["Package"].strip(), package["Package"])
        users.update({source_of[name] for name in needed if name in source_of} - {own})
    return sorted(sources, key=lambda source: (-users[source["Package"]], source["Package"]))


def is_self_contained(ecosystem, source, files):
    """Whether it has the ecosystem's manifest, and needs nothing that cannot be installed."""

    def text(name):
        return files.get(name, b"").decode(errors="replace")

    match ecosystem:
        case "python":
            return bool({"pyproject.toml", "setup.py"} & files.keys())
        case "node":
            return "package.json" in files
        case "go":
            return "go.mod" in files and "require" not in text("go.mod")
        case "rust":
            manifest = tomllib.loads(text("Cargo.toml"))
            return bool(manifest) and not any(
                "dependencies" in key or key == "target" for key in manifest if manifest[key]
            )
        case "jvm":
            needs = set(re.findall(r"<dependency>.*?<artifactId>(.*?)<", text("pom.xml"), re.DOTALL))
            plugins = set(re.findall(r"<plugin>(?:(?!</plugin>).)*?<groupId>(.*?)<", text("pom.xml"), re.DOTALL))
            is_plain = needs <= {"junit"} and plugins <= {"org.apache.maven.plugins"}
            return "pom.xml" in files and is_plain and not re.search("<(parent|module)>", text("pom.xml"))
    libraries = [
        name for name in names(source.get("Build-Depends", "")) if name.endswith("-dev") and name != "dpkg-dev"
    ]
    return not libraries and bool({"CMakeLists.txt", "Makefile", "configure.ac"} & files.keys())


def has_code_and_tests(ecosystem, files):
    code = {path: content for path, content in files.items() if path.endswith(SUFFIXES[ecosystem])}
    tests = [path for path, content in code.items() if TEST_PATH.search(path) or b"#[test]" in content]
    return bool(tests) and sum(len(code[path]) for path in code if not TEST_PATH.search(path)) >= 1000


def candidates(ecosystem, sources):
    for source in sources:
        binaries = sorted(name for name in names(source["Binary"]) if re.fullmatch(BINARY_NAMES[ecosystem], name))
        archives = re.findall(r"(\d+) (\S+\.orig\.tar\.\w+)$", source["Checksums-Sha256"], re.MULTILINE)
        if not binaries or not archives or int(archives[0][0]) > MAX_BYTES:
            continue
        if ecosystem != "python" and re.search(r"dfsg|[+~.]ds|[+~]~|[+~]cs|repack", archives[0][1]):
            continue
        name, origin = source["Package"].strip(), f"{source['Directory'].strip()}/{archives[0][1]}"
        if ecosystem == "python":
            name = binaries[0].removeprefix("python3-")
        try:
            archive = from_pypi(name) if ecosystem == "python" else from_debian(origin)
        except (subprocess.CalledProcessError, HTTPError):
            print(f"Left out, for it cannot be downloaded: {name}", file=sys.stderr)
            continue
        files = files_in(archive)
        fits = archive.stat().st_size <= MAX_BYTES and is_self_contained(ecosystem, source, files)
        if fits and has_code_and_tests(ecosystem, files):
            version = archive.name.removesuffix(".tar.gz").rpartition("-")[2]
            yield name, f"{name}=={version}" if ecosystem == "python" else origin, sha256(archive)


if __name__ == "__main__":
    ranked = ranked_sources()
    for ecosystem, quota in QUOTAS.items():
        for _, found in zip(range(quota), candidates(ecosystem, ranked), strict=False):
            print(ecosystem, *found, flush=True)
