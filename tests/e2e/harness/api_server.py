"""Kubernetes' real API server, alone in a network namespace with no way out.

Each has its own namespace and folder, so several can run at once. Nothing of one outlives `close`,
or the tests if they are killed.
"""

import base64
import contextlib
import http.client
import json
import os
import secrets
import shutil
import signal
import ssl
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from harness.ctl import Json
from harness.network_namespace import NetworkNamespace
from harness.process import Process
from harness.tools import CACHE, Argument, Output, execute, unavailable
from harness.waiting import PATIENCE_SECONDS, wait_until

# The node's address. Pods reach whatever a test serves there.
NODE_ADDRESS = "192.0.2.1"
API_PORT = 6443
POD_RANGE, SERVICE_RANGE, _API_SERVICE = "192.0.2.0/24", "198.51.100.0/24", "198.51.100.1"
NO_PROXY = {"NO_PROXY": "*", "no_proxy": "*"}
PROGRAMS = CACHE / "kubernetes/bin"
CONTAINERD = CACHE / "docker/usr/bin"

_GROUPS = {
    "admissionregistration.k8s.io/v1": (
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
    ),
    "apps/v1": ("Deployment", "ReplicaSet", "StatefulSet"),
    "discovery.k8s.io/v1": ("EndpointSlice",),
    "networking.k8s.io/v1": ("Ingress", "NetworkPolicy"),
    "policy/v1": ("PodDisruptionBudget",),
    "rbac.authorization.k8s.io/v1": ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"),
    "scheduling.k8s.io/v1": ("PriorityClass",),
    "storage.k8s.io/v1": ("StorageClass",),
}


def _api_version(kind: str) -> str:
    return next((version for version, kinds in _GROUPS.items() if kind in kinds), "v1")


def object_path(kind: str, namespace: str, name: str = "") -> str:
    version, lower = _api_version(kind), kind.lower()
    plural = f"{lower[:-1]}ies" if lower[-1] == "y" else lower + ("es" if lower[-1] == "s" else "s")
    parts = ["api" if version == "v1" else "apis", version]
    parts += ["namespaces", namespace] if namespace else []
    return "/" + "/".join([*parts, plural, name]).rstrip("/")


@contextlib.contextmanager
def _short_folder() -> Iterator[Path]:
    """pytest's folders are too long for the names of sockets."""
    folder = tempfile.mkdtemp(prefix="cluster-", dir="/tmp")
    # Its input ends if this process is killed. The cluster's programs are then given time to end.
    command = ["sh", "-c", 'read -r _; sleep 3; rm -rf "$0"', folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as remover:
        try:
            yield Path(folder)
        finally:
            remover.kill()
            shutil.rmtree(folder)


class ApiError(AssertionError):
    def __init__(self, request: str, status: int, body: str) -> None:
        super().__init__(f"{request} answered {status}: {body}")
        self.status = status


class ApiServer:
    """etcd and kube-apiserver, with RBAC. No Pod is scheduled or run, and no controller acts.

    A program reaches it at `url` if it was started under `network.entered()`. The methods work from
    anywhere. A program that a method starts ends with the thread that called it.
    """

    def __init__(self, *flags: str) -> None:
        """`flags` are kube-apiserver's."""
        if not (PROGRAMS / "kube-apiserver").exists():
            unavailable("Kubernetes, from 'deploy/install-deps test'")
        self.url = f"https://{NODE_ADDRESS}:{API_PORT}"
        self.flags = list(flags)
        self.processes: dict[str, Process] = {}
        self._token = secrets.token_hex(16)
        self._starts = 0
        self._stack = contextlib.ExitStack()
        try:
            self.network = self._stack.enter_context(contextlib.closing(NetworkNamespace()))
            self.folder = self._stack.enter_context(_short_folder())
            self.ca_file = self.folder / "tls.crt"
            self.kubeconfig = self.folder / "admin.conf"
            self._start()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._stack.close()

    def request(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> Any:
        """An admin's call. The answer is parsed if it is JSON, and a failure raises ApiError."""
        connection = http.client.HTTPSConnection(
            NODE_ADDRESS, API_PORT, timeout=PATIENCE_SECONDS, context=self._tls
        )
        with contextlib.closing(connection):
            with self.network.entered():
                connection.connect()
            headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            text = reply.read().decode(errors="replace")
        if reply.status >= 300:
            raise ApiError(f"{method} {path}", reply.status, text)
        return json.loads(text) if reply.getheader("Content-Type") == "application/json" else text

    def create(self, kind: str, name: str, namespace: str = "", **fields: Any) -> Json:
        """`fields` are the object's own, such as `spec`, and may add to its `metadata`."""
        metadata = {"name": name} | fields.pop("metadata", {})
        body = {"apiVersion": _api_version(kind), "kind": kind, "metadata": metadata} | fields
        return dict(self.request("POST", object_path(kind, namespace), body))

    def get(self, kind: str, name: str, namespace: str = "") -> Json | None:
        try:
            return dict(self.request("GET", object_path(kind, namespace, name)))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def items(self, kind: str, namespace: str = "", labels: str = "") -> list[Json]:
        """`labels` is a selector."""
        query = urlencode({"labelSelector": labels})
        return list(self.request("GET", f"{object_path(kind, namespace)}?{query}")["items"])

    def patch(self, kind: str, name: str, namespace: str = "", **fields: Any) -> Json:
        """A merge patch, in which None removes a key. `status` goes to that subresource."""
        path = object_path(kind, namespace, name) + ("/status" if "status" in fields else "")
        return dict(self.request("PATCH", path, fields, "application/merge-patch+json"))

    def delete(self, kind: str, name: str, namespace: str = "", grace: int | None = None) -> None:
        """Does not wait, and does not mind if the object is gone."""
        try:
            self.request(
                "DELETE", object_path(kind, namespace, name), {"gracePeriodSeconds": grace}
            )
        except ApiError as error:
            if error.status != 404:
                raise

    def make_namespace(self, **labels: str) -> str:
        """A new one, which takes Pods at once."""
        name = f"test-{secrets.token_hex(4)}"
        self.create("Namespace", name, metadata={"labels": labels})
        try:
            self.create("ServiceAccount", "default", name)
        except ApiError as error:
            if error.status != 409:
                raise
        return name

    def empty_namespace(self, namespace: str) -> None:
        """Ends its Pods at once and for good. The rest stays, since deleting it is slow."""
        now = {"gracePeriodSeconds": 1, "propagationPolicy": "Background"}
        for kind in ("Deployment", "StatefulSet", "ReplicaSet"):
            self.request("DELETE", object_path(kind, namespace), now)

        def is_empty() -> bool:
            pods = self.items("Pod", namespace)
            for pod in pods:
                if pod["metadata"].get("finalizers"):
                    with contextlib.suppress(ApiError):
                        name = pod["metadata"]["name"]
                        self.patch("Pod", name, namespace, metadata={"finalizers": None})
            self.request("DELETE", object_path("Pod", namespace), now | {"gracePeriodSeconds": 0})
            return not pods

        wait_until(is_empty, f"the Pods of {namespace} to go")

    def token_of(self, account: str, namespace: str) -> str:
        """A service account's, for an hour."""
        path = object_path("ServiceAccount", namespace, account) + "/token"
        return str(self.request("POST", path, {"spec": {}})["status"]["token"])

    def kubectl(self, *arguments: Argument, status: int | None = 0, stdin: bytes = b"") -> Output:
        return self._client(["kubectl", *arguments], status, stdin)

    def helm(self, *arguments: Argument, status: int | None = 0, stdin: bytes = b"") -> Output:
        return self._client(["helm", *arguments], status, stdin)

    def stop_api(self) -> None:
        """Kills kube-apiserver. etcd keeps its objects."""
        self.processes["kube-apiserver"].stop(signal.SIGKILL)

    def start_api(self) -> None:
        key = self.folder / "tls.key"
        api = self._run(
            PROGRAMS / "kube-apiserver",
            *("--etcd-servers=http://127.0.0.1:2379", f"--advertise-address={NODE_ADDRESS}"),
            *(f"--service-cluster-ip-range={SERVICE_RANGE}", "--authorization-mode=RBAC"),
            *(f"--tls-cert-file={self.ca_file}", f"--tls-private-key-file={key}"),
            *(f"--kubelet-client-certificate={self.ca_file}", f"--kubelet-client-key={key}"),
            *("--kubelet-preferred-address-types=InternalIP", "--allow-privileged"),
            *(f"--service-account-issuer={self.url}", f"--service-account-key-file={self.ca_file}"),
            f"--service-account-signing-key-file={key}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            # A node that a test makes up would otherwise be tainted as not ready.
            "--disable-admission-plugins=TaintNodesByCondition",
            *self.flags,
        )

        def is_ready() -> bool:
            with contextlib.suppress(OSError, ApiError):
                return bool(self.request("GET", "/readyz"))
            return False

        api.wait_for(is_ready, "the API server to be ready")

    def start_scheduler(self) -> None:
        self._run(PROGRAMS / "kube-scheduler", *self._component_flags())

    def start_controllers(self, *names: str) -> None:
        """Starts kube-controller-manager, with all its controllers or with those named."""
        self._run(
            PROGRAMS / "kube-controller-manager",
            *self._component_flags(),
            f"--controllers={','.join(names) or '*'}",
            f"--root-ca-file={self.ca_file}",
            f"--service-account-private-key-file={self.folder / 'tls.key'}",
            f"--flex-volume-plugin-dir={self.folder / 'plugins'}",
        )

    def _component_flags(self) -> list[str]:
        return [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]

    def _client(self, command: Sequence[Argument], status: int | None, stdin: bytes) -> Output:
        env = {"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.folder)}
        env |= {f"XDG_{kind}_HOME": str(self.folder) for kind in ("CACHE", "CONFIG", "DATA")}
        with self.network.entered():
            words = [PROGRAMS / str(command[0]), *command[1:]]
            return execute(words, status=status, env=env | NO_PROXY, stdin=stdin)

    def _run(
        self, program: Path, *arguments: Argument, how: signal.Signals = signal.SIGKILL
    ) -> Process:
        """Starts a program that gets the signal `how` at `close`, or when this thread ends."""
        self._starts += 1
        log = self.folder / f"logs/{program.name}-{self._starts}"
        path = f"{PROGRAMS}:{CONTAINERD}:{os.environ['PATH']}:/usr/sbin"
        # Collecting garbage less often makes these programs cheaper to start.
        env = {"PATH": path, "GOGC": "400"} | NO_PROXY
        with self.network.entered():
            process = Process(["setpriv", "--pdeathsig", how.name, program, *arguments], log, env)
        self._stack.callback(process.stop, how)
        self.processes[program.name] = process
        return process

    def _write(self, name: str, content: Json) -> Path:
        (self.folder / name).write_text(json.dumps(content))
        return self.folder / name

    def _start(self) -> None:
        links = f"""
            link add name pods address 02:00:00:00:00:01 type bridge
            address add {NODE_ADDRESS}/24 dev pods
            link set pods up
            route add {SERVICE_RANGE} dev pods
            """
        self.network.run("ip", "-batch", "-", stdin=links.strip())
        self._make_credentials()
        self._run(PROGRAMS / "etcd", "--data-dir", self.folder / "etcd", "--unsafe-no-fsync")
        self.start_api()

    def _make_credentials(self) -> None:
        """One key serves the API, signs accounts' tokens and opens the kubelet."""
        key = self.folder / "tls.key"
        names = f"IP:{NODE_ADDRESS},IP:{_API_SERVICE},IP:127.0.0.1,DNS:kubernetes.default.svc"
        execute(["openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", key])
        request = ["req", "-x509", "-subj", "/CN=cluster", "-addext", f"subjectAltName={names}"]
        execute(["openssl", *request, "-key", key, "-out", self.ca_file])
        self._tls = ssl.create_default_context(cafile=self.ca_file)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        authority = base64.b64encode(self.ca_file.read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        self._write(self.kubeconfig.name, config).chmod(0o600)
