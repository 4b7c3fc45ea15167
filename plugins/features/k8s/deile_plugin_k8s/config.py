"""The settings: those that shape the manifests, and those that the pods read."""

from deile.hookspecs import Setting

Strings = tuple[str, ...]

NAMESPACE = Setting(
    "k8s.namespace", str, "deile", "The namespace that `deile k8s` works in. `render` ignores it, and uses only `-n`"
)
CONTEXT = Setting("k8s.context", str, "", "The kubeconfig context to use. By default, the current one")
IMAGE = Setting("k8s.image", str, "deile", "The repository of the images, such as `registry.example.org/deile`")
TAG = Setting("k8s.tag", str, "", "The image tag. By default, DEILE's version. A coding CLI's image adds `-KIND`")
PULL_SECRET = Setting("k8s.pull_secret", str, "", "The name of your image pull Secret, for a private registry")
PROFILE = Setting(
    "k8s.deploy_profile",
    str,
    "full",
    "Which coding CLIs get a Deployment: all that are installed, only Claude Code, or none",
    choices=("full", "claude-only", "pipeline-only"),
)
STORAGE_CLASS = Setting("k8s.storage_class", str, "", "The StorageClass of the volumes. By default, the cluster's")
VOLUME_GB = Setting("k8s.volume_gb", int, 20, "The size of the pipeline's and each worker's volume, in GiB", minimum=1)
SHARED_VOLUMES = Setting(
    "k8s.shared_volumes", bool, False, "Make workers' volumes ReadWriteMany, so their pods can run on several nodes"
)
MEMORY_GB = Setting("k8s.worker_memory_gb", int, 4, "The memory limit of a worker or verifier pod, in GiB", minimum=1)
EGRESS = Setting[Strings](
    "k8s.egress", Strings, (), "Extra allowed destinations, as `PART=CIDR:PORT`: `pipeline=10.1.2.3/32:3000`"
)
INSTRUCTIONS_DIR = Setting(
    "k8s.instructions_dir",
    str,
    "",
    "The directory with the cluster's DEILE.md, skills and personas. By default, DEILE_HOME",
)
BOT_IMAGE = Setting("k8s.bot_image", str, "", "The image of deilebot. If set, the stack also runs the bot")

MAX_REPLICAS = Setting("k8s.max_replicas", int, 3, "The most pods that the pipeline starts for one worker", minimum=1)
TASKS_PER_POD = Setting(
    "k8s.tasks_per_pod", int, 2, "How many tasks a pod gets before the pipeline starts another", minimum=1
)
IDLE_S = Setting("k8s.idle_s", float, 600.0, "How many seconds a worker's pods stay after its last task", minimum=0)
START_TIMEOUT_S = Setting("k8s.start_s", float, 600.0, "How many seconds a task waits for a pod to start", minimum=1)
LEASE_S = Setting("k8s.lease_s", int, 30, "How many seconds a leader keeps the Lease without renewing it", minimum=3)
SCALING = (MAX_REPLICAS, TASKS_PER_POD, IDLE_S, START_TIMEOUT_S, LEASE_S)

ROLE = Setting(
    "k8s.role", str, "none", "Set by the manifests: which pod this is", choices=("none", "pipeline", "monitor")
)
HOMES = Setting("k8s.homes", str, "", "Set by the manifests: the directory with a worker's DEILE homes", hides=True)

ALL: list[Setting[object]] = [value for value in list(globals().values()) if isinstance(value, Setting)]
