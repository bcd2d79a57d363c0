"""A whole cluster: an API server, and one node with namespaces and cgroups of its own."""

import contextlib
import hashlib
import io
import json
import os
import secrets
import shutil
import signal
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.api_server import (
    CONTAINERD,
    NO_PROXY,
    NODE_ADDRESS,
    POD_RANGE,
    PROGRAMS,
    SERVICE_RANGE,
    ApiError,
    ApiServer,
    object_path,
)
from harness.ctl import Json
from harness.engines import BUSYBOX
from harness.process import Process, processes_naming
from harness.tools import BIN, ROOT, Argument, Output, execute, tool, unavailable

NODE = "node"
NODE_CPUS = 16
# Plain HTTP and no login. On the node it is also 127.0.0.1:5000.
REGISTRY = f"{NODE_ADDRESS}:5000"
_PAUSE = "localhost/pause:1"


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
            return execute([*self._ctr, *arguments], env=NO_PROXY, stdin=stdin)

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
        return str(
            self.request("GET", f"{object_path('Pod', namespace, pod)}/log?container={container}")
        )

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
        self._ctr: list[Argument] = [CONTAINERD / "ctr", "--namespace", "k8s.io"]
        self._ctr += ["--address", self.folder / "containerd.sock"]
        if not (CONTAINERD / "containerd").exists():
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
        self._run(PROGRAMS / "kube-proxy", "--config", self._write("proxy.json", settings))

    def _start_node(self) -> Process:
        folder = self.folder
        (folder / "cni").mkdir()
        addresses = {
            "type": "host-local",
            "ranges": [[{"subnet": POD_RANGE, "rangeStart": "192.0.2.2", "gateway": NODE_ADDRESS}]],
            "routes": [{"dst": SERVICE_RANGE, "gw": NODE_ADDRESS}],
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
