"""Tells whether a requirement provides a module, although the two often have different names."""

import re
import shlex
from collections.abc import Iterable

from deile_plugin_python.requirements import parse_requirement

# The modules of distributions and extras that may not be installed for the tests. Installed ones list their files.
_MODULES = {
    "attrs": "attr",
    "beautifulsoup4": "bs4",
    "biopython": "bio",
    "boto3": "botocore",
    "dnspython": "dns",
    "djangorestframework": "rest_framework",
    "gitpython": "git",
    "grpcio": "grpc",
    "http2": "h2",
    "matplotlib": "mpl_toolkits pylab",
    "mysqlclient": "mysqldb",
    "opencv": "cv2",
    "pillow": "pil",
    "protobuf": "google",
    "pycryptodome": "crypto",
    "pycryptodomex": "cryptodome",
    "pydispatcher": "pydispatch",
    "pygobject": "gi",
    "pymongo": "bson gridfs",
    "pymupdf": "fitz",
    "pywin32": "win32api win32com win32con win32file win32gui win32process pythoncom pywintypes",
    "scikit-image": "skimage",
    "scikit-learn": "sklearn",
    "setuptools": "pkg_resources",
    "wxpython": "wx",
}
_SECOND_LOOK = """
import importlib.metadata as metadata, re, sys
module, if_missing, *declared = sys.argv[1:]
simple = lambda name: re.sub(r"[-_.]", "", str(name)).lower()
has_module = lambda item: any(file.parts[0].split(".")[0] == module for file in item.files or ())
providers = {simple(item.metadata["Name"]) for item in metadata.distributions() if has_module(item)}
sys.exit(providers.isdisjoint(map(simple, declared)) if providers else int(if_missing))
"""


def simplified(name: str) -> str:
    """The same for `PyYAML` and `yaml`, and for `python-dateutil` and `dateutil`."""
    letters = re.sub(r"[^a-z0-9]", "", name.lower())
    return re.sub(r"^(python|py)(?=..)|(?<=..)(python|py|\d+)$", "", letters)


def likely_modules(requirements: Iterable[str]) -> set[str]:
    """The modules that these requirements probably provide, as `simplified` names.

    The guess errs towards too many: each word of a name counts, and so does each extra.
    """
    modules: set[str] = set()
    for requirement in filter(None, map(parse_requirement, requirements)):
        words = re.split(r"[-_.]+", requirement.name.lower())
        if words[0] == "types" or words[-1] == "stubs":
            continue
        prefixes = ["-".join(words[:count]) for count in range(1, len(words) + 1)]
        modules.update(words, prefixes, ["-".join(words[1:])], requirement.extras)
        for name in (*prefixes, *requirement.extras):
            modules.update(_MODULES.get(name, "").split())
    return set(map(simplified, modules))


def second_look(module: str, requirements: Iterable[str], directories: Iterable[str], *, is_shipped: bool) -> str:
    """A command that exits 0 if one of the requirements is installed and has the module.

    For a test it also does so if nothing installed has the module: the test then makes it, or fails by itself.
    """
    names = sorted({requirement.name for requirement in filter(None, map(parse_requirement, requirements))})
    if is_shipped and not names:
        return ""
    path = "".join(f'"$PWD"/{shlex.quote(directory or ".")}/.venv/bin:' for directory in directories)
    command = ["python3", "-I", "-c", _SECOND_LOOK, module, "1" if is_shipped else "0", *names]
    return f'PATH={path}"$PATH" {shlex.join(command)}'
