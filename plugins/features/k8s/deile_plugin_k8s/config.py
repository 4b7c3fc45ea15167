"""The settings: those that shape the manifests, and those that the pods read."""

from deile.hookspecs import Setting

Strings = tuple[str, ...]

NAMESPACE = Setting("k8s.namespace", str, "deile", "The namespace of the `k8s` commands; `render` takes only `-n`")
CONTEXT = Setting("k8s.context", str, "", "The context of your kubeconfig, if not its current one")
IMAGE = Setting("k8s.image", str, "deile", "The repository of the images, such as `registry.example.org/deile`")
TAG = Setting("k8s.tag", str, "", "Their tag, if not DEILE's version. A worker's has its kind added")
PULL_SECRET = Setting("k8s.pull_secret", str, "", "A Secret of your making, for a private registry")
PROFILE = Setting(
    "k8s.deploy_profile",
    str,
    "full",
    "Which coding CLIs get a Deployment: all that are installed, Claude Code, or none",
    choices=("full", "claude-only", "pipeline-only"),
)
STORAGE_CLASS = Setting("k8s.storage_class", str, "", "Of the volumes, if not the cluster's default")
VOLUME_GB = Setting("k8s.volume_gb", int, 20, "The size of the pipeline's volume and of each worker's", minimum=1)
SHARED = Setting("k8s.shared_volumes", bool, False, "Make workers' volumes ReadWriteMany, so their pods can spread")
MEMORY_GB = Setting("k8s.worker_memory_gb", int, 4, "The memory limit of a worker's or a verifier's pod", minimum=1)
EGRESS = Setting[Strings]("k8s.egress", Strings, (), "More openings, as `PART=CIDR:PORT`: `pipeline=10.1.2.3/32:3000`")
INSTRUCTIONS = Setting(
    "k8s.instructions_dir", str, "", "Holds workers' DEILE.md, skills and personas, if not DEILE_HOME"
)
BOT_IMAGE = Setting("k8s.bot_image", str, "", "An image of deilebot, to run it too")

MOST = Setting("k8s.max_replicas", int, 3, "The most pods that the pipeline starts of one worker", minimum=1)
PER_POD = Setting("k8s.tasks_per_pod", int, 2, "How many tasks it gives to one pod", minimum=1)
IDLE = Setting("k8s.idle_s", float, 600.0, "How long a worker's pods stay after its last task", minimum=0)
START = Setting("k8s.start_s", float, 600.0, "How long a task waits for a pod to start", minimum=1)
LEASE = Setting("k8s.lease_s", int, 30, "How long a leader that is silent keeps its Lease", minimum=3)
SCALING = (MOST, PER_POD, IDLE, START, LEASE)

ROLE = Setting("k8s.role", str, "none", "Set by the manifests", choices=("none", "pipeline", "monitor"))
HOMES = Setting("k8s.homes", str, "", "Set by the manifests: the folder of a worker's homes", hides=True)

ALL: list[Setting[object]] = [value for value in list(globals().values()) if isinstance(value, Setting)]
