"""A node: its own namespaces, link, containerd and kubelet."""

import json
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from fabricbench.rehearsal import layout
from fabricbench.rehearsal.daemon import Daemon
from fabricbench.rehearsal.layout import GATEWAY, HOME
from fabricbench.rehearsal.pod_images import SANDBOX_IMAGE

_THROTTLE = "root tbf rate 40mbit burst 64kb latency 100ms"


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


@dataclass(frozen=True)
class Shape:
    name: str
    gpus: int
    labels: dict[str, str]
    taints: list[dict[str, str]]
    has_plugin: bool


class Node:
    def __init__(self, shape: Shape, number: int) -> None:
        """`number` is never used twice, and gives the node its addresses."""
        self.shape, self.registered, self.throttled = shape, False, False
        self._link, self._folder = f"node{number}", HOME / "nodes" / f"{shape.name}.{number}"
        address, pods = f"10.77.0.{number + 10}", f"10.78.{number}.0/24"
        self._write_configuration(pods)
        labels = ",".join(f"{key}={value}" for key, value in shape.labels.items())
        env = {
            "NAME": shape.name,
            "ADDRESS": address,
            "GATEWAY": GATEWAY,
            "LABELS": labels,
            "GPUS": str(shape.gpus),
            "HAS_PLUGIN": "y" if shape.has_plugin else "",
        }
        namespaces = ("--net", "--mount", "--pid", "--uts", "--ipc", "--fork", "--kill-child", "--mount-proc")
        argv = ["unshare", *namespaces, "bash", layout.STAND_INS / "node.sh"]
        self._process = Daemon(f"Node {shape.name}", argv, self._folder / "node.log", env)
        while Path(f"/proc/{self._process.pid}/ns/net").readlink() == Path("/proc/self/ns/net").readlink():
            time.sleep(0.005)
        ip(f"link add {self._link} master cluster up type veth peer name eth0 netns {self._process.pid}")
        ip(f"route add {pods} via {address}")

    def throttle(self, on: bool) -> None:
        if on != self.throttled:
            change = f"add dev eth0 {_THROTTLE}" if on else "del dev eth0 root"
            subprocess.run(
                ["nsenter", f"--target={self._process.pid}", "--net", "tc", "qdisc", *change.split()], check=True
            )
            self.throttled = on

    def power_off(self) -> None:
        """With no goodbye: the link goes first."""
        if not self._process.stopped:
            ip(f"link delete {self._link}")
            self._process.stop()
            shutil.rmtree(self._folder / "lib", ignore_errors=True)

    def _write_configuration(self, pods: str) -> None:
        for name in ("lib", "log", "cni", "home"):
            (self._folder / name).mkdir(parents=True)
        routes = [{"dst": "10.76.0.0/14"}]
        network = {"cniVersion": "0.4.0", "name": "pods", "type": "bridge", "isGateway": True}
        network["ipam"] = {"type": "host-local", "subnet": pods, "routes": routes}
        kubelet = {
            **{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"},
            "featureGates": {"KubeletInUserNamespace": True},
            "authentication": {"x509": {"clientCAFile": str(layout.CERTIFICATE)}},
            # No cgroup, firewall or disk of the host's is the kubelet's to manage.
            **{"cgroupsPerQOS": False, "enforceNodeAllocatable": [], "failSwapOn": False},
            **{"makeIPTablesUtilChains": False, "localStorageCapacityIsolation": False},
            **{"evictionHard": {"memory.available": "0%"}, "imageGCHighThresholdPercent": 100},
            "oomScoreAdj": int(Path("/proc/self/oom_score_adj").read_text()),
            **{"clusterDNS": [GATEWAY], "clusterDomain": "cluster.local", "resolvConf": "/etc/resolv.conf"},
            **{"volumePluginDir": "/var/lib/flex", "nodeLeaseDurationSeconds": 12},
            "registerWithTaints": self.shape.taints,
        }
        cri = 'plugins."io.containerd.grpc.v1.cri"'
        containerd = f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
            [{cri}]
            sandbox_image = "{SANDBOX_IMAGE}"
            disable_apparmor = true
            disable_hugetlb_controller = true
            restrict_oom_score_adj = true
            cni = {{ bin_dir = "{layout.tools()}/lib/cni", conf_dir = "{self._folder}/cni" }}
            [{cri}.containerd]
            snapshotter = "native"
            [{cri}.containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"
            options = {{ BinaryName = "{layout.BIN}/rootless-runc" }}
            # From containerd 2 on, an import unpacks only for the snapshotters that are listed here.
            [[plugins."io.containerd.transfer.v1.local".unpack_config]]
            platform = "linux/amd64"
            snapshotter = "native"
        """
        (self._folder / "cni/pods.conf").write_text(json.dumps(network))
        (self._folder / "kubelet.json").write_text(json.dumps(kubelet))
        (self._folder / "containerd.toml").write_text(containerd)
