"""Source archives from this machine's Debian mirror and Python index, kept in .cache."""

import hashlib
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from functools import cache
from pathlib import Path

CACHE = (Path(__file__).parents[2] / ".cache" / "corpus").resolve()


@cache
def _debian_mirror():
    fields = "$(ORIGIN) $(CODENAME) $(REPO_URI)"
    targets = subprocess.run(["apt-get", "indextargets", "--format", fields], capture_output=True, text=True).stdout
    for origin, release, address in (line.split() for line in targets.splitlines() if len(line.split()) == 3):
        if origin == "Debian" and "-" not in release:
            return address
    raise RuntimeError("The corpus needs a Debian mirror. Run `apt-get update` on a Debian machine.")


def from_debian(path):
    """`path` is relative to the mirror, as in `pool/main/z/zlib/zlib_1.2.orig.tar.gz`."""
    file = CACHE / path.rpartition("/")[2]
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            urllib.request.urlretrieve(_debian_mirror() + path, Path(scratch) / "download")
            (Path(scratch) / "download").replace(file)
    return file


def from_pypi(requirement):
    """The source distribution for `name` or `name==version`."""
    directory, name = CACHE / "pypi" / requirement, requirement.partition("==")[0]
    if not any(directory.glob("*.tar.gz")):
        options = ["--quiet", "--no-deps", "--no-binary", name, "--dest", directory]
        subprocess.run(
            [sys.executable, "-m", "pip", "download", *options, requirement], check=True, capture_output=True
        )
    return next(directory.glob("*.tar.gz"))


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def files_in(archive):
    """Each regular file's content, by its path below the archive's top directory."""
    with tarfile.open(archive) as opened:
        members = [member for member in opened if member.isfile()]
        return {
            member.name.removeprefix("./").partition("/")[2]: opened.extractfile(member).read() for member in members
        }
