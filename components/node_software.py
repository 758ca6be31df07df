"""The DaemonSets that one pool needs: GPU driver, NCCL plugin and device injector."""

from collections.abc import Sequence

import pulumi
import pulumi_kubernetes as k8s
from pulumi_kubernetes.core.v1 import ContainerArgsDict, VolumeMountArgsDict

from components.access import NO_WAIT, Access
from components.containers import Volumes, affinity, container, pull_secrets, script, variables
from fabricbench import images
from fabricbench.placement import in_pools
from fabricbench.transports import (
    DRIVER_DIR,
    DRIVER_DIR_ON_HOST,
    GIB_DIR_ON_HOST,
    INSTALLED_MARKER,
    RDMA,
    TCPXO,
    Transport,
)

# Elsewhere GKE refuses pods of this priority unless the namespace has a quota for them.
NAMESPACE = "kube-system"


class NodeSoftware(pulumi.ComponentResource):
    """Made before the pool, so that each node starts installing the moment it joins."""

    def __init__(self, name: str, access: Access, after: Sequence[pulumi.Resource]) -> None:
        super().__init__("fabricbench:kubernetes:NodeSoftware", name)
        self._pool, self._access, self._after = name, access, list(after)
        self._settings = access.settings
        pool = access.settings.pools[name]
        if pool.driver == "installer":
            self._driver()
        if pool.machine.transport.plugin_image:
            self._plugin(pool.machine.transport)
        if images.needs_injector(pool):
            volumes = Volumes()
            injector = self._worker("injector", images.INJECTOR, [volumes.host("/dev"), volumes.host("/var/run/nri")])
            self._daemon_set("injector", volumes, [], injector)
        self.register_outputs({})

    def _driver(self) -> None:
        volumes = Volumes()
        places = {
            "NVIDIA_INSTALL_DIR": (DRIVER_DIR_ON_HOST, DRIVER_DIR),
            "VULKAN_ICD_DIR": (f"{DRIVER_DIR_ON_HOST}/vulkan/icd.d", "/etc/vulkan/icd.d"),
            "COS_TOOLS_DIR": ("/var/lib/cos-tools", "/build/cos-tools"),
        }
        env = {"ROOT_MOUNT_DIR": "/root"}
        mounts = [volumes.host("/dev"), volumes.host("/", "/root")]
        for name, (on_host, in_container) in places.items():
            env |= {f"{name}_HOST": on_host, f"{name}_CONTAINER": in_container}
            mounts.append(volumes.host(on_host, in_container))
        installer: ContainerArgsDict = {
            **self._worker("install", images.DRIVER_INSTALLER, mounts),
            "image": images.DRIVER_INSTALLER,
            "image_pull_policy": "Never",
            "command": script("install-driver.sh"),
            "env": variables(env),
        }
        self._daemon_set("driver", volumes, [installer])

    def _plugin(self, transport: Transport) -> None:
        volumes, steps = Volumes(), []
        if transport is TCPXO:
            on_the_host = ["nsenter", "--target", "1", "--mount", "--net", "--"]
            prepare = self._worker("prepare-host", images.HOST_SHELL, [])
            prepare["command"] = on_the_host + script("prepare-tcpxo-host.sh")
            steps.append(prepare)
        libraries = f"{DRIVER_DIR_ON_HOST}/lib64"
        copies = {libraries: f"{transport.staging_dir}/lib64"}
        if transport is RDMA:
            copies[GIB_DIR_ON_HOST] = transport.staging_dir
        install = self._worker("install", str(transport.plugin_image), [volumes.host(path) for path in copies])
        pairs = (path for on_host, staged in copies.items() for path in (staged, on_host))
        install["command"] = script("install-plugin.sh", f"{libraries}/{INSTALLED_MARKER}", *pairs)
        self._daemon_set(f"{transport.name.lower()}-installer", volumes, [*steps, install])

    def _worker(self, name: str, image: str, mounts: list[VolumeMountArgsDict]) -> ContainerArgsDict:
        return {
            **container(self._settings, name, image),
            "security_context": {"privileged": True},
            "resources": {"requests": {"cpu": "150m"}},
            "volume_mounts": mounts,
        }

    def _daemon_set(
        self, role: str, volumes: Volumes, steps: list[ContainerArgsDict], main: ContainerArgsDict | None = None
    ) -> None:
        name = f"{self._pool}-{role}"
        labels = {"fabricbench-stack": self._settings.prefix, "fabricbench/daemon": name}
        k8s.apps.v1.DaemonSet(
            name,
            metadata=self._access.metadata(f"{self._settings.prefix}-{name}", NAMESPACE, NO_WAIT),
            spec={
                "selector": {"match_labels": labels},
                "template": {
                    "metadata": {"labels": labels},
                    "spec": {
                        "affinity": affinity(in_pools(self._settings, self._pool)),
                        "tolerations": [{"operator": "Exists"}],
                        "priority_class_name": "system-node-critical",
                        "host_network": True,
                        "host_pid": True,
                        "automount_service_account_token": False,
                        "image_pull_secrets": pull_secrets(self._settings),
                        "init_containers": steps,
                        "containers": [main or container(self._settings, "pause", images.PAUSE)],
                        "volumes": volumes.declared(),
                    },
                },
            },
            opts=self._access.options(self, depends_on=self._after),
        )
