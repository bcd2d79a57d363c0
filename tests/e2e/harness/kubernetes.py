"""Real Kubernetes in a network namespace with no way out: an API server alone, or a whole cluster.

Each has its own namespaces, cgroups and folder, so several can run at once. Nothing of one outlives
`close`, or the tests if they are killed.
"""

import base64
import contextlib
import hashlib
import http.client
import io
import json
import os
import secrets
import shutil
import signal
import ssl
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from harness.ctl import Json
from harness.engines import BUSYBOX
from harness.network_namespace import NetworkNamespace
from harness.process import Process, processes_naming
from harness.tools import BIN, CACHE, ROOT, Argument, Output, execute, tool, unavailable
from harness.waiting import PATIENCE_SECONDS, wait_until

# The node's address. Pods reach whatever a test serves there.
NODE_ADDRESS = "192.0.2.1"
NODE = "node"
NODE_CPUS = 16
API_PORT = 6443
# Plain HTTP and no login. On the node it is also 127.0.0.1:5000.
REGISTRY = f"{NODE_ADDRESS}:5000"
_PODS, _SERVICES, _API_SERVICE = "192.0.2.0/24", "198.51.100.0/24", "198.51.100.1"
_PAUSE = "localhost/pause:1"
_NO_PROXY = {"NO_PROXY": "*", "no_proxy": "*"}
_PROGRAMS = CACHE / "kubernetes/bin"
_CONTAINERD = CACHE / "docker/usr/bin"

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


def _path(kind: str, namespace: str, name: str = "") -> str:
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
        if not (_PROGRAMS / "kube-apiserver").exists():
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
        return dict(self.request("POST", _path(kind, namespace), body))

    def get(self, kind: str, name: str, namespace: str = "") -> Json | None:
        try:
            return dict(self.request("GET", _path(kind, namespace, name)))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def items(self, kind: str, namespace: str = "", labels: str = "") -> list[Json]:
        """`labels` is a selector."""
        query = urlencode({"labelSelector": labels})
        return list(self.request("GET", f"{_path(kind, namespace)}?{query}")["items"])

    def patch(self, kind: str, name: str, namespace: str = "", **fields: Any) -> Json:
        """A merge patch, in which None removes a key. `status` goes to that subresource."""
        path = _path(kind, namespace, name) + ("/status" if "status" in fields else "")
        return dict(self.request("PATCH", path, fields, "application/merge-patch+json"))

    def delete(self, kind: str, name: str, namespace: str = "", grace: int | None = None) -> None:
        """Does not wait, and does not mind if the object is gone."""
        try:
            self.request("DELETE", _path(kind, namespace, name), {"gracePeriodSeconds": grace})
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
            self.request("DELETE", _path(kind, namespace), now)

        def is_empty() -> bool:
            pods = self.items("Pod", namespace)
            for pod in pods:
                if pod["metadata"].get("finalizers"):
                    with contextlib.suppress(ApiError):
                        name = pod["metadata"]["name"]
                        self.patch("Pod", name, namespace, metadata={"finalizers": None})
            self.request("DELETE", _path("Pod", namespace), now | {"gracePeriodSeconds": 0})
            return not pods

        wait_until(is_empty, f"the Pods of {namespace} to go")

    def token_of(self, account: str, namespace: str) -> str:
        """A service account's, for an hour."""
        path = _path("ServiceAccount", namespace, account) + "/token"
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
            _PROGRAMS / "kube-apiserver",
            *("--etcd-servers=http://127.0.0.1:2379", f"--advertise-address={NODE_ADDRESS}"),
            *(f"--service-cluster-ip-range={_SERVICES}", "--authorization-mode=RBAC"),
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
        self._run(_PROGRAMS / "kube-scheduler", *self._component_flags())

    def start_controllers(self, *names: str) -> None:
        """Starts kube-controller-manager, with all its controllers or with those named."""
        self._run(
            _PROGRAMS / "kube-controller-manager",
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
            words = [_PROGRAMS / str(command[0]), *command[1:]]
            return execute(words, status=status, env=env | _NO_PROXY, stdin=stdin)

    def _run(
        self, program: Path, *arguments: Argument, how: signal.Signals = signal.SIGKILL
    ) -> Process:
        """Starts a program that gets the signal `how` at `close`, or when this thread ends."""
        self._starts += 1
        log = self.folder / f"logs/{program.name}-{self._starts}"
        path = f"{_PROGRAMS}:{_CONTAINERD}:{os.environ['PATH']}:/usr/sbin"
        # Collecting garbage less often makes these programs cheaper to start.
        env = {"PATH": path, "GOGC": "400"} | _NO_PROXY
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
            route add {_SERVICES} dev pods
            """
        self.network.run("ip", "-batch", "-", stdin=links.strip())
        self._make_credentials()
        self._run(_PROGRAMS / "etcd", "--data-dir", self.folder / "etcd", "--unsafe-no-fsync")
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


def build_image(name: str, folder: Path, programs: Path = BIN) -> Path:
    """The image "agent" or "server" of the programs under test, as a file in `folder`.

    The first call downloads packages, so it cannot be made inside a cluster's network.
    """
    command: list[Argument] = [ROOT / "deploy/packaging/build-images", "--reuse", name]
    made = execute([*command, "--programs", programs, "--output", folder], timeout=1800)
    return Path(made.text.strip())


def _tar(files: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


class Cluster(ApiServer):
    """A whole cluster of one node, which holds BUSYBOX and `agent_image`.

    Services work, and have names after `name_services`. Nothing enforces a NetworkPolicy, and
    nothing provisions a volume but `add_volume`. The registry starts at the first `push`.
    """

    agent_image: str
    _busybox = b""

    def load(self, archive: Path | bytes) -> str:
        """Gives the node an image in the format of 'docker save', and returns its reference."""
        if isinstance(archive, bytes):
            output = self.ctr("images", "import", "-", stdin=archive)
        else:
            output = self.ctr("images", "import", archive)
        return output.text.split("unpacking ")[1].split()[0]

    def push_from_podman(self, reference: str) -> str:
        """Gives the node the files and settings of an image, as from `podman.make_image`.

        Saving, pushing and unpacking a large image would take most of a test's time. So the
        registry gets a small one, and the files are copied into its top layer on the node.
        The reference that it returns is in REGISTRY, which a server must be told is `insecure`.
        """
        self.start_registry()
        inspect = ["podman", "image", "inspect", "--format={{json .Config}}", reference]
        mark = f"layer-{secrets.token_hex(8)}"
        name = f"{REGISTRY}/{reference.rpartition('/')[2]}"
        pushed = self.make_image(name, {mark: b""}, **json.loads(execute(inspect).text))
        self.ctr("images", "push", "--plain-http", pushed)
        node = Path(f"/proc/{self._pid_of('containerd')}/root")
        (marked,) = node.glob(f"var/lib/containerd/*/snapshots/*/fs/{mark}")
        files = execute(["podman", "image", "mount", reference]).text.strip()
        try:
            execute(["cp", "--archive", f"{files}/.", marked.parent], timeout=600)
        finally:
            execute(["podman", "image", "unmount", reference])
        return pushed

    def make_image(
        self, reference: str, files: Mapping[str, bytes] | None = None, **config: object
    ) -> str:
        """Gives the node BUSYBOX with more `files`, and with `config` such as User or Env."""
        layers = [self._busybox, *([_tar(files)] if files else [])]
        digests = [hashlib.sha256(layer).hexdigest() for layer in layers]
        description = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
            "os": "linux",
            "config": {"Env": ["PATH=/bin"], "Cmd": ["/bin/sh"]} | config,
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [reference], "Layers": digests}]
        parts = {"manifest.json": manifest, "config.json": description}
        encoded = {name: json.dumps(part).encode() for name, part in parts.items()}
        return self.load(_tar(encoded | dict(zip(digests, layers, strict=True))))

    def push(self, name: str, files: Mapping[str, bytes] | None = None, **config: object) -> str:
        """Like `make_image`, but the image is only in the registry, at NAME:TAG.

        The reference that it returns is on loopback, which suits a server on the node.
        """
        self.start_registry()
        reference = self.make_image(f"127.0.0.1:5000/{name}", files, **config)
        self.ctr("images", "push", "--plain-http", reference)
        self.ctr("images", "remove", reference)
        return reference

    def start_registry(self) -> None:
        if "docker-registry" not in self.processes:
            storage = {"filesystem": {"rootdirectory": str(self.folder / "registry")}}
            settings = {"version": "0.1", "http": {"addr": ":5000"}, "storage": storage}
            file = self._write("registry.json", settings)
            registry = self._run(tool("docker-registry"), "serve", file)
            registry.wait_for(lambda: "listening on" in registry.error, "the registry to listen")

    def ctr(self, *arguments: Argument, stdin: bytes = b"") -> Output:
        """containerd's own client."""
        with self.network.entered():
            return execute([*self._ctr, *arguments], env=_NO_PROXY, stdin=stdin)

    def add_volume(self, size: str = "1Ti") -> Path:
        """Offers a new, empty volume to claims that name no class, and returns its folder."""
        folder = Path(tempfile.mkdtemp(prefix="volume-", dir=self.folder))
        folder.chmod(0o755)
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}
        spec = {
            "capacity": {"storage": size},
            "accessModes": ["ReadWriteOnce", "ReadWriteMany"],
            "local": {"path": str(folder)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        self.create("PersistentVolume", f"volume-{secrets.token_hex(4)}", spec=spec)
        return folder

    def name_services(self) -> None:
        """Makes the names of the Services that exist now resolve in Pods."""
        lines = [
            f"{service['spec']['clusterIP']} {{name}}.{{namespace}}.svc.cluster.local\n".format_map(
                service["metadata"]
            )
            for service in self.items("Service")
            if service["spec"].get("clusterIP", "None") != "None"
        ]
        (self.folder / "hosts").write_text("".join(lines))
        if "dnsmasq" in self.processes:
            self.processes["dnsmasq"].stop(signal.SIGKILL)
        names = self._run(
            tool("dnsmasq"),
            *("--no-daemon", "--no-resolv", "--no-hosts", "--conf-file=/dev/null", "--local=/#/"),
            f"--addn-hosts={self.folder / 'hosts'}",
        )
        names.wait_for(lambda: "read " in names.error, "dnsmasq to start")

    def expose(self, port: int) -> None:
        """Has a port of the node's loopback also answer at NODE_ADDRESS."""
        self.network.run("sysctl", "net.ipv4.conf.pods.route_localnet=1")
        rule = f"ip daddr {NODE_ADDRESS} tcp dport {port} dnat to 127.0.0.1"
        chains = [
            f"chain {hook} {{ type nat hook {hook} priority -100; {rule}; }};"
            for hook in ("prerouting", "output")
        ]
        self.network.run("nft", f"table ip exposed {{ {' '.join(chains)} }}")

    def pid_in(self, pod: Json, container: str) -> int:
        """The machine's id for the first process of a container that runs."""
        (status,) = (one for one in pod["status"]["containerStatuses"] if one["name"] == container)
        group = f"buildml-node-{self.processes['private-node'].pid}/k8s.io"
        name = status["containerID"].partition("://")[2]
        root = Path("/sys/fs/cgroup")
        file = next(iter(root.glob(f"*/{group}/{name}")), root / group / name) / "cgroup.procs"
        pids = [int(pid) for pid in file.read_text().split()]

        def parent(pid: int) -> int:
            return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])

        return next(pid for pid in pids if parent(pid) not in pids)

    def set_devices(self, counts: Mapping[str, int | None]) -> None:
        """Has the node offer such resources as nvidia.com/gpu, or with None no longer."""
        amounts = {name: None if count is None else str(count) for name, count in counts.items()}
        self.patch("Node", NODE, status={"capacity": amounts, "allocatable": amounts})

    @contextlib.contextmanager
    def kubelet_stopped(self) -> Iterator[None]:
        """The node is silent meanwhile, and its containers go on."""
        pid = self._pid_of("kubelet")
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def logs(self, pod: str, namespace: str, container: str = "") -> str:
        return str(self.request("GET", f"{_path('Pod', namespace, pod)}/log?container={container}"))

    def describe(self, namespace: str) -> str:
        """The namespace's events, its containers' logs, and those of parts that have ended."""
        events = sorted(self.items("Event", namespace), key=lambda e: str(e["metadata"]["name"]))
        lines = [
            f"{event['involvedObject']['name']}: {event.get('message')}" for event in events[-60:]
        ]
        for name, process in self.processes.items():
            if not process.running:
                lines += [f"--- {name} has ended", *process.error.splitlines()[-60:]]
        for pod in self.items("Pod", namespace)[:20]:
            name = pod["metadata"]["name"]
            lines.append(f"--- Pod {name}: {pod['status']['phase']}")
            for status in pod["status"].get("containerStatuses", []):
                lines.append(f"--- {status['name']}: {json.dumps(status['state'])}")
                with contextlib.suppress(ApiError):
                    lines += self.logs(name, namespace, status["name"]).splitlines()[-40:]
        return "\n".join(lines)

    def _pid_of(self, program: str) -> int:
        """The machine's id for the node's "kubelet" or "containerd"."""
        found = processes_naming(self.folder).items()
        (pid,) = (pid for pid, command in found if command.startswith(f"{program} "))
        return pid

    def _start(self) -> None:
        self._ctr: list[Argument] = [_CONTAINERD / "ctr", "--namespace", "k8s.io"]
        self._ctr += ["--address", self.folder / "containerd.sock"]
        if not (_CONTAINERD / "containerd").exists():
            unavailable("containerd, from 'deploy/install-deps test'")
        with ThreadPoolExecutor(1) as beside:
            agent = beside.submit(build_image, "agent", self.folder)
            super()._start()
        node = self._start_node()
        self.start_scheduler()
        self.start_controllers()
        self._start_proxy()
        node.wait_for((self.folder / "containerd.sock").exists, "containerd to listen")
        recipe = 'source "$1" && write_root_filesystem "$2"'
        layer = self.folder / "busybox.tar"
        execute(["bash", "-c", recipe, "-", ROOT / "deploy/images/busybox.sh", layer])
        self._busybox = layer.read_bytes()
        # A shell that waits also reaps, as the first process of a Pod must.
        self.make_image(_PAUSE, Cmd=["sh", "-c", "while :; do sleep 86400 & wait; done"])
        self.make_image(BUSYBOX)
        self.agent_image = self.load(agent.result())
        agent.result().unlink()
        self.name_services()

        def is_ready() -> bool:
            conditions = (self.get("Node", NODE) or {}).get("status", {}).get("conditions", [])
            ready = any(one["type"] == "Ready" and one["status"] == "True" for one in conditions)
            # Every Pod with a token mounts this, which the controllers make.
            return ready and bool(self.get("ConfigMap", "kube-root-ca.crt", "default"))

        node.wait_for(is_ready, "the node to be ready")

    def _start_proxy(self) -> None:
        # Zeros keep it from setting the machine's limits on tracked connections.
        untouched = {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"}
        settings = {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig)},
            "hostnameOverride": NODE,
            "mode": "nftables",
            "nftables": {"masqueradeAll": True},
            "conntrack": untouched,
            "oomScoreAdj": 0,
        }
        self._run(_PROGRAMS / "kube-proxy", "--config", self._write("proxy.json", settings))

    def _start_node(self) -> Process:
        folder = self.folder
        (folder / "cni").mkdir()
        addresses = {
            "type": "host-local",
            "ranges": [[{"subnet": _PODS, "rangeStart": "192.0.2.2", "gateway": NODE_ADDRESS}]],
            "routes": [{"dst": _SERVICES, "gw": NODE_ADDRESS}],
        }
        bridge = {"type": "bridge", "bridge": "pods", "hairpinMode": True, "ipam": addresses}
        self._write("cni/pods.conflist", {"cniVersion": "1.0.0", "name": "p", "plugins": [bridge]})
        self.network.run("sysctl", "net.ipv4.ip_forward=1")
        (folder / f"registries/{REGISTRY}").mkdir(parents=True)
        plain = f'server = "http://{REGISTRY}"\n[host."http://{REGISTRY}"]\n'
        (folder / f"registries/{REGISTRY}/hosts.toml").write_text(plain)
        (folder / "containerd.toml").write_text(f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            grpc.address = "{folder}/containerd.sock"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{_PAUSE}"
            restrict_oom_score_adj = true
            disable_apparmor = true
            cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni"}}
            registry.config_path = "{folder}/registries"
            """)
        shutil.copy(self.kubeconfig, folder / "kubelet.conf")
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
            "authentication": {"x509": {"clientCAFile": str(self.ca_file)}},
            "authorization": {"mode": "AlwaysAllow"},
            "tlsCertFile": str(self.ca_file),
            "tlsPrivateKeyFile": str(folder / "tls.key"),
            "cgroupDriver": "cgroupfs",
            # It would hand the made-up CPUs to a cpuset. Each container still has its limits.
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            # Without those cgroups, it crashes when it thinks that a Pod is to be resized.
            "featureGates": {"InPlacePodVerticalScaling": False},
            "failCgroupV1": False,
            "failSwapOn": False,
            "protectKernelDefaults": True,
            "makeIPTablesUtilChains": False,
            "oomScoreAdj": 0,
            "clusterDNS": [NODE_ADDRESS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "volumePluginDir": str(folder / "plugins"),
            "maxPods": 240,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
        }
        self._write("kubelet.json", kubelet)
        return self._run(ROOT / "tests/e2e/private-node", folder, NODE_CPUS, how=signal.SIGTERM)
