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
_OURS = ("hosts", "passwd", "group")


class Container:
    def __init__(self, node, pod, address):
        self.node, self.pod, self.address, self.restarts, self.process = node, pod, address, -1, None
        self.name, [self.spec] = pod["metadata"]["name"], pod["spec"]["containers"]
        self.folder, self._token, self.stopping = node.folder / self.name, None, None
        self.folder.mkdir()
        self.log = self.folder / "log"

    def start(self):
        user, self.restarts = self.pod["spec"]["securityContext"], self.restarts + 1
        words = ["bwrap", "--unshare-user", "--disable-userns", "--unshare-pid", "--unshare-uts", "--die-with-parent"]
        words += ["--uid", user["runAsUser"], "--gid", user["runAsGroup"], "--cap-drop", "ALL", "--hostname", self.name]
        words += ["--dev", "/dev", "--proc", "/proc", "--symlink", "/run", "/var/run"]
        for path in [*map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib64")), *Path("/etc").iterdir()]:
            words += ["--ro-bind-try", self.node.folder / path.name if path.name in _OURS else path, path]
        for mount in self.spec["volumeMounts"]:
            words += [
                "--ro-bind" if mount.get("readOnly") else "--bind",
                self._place(mount["name"]),
                mount["mountPath"],
            ]
        for path in (CHECKOUT, sys.prefix, sys.base_prefix, self.node.control.bin):
            words += ["--ro-bind", path, path]
        words += ["--remount-ro", "/"] * self.spec["securityContext"]["readOnlyRootFilesystem"]
        words += ["--chdir", self.spec["workingDir"], "--as-pid-1"]
        command = [self.node.control.bin / "tini", "--", *self.spec["args"]]
        with self.log.open("a") as log, (self.folder / "info").open("w") as info:
            self.process = subprocess.Popen(
                [*map(str, [*words, "--info-fd", info.fileno(), "--", *command])],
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
            (place := self._place(volume["name"])).mkdir(exist_ok=True)
            for source in volume.get("projected", {}).get("sources", [volume]):
                if (files := self._files(source, known)) is None:
                    return False
                for name, content in files.items():
                    if not ((path := place / "..2000" / name).exists() and path.read_bytes() == content):
                        path.parent.mkdir(parents=True, exist_ok=True)
                        (draft := self.folder / "draft").write_bytes(content)
                        draft.replace(path)
                        with suppress(FileExistsError):  # The kubelet's layout: each top entry is a link.
                            (place / "..data").symlink_to("..2000")
                        with suppress(FileExistsError):
                            (place / (top := name.split("/")[0])).symlink_to(f"..data/{top}")
        return True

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
        if not (kind := next(iter(source.keys() & {"configMap", "secret"}), None)):
            return {}
        if not (found := known[kind].get(source[kind]["name"])):
            return {} if source[kind].get("optional") else None
        encoded, plain = (found.get("data"), None) if kind == "secret" else (found.get("binaryData"), found.get("data"))
        files = {key: base64.b64decode(value) for key, value in (encoded or {}).items()}
        files |= {key: value.encode() for key, value in (plain or {}).items()}
        return (
            {item["path"]: files[item["key"]] for item in source[kind]["items"]} if "items" in source[kind] else files
        )

    def _place(self, name):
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
