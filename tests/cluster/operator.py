"""A team on Gitea, and a namespace for it."""

import secrets
from contextlib import contextmanager
from types import SimpleNamespace

from team import Team, eventually

from cluster.node import Node
from deile.testing import Workspace


class Operator(Team):
    def __init__(self, workspace, server, site, control):
        super().__init__(workspace, server, site)
        self.control, self.namespace = control, f"team-{secrets.token_hex(4)}"
        self.node = Node(control, self.namespace, workspace.home.parent / "node")
        workspace.env |= {"KUBECONFIG": control.kubeconfig(), "DEILE_K8S_NAMESPACE": self.namespace}
        workspace.configure({"k8s.idle_s": 3, "k8s.lease_s": 15, "workers.heartbeat_s": 5})
        self.configure(max_follow_ups=0, poll_interval=1)

    def __call__(self, *words):
        """The result of a `deile k8s` command that must succeed."""
        ran = self.workspace.deile("--json", "--yes", "k8s", *words)
        assert ran.code == 0, ran.stdout[-3000:] + ran.stderr
        return ran.result

    @contextmanager
    def cluster(self):
        """The stack is up, and its pods run."""
        self("up")
        with self.node:
            try:
                self.until(lambda: all(self.ready(name) for name in ("deile-pipeline", "deile-monitor", "deile-shell")))
                yield self.node
            finally:
                print(self.node.log())
        assert "Traceback" not in self.node.log()

    def until(self, look):
        return eventually(look, 180)

    def find(self, plural):
        return self.control.find(plural, self.namespace)

    def replicas(self, name):
        return self.find("deployments")[name]["spec"]["replicas"]

    def ready(self, name):
        return self.find("deployments")[name]["status"].get("readyReplicas", 0)

    @property
    def leader(self):
        return self.find("leases")["deile-pipeline"]["spec"].get("holderIdentity")

    def ledger(self, kind):
        """The one on the pipeline's volume."""
        return Workspace.ledger(SimpleNamespace(deile_home=self.node.volume("deile-pipeline") / "deile"), kind)
