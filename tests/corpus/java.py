"""What a user of the corpus's Maven projects would have: Java 8, and a mirror in settings.xml.

The mirror serves Debian's Maven repository, which has one version of each artifact. It gives that for any version.
"""

import io
import os
import re
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from zipfile import ZipFile

from conda import programs

REPOSITORY = Path("/usr/share/maven-repo")
SETTINGS = "<settings><mirrors><mirror><id>ours</id><mirrorOf>*</mirrorOf><url>{}</url></mirror></mirrors></settings>"


def _content(path):
    wanted = REPOSITORY / path.lstrip("/")
    if wanted.is_file():
        return wanted.read_bytes()
    if wanted.name == "maven-metadata.xml" and (newest := sorted(wanted.parent.glob("[0-9]*/*.jar"))):
        version = newest[-1].parent.name
        listed = f"<release>{version}</release><versions><version>{version}</version></versions>"
        return f"<metadata><versioning>{listed}</versioning></metadata>".encode()
    others = sorted(wanted.parent.parent.glob(f"[0-9]*/*{wanted.suffix}"))
    if not others:
        return None
    return _with_version(others[0], wanted.parent.name) if wanted.suffix == ".jar" else others[0].read_bytes()


def _with_version(jar, version):
    """Maven refuses a plugin that names another version than the one that was asked for."""
    copy = io.BytesIO()
    with ZipFile(jar) as source, ZipFile(copy, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name == "META-INF/maven/plugin.xml":
                content = re.sub(rb"<version>[^<]*", f"<version>{version}".encode(), content, count=1)
            target.writestr(name, content)
    return copy.getvalue()


class _Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        content = _content(self.path)
        self.send_response(404 if content is None else 200)
        self.end_headers()
        self.wfile.write(content or b"")

    def log_message(self, *arguments):
        """Hundreds of downloads would bury a test's failure."""


@cache
def _mirror_url():
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Mirror)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def set_up_maven(workspace):
    java = programs("java8", "openjdk=8")
    workspace.env |= {"JAVA_HOME": str(java.parent), "PATH": f"{java}{os.pathsep}{workspace.env['PATH']}"}
    (workspace.home / ".m2").mkdir()
    (workspace.home / ".m2" / "settings.xml").write_text(SETTINGS.format(_mirror_url()))
