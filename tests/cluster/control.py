"""etcd, kube-apiserver and kube-controller-manager on loopback ports."""

import json
import secrets
import ssl
import subprocess
from contextlib import ExitStack, suppress

import conda
import httpx
from office import free_port
from team import eventually

PACKAGES = ("kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16", "tini", "openssl")
GROUPS = dict.fromkeys(("deployments", "replicasets"), "apis/apps/v1") | {"leases": "apis/coordination.k8s.io/v1"}
GROUPS |= dict.fromkeys(("jobs", "cronjobs"), "apis/batch/v1") | {"networkpolicies": "apis/networking.k8s.io/v1"}


class ControlPlane:
    """`admin` may do anything, and `guest` only what a test grants."""

    def __init__(self, folder):
        self.folder, self.bin = folder, conda.programs("kubernetes", *PACKAGES)
        self.port, self.tokens = free_port(), {user: secrets.token_hex() for user in ("admin", "guest")}
        self.url, self.certificate = f"https://127.0.0.1:{self.port}", folder / "certs" / "apiserver.crt"

    def __enter__(self):
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        users = f"{self.tokens['admin']},admin,1,system:masters\n{self.tokens['guest']},guest,2\n"
        (self.folder / "tokens.csv").write_text(users)
        subprocess.run([self.bin / "openssl", "genrsa", "-out", "sa.key", "2048"], cwd=self.folder, check=True)
        with ExitStack() as self._exits:
            self._start(
                f"etcd --data-dir etcd --listen-client-urls {store} --advertise-client-urls {store}",
                f"--listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}",
            )
            self._start(
                f"kube-apiserver --etcd-servers {store} --bind-address 127.0.0.1 --advertise-address 127.0.0.1",
                f"--secure-port {self.port} --endpoint-reconciler-type none --cert-dir certs",
                "--token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/16",
                "--service-account-key-file sa.key --service-account-signing-key-file sa.key",
                f"--service-account-issuer {self.url} --kubelet-preferred-address-types InternalIP",
            )
            eventually(self._connect)
            self._start(
                f"kube-controller-manager --kubeconfig {self.kubeconfig()} --secure-port 0 --leader-elect=false",
                f"--service-account-private-key-file sa.key --root-ca-file {self.certificate} --kube-api-qps 200",
                "--controllers=*,-nodelifecycle,-endpoint,-endpointslice",  # Neither takes a loopback address.
            )
            eventually(lambda: self.find("serviceaccounts", "default"))
            self._exits = self._exits.pop_all()
        return self

    def __exit__(self, *error):
        self._exits.close()

    def kubeconfig(self, user="admin"):
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
        config["clusters"] = [{"name": "test", "cluster": cluster}]
        config["users"] = [{"name": user, "user": {"token": self.tokens[user]}}]
        config["contexts"] = [{"name": "test", "context": {"cluster": "test", "user": user}}]
        (path := self.folder / f"{user}.kubeconfig").write_text(json.dumps(config))
        return str(path)

    def kubectl(self, *words, stdin=""):
        command = [self.bin / "kubectl", "--kubeconfig", self.kubeconfig(), "--cache-dir", self.folder, *words]
        return subprocess.run(command, input=stdin, capture_output=True, text=True)

    def call(self, method, plural, namespace="", name="", body=None, **query):
        path = [GROUPS.get(plural, "api/v1"), namespace and f"namespaces/{namespace}", plural, name]
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        reply = self._http.request(method, "/".join(filter(None, path)), json=body, params=query, headers=headers)
        return reply.raise_for_status().json()

    def find(self, plural, namespace=""):
        """By name."""
        return {one["metadata"]["name"]: one for one in self.call("GET", plural, namespace)["items"]}

    def _start(self, *parts):
        name, *words = " ".join(parts).split()
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen([self.bin / name, *words], cwd=self.folder, stdout=log, stderr=log)
        self._exits.callback(process.wait)
        self._exits.callback(process.kill)

    def _connect(self):
        with suppress(OSError, httpx.TransportError):
            self._http = self._exits.enter_context(
                httpx.Client(
                    base_url=self.url,
                    verify=ssl.create_default_context(cafile=self.certificate),
                    headers={"Authorization": f"Bearer {self.tokens['admin']}"},
                    timeout=60,
                    trust_env=False,
                )
            )
            return self._http.get("readyz").is_success
