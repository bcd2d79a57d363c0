"""A real `buildagent-ml cluster` outside any Pod, and stand-ins for nodes and their kubelets."""

import re
import urllib.error
import urllib.request
from pathlib import Path

from harness.api_server import API_PORT, NODE_ADDRESS, ApiServer
from harness.ctl import Json
from harness.fleet import Daemon, Fleet
from harness.tools import Argument, program

OWNER = "owner"
# A reference with a digest needs no registry.
IMAGE = f"127.0.0.1:5000/base@sha256:{'1' * 64}"


def _rule(resources: str, verbs: str, name: str = "") -> Json:
    names = {"resourceNames": [name]} if name else {}
    return {"apiGroups": [""], "resources": resources.split(), "verbs": verbs.split()} | names


def grant_least_role(kubernetes: ApiServer, namespace: str, name: str) -> None:
    """Makes the account `name` with the rights that docs/cluster-faults.md lists, and OWNER."""
    kubernetes.create("ConfigMap", OWNER, namespace)
    kubernetes.create("ServiceAccount", name, namespace)
    in_namespace = [
        _rule("pods", "create get list watch delete"),
        _rule("secrets", "create"),
        _rule("secrets", "get update", f"buildml-identity-{name}"),
        _rule("resourcequotas limitranges", "list watch"),
        _rule("configmaps", "get", OWNER),
    ]
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
    roles = [("Role", namespace, in_namespace), ("ClusterRole", "", [_rule("nodes", "list watch")])]
    for kind, where, rules in roles:
        role = f"{namespace}-{name}"
        kubernetes.create(kind, role, where, rules=rules)
        reference = {"kind": kind, "name": role}
        kubernetes.create(f"{kind}Binding", role, where, roleRef=reference, subjects=subjects)


class Controller(Daemon):
    """It runs as the account `name`, which grant_least_role must have made."""

    def __init__(
        self,
        folder: Path,
        fleet: Fleet,
        kubernetes: ApiServer,
        namespace: str,
        name: str = "pool",
        **settings: object,
    ) -> None:
        image = getattr(kubernetes, "agent_image", "localhost/buildml-agent:1")
        super().__init__(folder, {"name": name, "agent_image": image, "owner": OWNER} | settings)
        self.name = name
        self._fleet, self._kubernetes, self._namespace = fleet, kubernetes, namespace
        (folder / "namespace").write_text(namespace)
        (folder / "ca.crt").write_bytes(kubernetes.ca_file.read_bytes())
        self.renew_token()

    def renew_token(self) -> None:
        new = self.folder / "token.new"
        new.write_text(self._kubernetes.token_of(self.name, self._namespace))
        new.rename(self.folder / "token")

    def start(self, wait: bool = True) -> None:
        """With `wait`, returns once the server has welcomed it."""
        server = self._fleet.server
        command: list[Argument] = [program("buildagent-ml"), "cluster", "--server", server.address]
        command += ["--token-file", server.data_dir / "agent.token"]
        command += ["--service-account-dir", self.folder, "--health-listen", "127.0.0.1:0"]
        env = {"KUBERNETES_SERVICE_HOST": NODE_ADDRESS, "KUBERNETES_SERVICE_PORT": str(API_PORT)}
        self._launch(command, env)
        if wait:
            self.wait_for_log("connected to")

    def wait_for_log(self, words: str, count: int = 1) -> None:
        self.process.wait_for(lambda: self.process.error.count(words) >= count, repr(words))

    def get(self, path: str) -> tuple[int, str]:
        """The status and the body of a probe, or of /metrics."""
        self.wait_for_log("metrics on port")
        port = re.findall(r"metrics on port (\d+)", self.process.error)[0]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{port}{path}") as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, series: str) -> int:
        """`series` is what follows "buildml_controller_". One that is absent is 0."""
        values = dict(line.rsplit(" ", 1) for line in self.get("/metrics")[1].splitlines())
        return int(values.get(f"buildml_controller_{series}", 0))

    def close(self) -> None:
        if self.running:
            self.stop()


def add_node(kubernetes: ApiServer, name: str, cpus: int = 64) -> None:
    """A node that is ready, and that no kubelet serves."""
    labels = {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
    room = {"cpu": str(cpus), "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": "110"}
    ready = [{"type": "Ready", "status": "True"}]
    status = {"capacity": room, "allocatable": room, "conditions": ready}
    kubernetes.create("Node", name, metadata={"labels": labels}, status=status)


def bind(kubernetes: ApiServer, pod: str, namespace: str, node: str) -> None:
    binding = {"metadata": {"name": pod}, "target": {"name": node}}
    kubernetes.request("POST", f"/api/v1/namespaces/{namespace}/pods/{pod}/binding", binding)


def set_containers(
    kubernetes: ApiServer, pod: str, namespace: str, agent: Json, job: Json, **status: object
) -> None:
    """Reports as a kubelet would. `agent` and `job` are the states of those containers."""
    states = {"agent": agent, "job": job}
    containers = [{"name": name, "state": state, "image": "i"} for name, state in states.items()]
    kubernetes.patch("Pod", pod, namespace, status={"containerStatuses": containers} | status)
