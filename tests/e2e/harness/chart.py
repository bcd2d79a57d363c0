"""Releases of deploy/helm/buildml."""

import base64
import json
from collections.abc import Mapping
from typing import Any

from harness.api_server import ApiServer
from harness.ctl import Json
from harness.kubernetes import Cluster
from harness.tools import ROOT, Argument, Output
from harness.waiting import wait_until

CHART = ROOT / "deploy/helm/buildml"


def merged(base: Mapping[str, Any], more: Mapping[str, Any]) -> Json:
    """As Helm merges values."""
    result = dict(base)
    for key, value in more.items():
        both_maps = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_maps else value
    return result


class Release:
    """Its `values` start with the images that the cluster holds."""

    def __init__(self, kubernetes: ApiServer, namespace: str, name: str = "ci") -> None:
        self.kubernetes = kubernetes
        self.namespace = namespace
        self.name = name
        self.values: Json = {"image": {"registry": "localhost"}}

    @property
    def job_namespace(self) -> str:
        has_server = self.values.get("server", {}).get("enabled")
        default = f"{self.namespace}-jobs" if has_server else self.namespace
        return str(self.values.get("controller", {}).get("jobNamespace") or default)

    def helm(self, *command: Argument, status: int = 0, **values: Any) -> Output:
        """Runs a command that takes a chart, with `values` added for this once."""
        where = [self.name, str(CHART), "--namespace", self.namespace, "--values", "-"]
        given = json.dumps(merged(self.values, values)).encode()
        return self.kubernetes.helm(*command, *where, status=status, stdin=given)

    def install(self, **values: Any) -> str:
        """Installs or upgrades with `values` added for good, and returns Helm's notes."""
        self.values = merged(self.values, values)
        notes = self.helm("upgrade", "--install").text
        if isinstance(self.kubernetes, Cluster):
            self.kubernetes.name_services()
        return notes

    def uninstall(self) -> None:
        self.kubernetes.helm("uninstall", self.name, "--namespace", self.namespace)

    def pods(self, component: str) -> list[Json]:
        """Those of "controller", "server" or "job"."""
        labels = f"app.kubernetes.io/instance={self.name},app.kubernetes.io/component={component}"
        namespace = self.job_namespace if component == "job" else self.namespace
        return self.kubernetes.items("Pod", namespace, labels)

    def wait_for_ready(self, component: str) -> str:
        """Returns the name of a ready Pod. Fails at once if one exits for its settings or token."""

        def probe() -> str | None:
            for pod in self.pods(component):
                for status in pod["status"].get("containerStatuses", []):
                    ended = status["lastState"].get("terminated", {})
                    assert ended.get("exitCode") not in (2, 3), ended
                    if status["ready"] and "deletionTimestamp" not in pod["metadata"]:
                        return str(pod["metadata"]["name"])
            return None

        return wait_until(probe, f"the {component} to be ready")

    def secret(self, name: str, key: str) -> str:
        """`name` is what follows the release's."""
        found = self.kubernetes.get("Secret", f"{self.name}-{name}", self.namespace)
        assert found, f"there is no Secret {name}"
        return base64.b64decode(found["data"][key]).decode()

    def service_address(self, name: str) -> str:
        found = self.kubernetes.get("Service", f"{self.name}-{name}", self.namespace)
        assert found, f"there is no Service {name}"
        return str(found["spec"]["clusterIP"])
