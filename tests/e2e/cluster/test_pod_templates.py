"""What Kubernetes makes of the Pods that come from `runs_on` and a template."""

import contextlib
import json
import os
import signal

import pytest

from harness.caching import register
from harness.controller import IMAGE, Controller, grant_least_role
from harness.waiting import wait_until

LONG = pytest.mark.skipif(
    not os.environ.get("BUILDML_LONG_TESTS"), reason="in 'tests/run full cluster'"
)
A100 = {
    "nvidia.com/gpu.product": "A100-SXM4-40GB",
    "nvidia.com/gpu.memory": "40960",
    "nvidia.com/gpu.compute.major": "8",
    "nvidia.com/gpu.compute.minor": "0",
    "nvidia.com/cuda.driver-version.full": "550.107.02",
}
H100 = A100 | {
    "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3",
    "nvidia.com/gpu.memory": "81559",
    "nvidia.com/gpu.compute.major": "9",
}
TPU = {
    "cloud.google.com/gke-tpu-accelerator": "tpu7x",
    "cloud.google.com/gke-tpu-topology": "2x2x1",
}
# By name: a node's labels, its devices, and its taint's KEY or KEY=VALUE.
NODES = {
    "plain": ({}, {}, "builds"),
    "arm": ({"kubernetes.io/arch": "arm64"}, {}, None),
    "racked": ({"rack": "b4", "kubernetes.io/arch": "arm64"}, {}, "kubernetes.io/arch=arm64"),
    "theirs": ({}, {}, "theirs"),
    "whole": (H100, {"nvidia.com/gpu": "2"}, "nvidia.com/gpu"),
    "sliced": (H100 | {"nvidia.com/gpu.replicas": "8"}, {"nvidia.com/gpu": "8"}, "theirs"),
    "mig": (A100, {"nvidia.com/mig-1g.5gb": "4", "nvidia.com/mig-3g.20gb": "1"}, "nvidia.com/gpu"),
    "amd": ({"amd.com/gpu.device-id": "74a1"}, {"amd.com/gpu": "8"}, "amd.com/gpu"),
    "tpu": (TPU, {"google.com/tpu": "4"}, "google.com/tpu"),
}
# A job's runs_on and its Pod's devices, by the node that it must get. None: a new one.
JOBS = {
    "plain": ({"cpus": 0.01}, {}),
    "racked": ({"arch": "arm64", "labels": {"rack": "b4"}, "memory": "6G", "disk": "1G"}, {}),
    "whole": (
        {"accelerator": {"kind": "cuda", "count": 2, "arch": "sm_90", "min_memory": "80G"}},
        {"nvidia.com/gpu": "2"},
    ),
    "mig": (
        {"accelerator": {"kind": "cuda", "arch": "sm_80", "min_memory": "10G"}},
        {"nvidia.com/mig-3g.20gb": "1"},
    ),
    "amd": ({"accelerator": {"kind": "rocm", "arch": "gfx942"}}, {"amd.com/gpu": "1"}),
    "tpu": ({"accelerator": {"kind": "tpu", "arch": "7x", "count": 4}}, {"google.com/tpu": "4"}),
    None: ({"accelerator": {"kind": "cuda", "arch": "sm_89"}}, {"nvidia.com/gpu": "1"}),
}
FROM_ZERO = {
    "name": "l4",
    "selector": {"cloud.google.com/gke-accelerator": "nvidia-l4"},
    "arch": "x86_64",
    "max_nodes": 1,
    "cpus": 8,
    "memory": "32G",
    "accelerator_jobs_only": True,
    "devices": [{"kind": "cuda"}],
}


def make_node(api_server, name, labels, devices, taint):
    labels = {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"} | labels
    room = {"cpu": "16", "memory": "64Gi", "ephemeral-storage": "1Ti", "pods": "110"} | devices
    ready = [{"type": "Ready", "status": "True"}]
    key, _, value = (taint or "").partition("=")
    api_server.create(
        "Node",
        name,
        metadata={"labels": labels},
        spec={"taints": [{"key": key, "value": value, "effect": "NoSchedule"}] if key else []},
        status={"capacity": room, "allocatable": room, "conditions": ready},
    )


def make_strict(api_server, namespace):
    """Has the namespace demand all that it can of each container."""
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    api_server.patch("Namespace", namespace, metadata={"labels": level})
    container = {
        "type": "Container",
        "min": {"cpu": "200m"},
        "max": {"memory": "8Gi", "ephemeral-storage": "5Gi"},
        "default": {"memory": "256Mi"},
        "maxLimitRequestRatio": {"memory": "2"},
    }
    pod = {"type": "Pod", "min": {"memory": "1Gi"}, "max": {"cpu": "3"}}
    api_server.create("LimitRange", "sizes", namespace, spec={"limits": [container, pod]})
    hard = {"limits.cpu": "100", "limits.memory": "1Ti", "requests.nvidia.com/gpu": "3"}
    api_server.create("ResourceQuota", "all", namespace, spec={"hard": hard})
    status = {"hard": hard, "used": dict.fromkeys(hard, "0")}
    api_server.patch("ResourceQuota", "all", namespace, status=status)


def test_a_strict_namespace_admits_each_pod_and_the_scheduler_finds_its_node(
    api_server, namespace, fleet, ctl, project, tmp_path
):
    grant_least_role(api_server, namespace, "pool")
    make_strict(api_server, namespace)
    for name, node in NODES.items():
        make_node(api_server, name, *node)
    template = tmp_path / "pod.yml"
    template.write_text("""
        metadata: {labels: {kueue.x-k8s.io/queue-name: builds}}
        spec:
          tolerations: [{key: builds, operator: Exists}]
          volumes: [{name: caches, emptyDir: {}}, {name: unused, hostPath: {path: /srv}}]
          containers: [{name: job, env: [{name: PORT, value: 3128}]}]
        """)
    settings = {"pod_template": str(template), "pod_security": "restricted"}
    settings |= {"node_labels": ["rack"], "node_groups": [FROM_ZERO], "cache_volume": "caches"}
    jobs = {
        node or "grown": {"image": IMAGE, "run": "true", "runs_on": runs_on, "caches": {"a": "a"}}
        for node, (runs_on, _) in JOBS.items()
    }

    def placed_pods():
        shown = ctl.show(run)
        assert "failed" not in shown.states.values(), [shown.job(job)["reason"] for job in jobs]
        made = {pod["metadata"]["name"]: pod for pod in api_server.items("Pod", namespace)}
        if len(made) < len(jobs) or not all(p["status"].get("conditions") for p in made.values()):
            return None
        shown = ctl.show(run)
        return [made[f"buildml-{shown.attempt(job)['id']}"] for job in jobs]

    with contextlib.ExitStack() as stack:
        api_server.start_scheduler()
        stack.callback(api_server.processes["kube-scheduler"].stop, signal.SIGKILL)
        controller = Controller(tmp_path / "controller", fleet, api_server, namespace, **settings)
        stack.callback(controller.close)
        controller.start()
        run = ctl.start(project.pipeline(f"jobs: {json.dumps(jobs)}"))
        pods = wait_until(placed_pods, "the scheduler to look at every Pod")
        for pod, (node, (_, devices)) in zip(pods, JOBS.items(), strict=True):
            assert pod["spec"].get("nodeName") == node
            limits = pod["spec"]["containers"][1]["resources"]["limits"]
            assert {name: count for name, count in limits.items() if "/" in name} == devices
            assert pod["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "builds"
        quota = api_server.get("ResourceQuota", "all", namespace)
        assert quota["status"]["used"]["requests.nvidia.com/gpu"] == "3"

        # As an autoscaler would.
        make_node(
            api_server, "new", FROM_ZERO["selector"], {"nvidia.com/gpu": "1"}, "nvidia.com/gpu"
        )
        wait_until(lambda: placed_pods()[-1]["spec"].get("nodeName") == "new", "the new node's Pod")
        ctl("cancel", str(run))
        api_server.empty_namespace(namespace)
        ctl.wait(run, status=None)


def make_claim(cluster, namespace, name):
    """Returns the folder of the claim's volume."""
    folder = cluster.add_volume()
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.create("PersistentVolumeClaim", name, namespace, spec=claim)
    wait_until(
        lambda: cluster.get("PersistentVolumeClaim", name, namespace)["spec"].get("volumeName"),
        f"the claim {name} to be bound",
    )
    return folder


@pytest.mark.parametrize("level", ["baseline", pytest.param("restricted", marks=LONG)])
def test_a_volume_keeps_each_scopes_caches_apart(
    cluster, namespace, install_chart, ctl, project, level
):
    enforced = {"pod-security.kubernetes.io/enforce": level}
    cluster.patch("Namespace", namespace, metadata={"labels": enforced})
    folders = {name: make_claim(cluster, namespace, name) for name in ("caches", "models")}
    (folders["models"] / "$(HOME)").mkdir()
    (folders["models"] / "$(HOME)/weights").write_text("heavy\n")
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in folders]
    spec = {"volumes": volumes}
    if level == "restricted":
        spec["securityContext"] = {"runAsUser": 1234, "fsGroup": 1234}
    offered = [{"path": "/srv", "volume": "models"}]
    install_chart(
        settings={"pod_security": level, "cache_volume": "caches", "volumes": offered},
        podTemplate={"spec": spec},
    )
    project.pipeline(f"""
        jobs:
          build:
            image: {cluster.push("caches:1")}
            sources: []
            runs_on: {{memory: 96M, disk: 1G}}
            container: {{user: "1234", volumes: ["/srv/$(HOME):/models"]}}
            caches: {{objects: objects}}
            env: {{MARK: "${{{{ git.branch }}}}${{{{ run.number }}}}"}}
            run: |
              cat /models/weights
              df -m /dev/shm | grep -qw 96
              test ! -e /buildml/cache-volume
              cd objects; touch "$MARK"; touch *; echo holds *
        """)
    arguments = register(ctl, project)
    ctl("repo", "set", "demo", "--grant", "volumes=all")
    project.git("branch", "topic")
    for ref, holds in [("main", "main1"), ("topic", "main1 topic2"), ("main", "main1 main3")]:
        log = ctl.log(ctl.run(*arguments, "--ref", ref).id, "build")
        assert f"heavy\nholds {holds}\n" in log
        wait_until(
            lambda: not cluster.items("Pod", namespace, "buildml.dev/attempt"), "the Pod to go"
        )
