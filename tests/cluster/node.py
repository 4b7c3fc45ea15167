"""Scheduler and kubelet for one namespace: it starts Pods, probes them, reports them, and serves their logs."""

import itertools
import random
import ssl
import threading
import time
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import httpx

from cluster.container import Container

_ROUND_S = 0.4
_BACK_OFF_S = 2


class Node:
    def __init__(self, control, namespace, folder):
        self.control = control
        self.namespace = namespace
        self.folder = folder
        self.containers = {}
        self.unpullable = set()
        """The Deployments whose images cannot be pulled."""
        self._subnet = f"127.{random.randint(1, 250)}.{random.randint(1, 250)}"
        self._count = itertools.count(1)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._failure = None
        self._http = httpx.Client(trust_env=False, timeout=5)
        self._restart_at = {}
        folder.mkdir()
        (folder / "passwd").write_text("deile:x:10001:10001::/home/deile:/bin/sh\n")
        (folder / "group").write_text("deile:x:10001:\n")
        (folder / "hosts").touch()

    def __enter__(self):
        self._logs, tls = ThreadingHTTPServer(("127.0.0.1", 0), _Logs), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.control.certificate, self.control.certificate.with_suffix(".key"))
        self._logs.socket, self._logs.node = tls.wrap_socket(self._logs.socket, server_side=True), self
        status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
        status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": self._logs.server_port}}
        self.control.call("POST", "nodes", body={"metadata": {"name": self.namespace}, "status": status})
        threading.Thread(target=self._logs.serve_forever, daemon=True).start()
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._ended.set()
        self._thread.join()
        self._logs.shutdown()
        self._logs.server_close()
        self._http.close()
        assert not self._failure, self._failure

    def volume(self, claim):
        return self.folder / f"claim-{claim}"

    def running(self, app):
        found = [one for one in [*self.containers.values()] if one.pod["metadata"]["labels"]["app"] == app]
        return [one for one in found if one.process and one.process.poll() is None]

    def lose(self, container):
        """Simulate the loss of its machine: the process gets no SIGTERM, and its Pod is removed."""
        container.stopping = 0
        container.kill()
        self._call("DELETE", container.name, gracePeriodSeconds=0)

    def log(self, app=""):
        return "\n".join(f"== {log.parent.name}\n{log.read_text()}" for log in sorted(self.folder.glob(f"{app}*/log")))

    def _run(self):
        """One thread starts every process, for each dies with the thread that started it."""
        try:
            while not self._ended.wait(_ROUND_S):
                self._round()
        except Exception:  # noqa: BLE001  It is raised in the test's own thread.
            self._failure = traceback.format_exc()
        finally:
            for container in self.containers.values():
                container.kill()

    def _round(self):
        pods = self.control.find("pods", self.namespace)
        known = {kind: self.control.find(f"{kind.lower()}s", self.namespace) for kind in ("configMap", "secret")}
        for name in self.containers.keys() - pods.keys():
            self.containers.pop(name).kill()
        for name, pod in pods.items():
            with suppress(httpx.HTTPStatusError):  # It has gone meanwhile.
                if name not in self.containers:
                    self._call(
                        "POST", f"{name}/binding", {"metadata": {"name": name}, "target": {"name": self.namespace}}
                    )
                    self.containers[name] = Container(self, pod, f"{self._subnet}.{next(self._count)}")
                self._reconcile(self.containers[name], pod, known)
        # A Service has its Deployment's name.
        services = [f"{one.address} {one.pod['metadata']['labels']['app']}\n" for one in self.containers.values()]
        hosts = "".join(["127.0.0.1 localhost\n", *services])
        if hosts != (self.folder / "hosts").read_text():
            (self.folder / "hosts").write_text(hosts)

    def _reconcile(self, container, pod, known):
        code = container.process.poll() if container.process else None
        if "deletionTimestamp" in pod["metadata"] or container.stopping is not None:
            if container.stopping is None and container.process and code is None:
                container.stopping = time.monotonic() + pod["spec"]["terminationGracePeriodSeconds"]
                container.terminate()
            if code is not None or time.monotonic() > (container.stopping or 0):
                self.lose(container)
        elif pod["metadata"]["labels"]["app"] in self.unpullable:
            self._report(container, pod, "Pending", {"waiting": {"reason": "ImagePullBackOff"}})
        elif not container.mount(known):
            self._report(container, pod, "Pending", {"waiting": {"reason": "ContainerCreating"}})
        elif code is not None and pod["spec"]["restartPolicy"] == "Never":
            self._report(container, pod, "Failed" if code else "Succeeded", {"terminated": {"exitCode": code}})
        elif code is not None and time.monotonic() < self._restart_at.setdefault(
            container.process, time.monotonic() + _BACK_OFF_S
        ):
            self._report(container, pod, "Running", {"waiting": {"reason": "CrashLoopBackOff"}})
        elif code is not None or not container.process:
            container.start()
        else:
            was_ready = any(one["ready"] for one in pod["status"].get("containerStatuses", ()))
            self._report(container, pod, "Running", {"running": {}}, ready=was_ready or self._probe(container))

    def _probe(self, container):
        probe = container.spec.get("readinessProbe")
        if not probe:
            return True
        [port] = [one["containerPort"] for one in container.spec["ports"] if one["name"] == probe["httpGet"]["port"]]
        with suppress(httpx.TransportError):
            return self._http.get(f"http://{container.address}:{port}{probe['httpGet']['path']}").is_success
        return False

    def _report(self, container, pod, phase, state, ready=False):
        container_status = {"name": "main", "ready": ready, "restartCount": max(0, container.restarts), "state": state}
        status = {"phase": phase, "podIP": container.address, "podIPs": [{"ip": container.address}]}
        status["containerStatuses"] = [container_status | {"image": container.spec["image"], "imageID": ""}]
        if any(pod["status"].get(key) != status[key] for key in ("phase", "podIP")) or any(
            (old[key].keys() != state.keys()) if key == "state" else old[key] != container_status[key]
            for old in pod["status"]["containerStatuses"]
            for key in container_status
        ):
            conditions = [{"type": "Ready", "status": str(ready)}]
            self._call("PATCH", f"{container.name}/status", {"status": status | {"conditions": conditions}})

    def _call(self, method, name, body=None, **query):
        try:
            self.control.call(method, "pods", self.namespace, name, body, **query)
        except httpx.HTTPStatusError:
            if method != "DELETE":  # The pod may be gone already.
                raise


class _Logs(BaseHTTPRequestHandler):
    def do_GET(self):
        asked = urlsplit(self.path)
        lines = self.server.node.containers[asked.path.split("/")[3]].log.read_bytes().splitlines(keepends=True)
        self.send_response(200)
        self.end_headers()
        self.wfile.writelines(lines[-int(parse_qs(asked.query)["tailLines"][0]) :])

    def log_message(self, *words):
        pass
