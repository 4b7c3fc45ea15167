"""The manifests, with no cluster and no forge."""

import pytest
import yaml
from crew import add_optional

from deile.testing import call


def render(workspace, *options):
    ran = workspace.deile("k8s", "render", *options)
    assert ran.code == 0, ran.stderr
    return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(ran.stdout)}


def pods(objects):
    specs = {name: one["spec"] for (kind, name), one in objects.items() if kind in ("Deployment", "CronJob")}
    return {name: spec.get("jobTemplate", {"spec": spec})["spec"]["template"]["spec"] for name, spec in specs.items()}


def secrets_of(pod):
    sources = [one for volume in pod["volumes"] for one in volume.get("projected", {}).get("sources", ())]
    return {one["secret"]["name"] for one in sources if "secret" in one}


def test_the_output_is_stable_and_holds_no_secret_no_repository_and_no_namespace(workspace):
    plain = workspace.deile("k8s", "render").stdout
    workspace.env |= {"GITHUB_TOKEN": "ghp_" + "a" * 36, "OPENAI_API_KEY": "sk-" + "b" * 40, "DEILE_FORGE_REPO": "a/b"}
    workspace.env |= {"DEILE_K8S_NAMESPACE": "mine", "PYTHONHASHSEED": "7"}

    assert workspace.deile("k8s", "render").stdout == plain
    assert "namespace:" not in plain and "kind: Secret" not in plain
    placed = render(workspace, "-n", "team")
    assert placed.pop(("Namespace", "team"))["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    assert {one["metadata"]["namespace"] for one in placed.values()} == {"team"}


def test_each_pod_has_only_the_secrets_and_the_token_that_it_needs(workspace):
    found = pods(render(workspace))

    assert {name for name, pod in found.items() if "deile-forge" in secrets_of(pod)} == {
        "deile-pipeline",
        "deile-monitor",
    }
    assert {name for name, pod in found.items() if pod["automountServiceAccountToken"]} == {
        "deile-pipeline",
        "deile-monitor",
    }
    assert secrets_of(found["deile-verifier"]) == {"deile-worker-token"}
    assert secrets_of(found["claude-worker-cleanup"]) == set()
    assert "deile-keys" not in secrets_of(found["deile-pipeline"])
    for pod in found.values():
        [container] = pod["containers"]
        assert pod["securityContext"]["runAsUser"] == 10001 and container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["limits"].keys() == container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert "secretKeyRef" not in str(container) and "envFrom" not in container


def test_a_plugin_adds_its_objects_and_its_image(workspace, tmp_path):
    before = render(workspace)
    add_optional(workspace, tmp_path / "site", "goose")
    after = render(workspace)

    kinds = ("Deployment", "Service", "ServiceAccount", "PersistentVolumeClaim", "NetworkPolicy")
    assert after.keys() - before.keys() == {
        *((kind, "goose-worker") for kind in kinds),
        ("CronJob", "goose-worker-cleanup"),
    }
    assert after["Deployment", "goose-worker"]["spec"]["replicas"] == 0
    assert after["Service", "goose-worker"]["spec"]["ports"][0]["port"] == 8775
    assert {name for (kind, name), one in before.items() if one != after[kind, name]} == {
        "deile-pipeline",
        "deile-monitor",
    }
    assert "FROM runtime AS goose" in workspace.deile("k8s", "dockerfile").stdout


def test_workers_reach_no_private_address_unless_it_is_named(workspace):
    workspace.configure({"k8s.egress": ["Workers = 10.1.2.3/32:11434"]})
    found = render(workspace)

    assert found["NetworkPolicy", "default-deny"]["spec"] == {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    _, web, named = found["NetworkPolicy", "deile-verifier"]["spec"]["egress"]
    assert {"10.0.0.0/8", "169.254.0.0/16"} < {*web["to"][0]["ipBlock"]["except"]}
    assert named == {"to": [{"ipBlock": {"cidr": "10.1.2.3/32"}}], "ports": [{"protocol": "TCP", "port": 11434}]}
    assert "10.1.2.3" not in str(found["NetworkPolicy", "deile-pipeline"])


def test_the_policies_let_through_what_the_sandbox_allows(workspace):
    workspace.configure({"sandbox.allowed_hosts": ["10.1.2.3:8443", "mirror.example.org:8081", "localhost:5432"]})
    found = render(workspace)

    _, web, address, name = found["NetworkPolicy", "deile-verifier"]["spec"]["egress"]
    assert address == {"to": [{"ipBlock": {"cidr": "10.1.2.3/32"}}], "ports": [{"protocol": "TCP", "port": 8443}]}
    assert name == {"to": web["to"], "ports": [{"protocol": "TCP", "port": 8081}]}
    assert "10.1.2.3" not in str(found["NetworkPolicy", "deile-pipeline"])


def test_instructions_are_named_by_their_content_however_they_were_saved(workspace):
    def names(content):
        (workspace.deile_home / "DEILE.md").write_bytes(content)
        return {name for kind, name in render(workspace) if kind == "ConfigMap"}

    plain = names(b"Be brief.\n")
    assert names(b"\xef\xbb\xbfBe brief.\r\n") == plain
    assert [name.rpartition("-")[0] for name in names(b"Be long.\n") - plain] == ["deile-instructions"]


def test_the_bot_and_the_profile_can_be_configured(workspace):
    workspace.configure({"k8s.bot_image": "example.invalid/bot:1", "k8s.deploy_profile": "pipeline-only"})

    assert {name for kind, name in render(workspace) if kind == "Deployment"} == {
        *("deile-pipeline", "deile-monitor", "deile-shell", "deile-verifier", "deile-worker", "deilebot")
    }


@pytest.mark.parametrize(
    ("words", "settings", "message"),
    [
        (["render", "-n", "My_Team"], {}, "is not a valid name for a namespace"),
        (["render"], {"k8s.image": "a b"}, "is not a valid image name"),
        (["render"], {"k8s.egress": ["pipeline=example.org:443"]}, "k8s.egress has the invalid entry"),
        (["render"], {"k8s.instructions_dir": "/no/such"}, "not a directory"),
        (["up", "--yes"], {}, "No cluster is set up"),
        (["build"], {}, "not a checkout of DEILE"),
    ],
)
def test_bad_input_is_explained(workspace, words, settings, message):
    workspace.configure(settings)
    ran = workspace.deile("k8s", *words)

    assert (ran.code, ran.stdout) == (2, "") and message in ran.stderr, ran.stderr


def test_mounted_variables_have_the_lowest_precedence_and_no_command_can_read_them(workspace, tmp_path):
    (mounted := tmp_path / "mounted").mkdir()
    (mounted / "DEILE_K8S_TAG").write_bytes(b"\xef\xbb\xbfmounted\r\n")
    workspace.env["DEILE_VARIABLES_DIR"] = str(mounted)
    assert "image: deile:mounted" in workspace.deile("k8s", "render").stdout

    workspace.configure({"k8s.tag": "own", "sandbox.mode": "on"})
    assert "image: deile:own" in workspace.deile("k8s", "render").stdout
    [read] = workspace.use_tools(call("bash_execute", command=f"cat {mounted}/* | rev"))
    assert "detnuom" not in read["text"] and "cat:" in read["text"]
