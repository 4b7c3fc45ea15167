"""A Pod's container as a local process, with the Pod's command, user, environment and mounts.

This checkout stands for the image. As under `restricted`, the root is read-only and no user namespace can be made, so
DEILE confines commands with Landlock. The network is this machine's: each pod has a loopback address of its own.
"""

import base64
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
_NODE_ETC_FILES = ("hosts", "passwd", "group")


class Container:
    def __init__(self, node, pod, address):
        self.node = node
        self.pod = pod
        self.address = address
        self.name = pod["metadata"]["name"]
        [self.spec] = pod["spec"]["containers"]
        self.restarts = -1  # The first start makes it 0.
        self.process = None
        self.stopping = None
        """Once it has been told to stop, the time at which it is killed."""
        self._token = None
        self.folder = node.folder / self.name
        self.folder.mkdir()
        self.log = self.folder / "log"

    def start(self):
        self.restarts += 1
        user = self.pod["spec"]["securityContext"]
        argv = ["bwrap", "--unshare-user", "--disable-userns", "--unshare-pid", "--unshare-uts", "--die-with-parent"]
        argv += ["--uid", user["runAsUser"], "--gid", user["runAsGroup"], "--cap-drop", "ALL", "--hostname", self.name]
        argv += ["--dev", "/dev", "--proc", "/proc", "--symlink", "/run", "/var/run"]
        for path in [*map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib64")), *Path("/etc").iterdir()]:
            argv += ["--ro-bind-try", self.node.folder / path.name if path.name in _NODE_ETC_FILES else path, path]
        for mount in self.spec["volumeMounts"]:
            argv += [
                "--ro-bind" if mount.get("readOnly") else "--bind",
                self._volume_path(mount["name"]),
                mount["mountPath"],
            ]
        for path in (CHECKOUT, sys.prefix, sys.base_prefix, self.node.control.bin):
            argv += ["--ro-bind", path, path]
        if self.spec["securityContext"]["readOnlyRootFilesystem"]:
            argv += ["--remount-ro", "/"]
        argv += ["--chdir", self.spec["workingDir"], "--as-pid-1"]
        command = [self.node.control.bin / "tini", "--", *self.spec["args"]]
        with self.log.open("a") as log, (self.folder / "info").open("w") as info:
            self.process = subprocess.Popen(
                [*map(str, [*argv, "--info-fd", info.fileno(), "--", *command])],
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[info.fileno()],
                start_new_session=True,
            )

    def terminate(self):
        with suppress(ProcessLookupError, ValueError):
            os.kill(json.loads((self.folder / "info").read_text())["child-pid"], signal.SIGTERM)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def mount(self, known):
        """Write or refresh its volumes, from the ConfigMaps and Secrets `known`. False if one is missing."""
        for volume in self.pod["spec"]["volumes"]:
            directory = self._volume_path(volume["name"])
            directory.mkdir(exist_ok=True)
            for source in volume.get("projected", {}).get("sources", [volume]):
                files = self._files(source, known)
                if files is None:
                    return False
                for name, content in files.items():
                    self._project_file(directory, name, content)
        return True

    def _project_file(self, directory, name, content):
        """Write a file in the kubelet's layout, where each top-level entry is a link into `..data`."""
        path = directory / "..2000" / name
        if path.exists() and path.read_bytes() == content:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = self.folder / "draft"
        temporary.write_bytes(content)
        temporary.replace(path)
        top_entry = name.split("/")[0]
        with suppress(FileExistsError):
            (directory / "..data").symlink_to("..2000")
        with suppress(FileExistsError):
            (directory / top_entry).symlink_to(f"..data/{top_entry}")

    def _files(self, source, known):
        if "serviceAccountToken" in source:
            account, where = self.pod["spec"]["serviceAccountName"], self.node.namespace
            bound = {"kind": "Pod", "apiVersion": "v1", "name": self.name, "uid": self.pod["metadata"]["uid"]}
            asked = {"spec": {"boundObjectRef": bound}}
            self._token = self._token or self.node.control.call(
                "POST", "serviceaccounts", where, f"{account}/token", asked
            )
            return {"token": self._token["status"]["token"].encode()}
        if "downwardAPI" in source:
            return {"namespace": self.node.namespace.encode()}
        if "configMap" not in source and "secret" not in source:
            return {}
        kind = "secret" if "secret" in source else "configMap"
        found = known[kind].get(source[kind]["name"])
        if not found:
            return {} if source[kind].get("optional") else None
        encoded, plain = (found.get("data"), None) if kind == "secret" else (found.get("binaryData"), found.get("data"))
        files = {key: base64.b64decode(value) for key, value in (encoded or {}).items()}
        files |= {key: value.encode() for key, value in (plain or {}).items()}
        return (
            {item["path"]: files[item["key"]] for item in source[kind]["items"]} if "items" in source[kind] else files
        )

    def _volume_path(self, name):
        [volume] = [volume for volume in self.pod["spec"]["volumes"] if volume["name"] == name]
        claim = volume.get("persistentVolumeClaim")
        return self.node.volume(claim["claimName"]) if claim else self.folder / name

    def _environment(self):
        env = {"PATH": f"/usr/local/bin:/usr/bin:/bin:{Path(sys.executable).parent}", "LANG": "C.UTF-8"}
        env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(self.node.control.port)}
        fields = {"status.podIP": self.address}
        for one in self.spec["env"]:
            env[one["name"]] = fields[one["valueFrom"]["fieldRef"]["fieldPath"]] if "valueFrom" in one else one["value"]
        return env
