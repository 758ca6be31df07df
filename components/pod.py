"""The pod that a run puts on each node. Plain functions, which need no engine."""

import json

import pulumi
from pulumi_kubernetes.core.v1 import (
    ContainerArgsDict,
    EnvVarArgsDict,
    PodSpecArgsDict,
    VolumeArgsDict,
    VolumeMountArgsDict,
)

from components.containers import Volumes, affinity, container, pull_secrets, script, variables
from components.workspace import RUNNER_CONFIG_MAP, SERVICE_ACCOUNT, SSH_SECRET
from fabricbench import images, plans
from fabricbench.addresses import networks_of
from fabricbench.machines import version_needed
from fabricbench.placement import GPU, HEALTH, HOSTNAME_LABEL, POOL_LABEL, QUEUED_LABEL, Requirement
from fabricbench.runner.plan import KEY_DIR, PLAN_FILE, RUNNER, RUNNER_DIR, SSH_PORT, TRACES_DIR, WORK_DIR
from fabricbench.settings import HealthRun, NcclRun, Run, Settings
from fabricbench.settings.runs import NcclTestsRun
from fabricbench.transports import (
    APERTURE_DIR,
    DRIVER_DIR_ON_HOST,
    GIB_DIR,
    LIBRARY_DIR,
    RDMA,
    TCP,
    Sidecar,
    Transport,
)

MAIN = "benchmark"
_VGPU_DEVICES = tuple(f"/dev/nvidia-caps/nvidia-cap{number}" for number in range(1, 5))


def transport_of(settings: Settings, run: Run) -> Transport:
    """OSU and UCC do not use NCCL's plugin, and so need neither its files nor its sidecar."""
    return settings.machine_of(run).transport if isinstance(run, NcclTestsRun) else TCP


def node_selector(settings: Settings, run: Run, required: list[Requirement]) -> dict[str, str]:
    """The autoscaler and the queue go by these. What a selector cannot say is left to the affinity."""
    pools = settings.pools_of(run)
    selector = {r["key"]: r["values"][0] for r in required if r["operator"] == "In" and len(r["values"]) == 1}
    if all(pool.capacity == "spot" for pool in pools):
        selector["cloud.google.com/gke-spot"] = "true"
    if all(pool.flex_start for pool in pools):
        selector["cloud.google.com/gke-flex-start"] = "true"
    return selector


def tolerated(settings: Settings, run: Run) -> list[str]:
    queued = settings.pools_of(run)[0].capacity == "queued"
    # A health check must reach a node that an earlier one tainted, or the taint could never come off.
    return [GPU] + [QUEUED_LABEL] * queued + [HEALTH] * isinstance(run, HealthRun)


def limits(settings: Settings, run: Run) -> dict[str, str]:
    """All of the node's GPUs, however few are used: that keeps it to one pod a node, and others off it."""
    amounts = {GPU: settings.machine_of(run).gpus, **run.resources}
    return {resource: str(amount) for resource, amount in amounts.items() if amount}


def annotations(settings: Settings, run: Run) -> dict[str, str]:
    found = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    if networks := networks_of(settings, settings.pools_of(run)[0]):
        names = enumerate(("default", *networks))
        found["networking.gke.io/default-interface"] = "eth0"
        found["networking.gke.io/interfaces"] = json.dumps(
            [{"interfaceName": f"eth{n}", "network": name} for n, name in names]
        )
    injected = {}
    if sidecar := transport_of(settings, run).sidecar:
        injected[sidecar.name] = sidecar.devices
    if settings.machine_of(run).fractional and version_needed(settings.cluster.version, ("1.36",)):
        injected[MAIN] = _VGPU_DEVICES
    for name, devices in injected.items():
        found[f"devices.gke.io/container.{name}"] = "".join(f"- path: {device}\n" for device in devices)
    if isinstance(run, NcclRun) and run.telemetry:
        found["gke-gcsfuse/volumes"] = "true"
    return found


class PodBuilder:
    def __init__(self, settings: Settings, run: Run, job: str, bucket: pulumi.Input[str]) -> None:
        self._settings, self._run, self._job, self._bucket = settings, run, job, bucket
        self._transport, self._images = transport_of(settings, run), images.run_images(settings, run)
        self._volumes = Volumes()

    def spec(self, required: list[Requirement]) -> PodSpecArgsDict:
        settings, run, sidecar = self._settings, self._run, self._transport.sidecar
        steps = [self._prepare()]
        if self._images.plugin:
            steps.append(self._own_plugin(self._images.plugin))
        if sidecar and self._images.sidecar:
            steps.append(self._sidecar(sidecar, self._images.sidecar))
        spec: PodSpecArgsDict = {
            "restart_policy": "Never",
            "subdomain": run.name,
            "service_account_name": SERVICE_ACCOUNT,
            "automount_service_account_token": False,
            "enable_service_links": False,
            "image_pull_secrets": pull_secrets(settings),
            "node_selector": node_selector(settings, run, required),
            "affinity": affinity(required),
            "tolerations": [{"key": key, "operator": "Exists"} for key in tolerated(settings, run)],
            "termination_grace_period_seconds": 10,
            "init_containers": steps,
            "containers": [self._main()],
            "volumes": self._volumes.declared(),
        }
        # Pods without GPUs need telling to take a node each.
        spread = HOSTNAME_LABEL if not settings.machine_of(run).gpus else None
        if len(run.pool) > 1 and not isinstance(run, HealthRun):
            spread = POOL_LABEL
        if spread:
            spec["topology_spread_constraints"] = [
                {
                    "topology_key": spread,
                    "max_skew": 1,
                    # Pools that have no nodes yet count too.
                    "min_domains": len(run.pool) if spread == POOL_LABEL else settings.nodes_of(run),
                    "when_unsatisfiable": "DoNotSchedule",
                    "label_selector": {"match_labels": {"job-name": self._job}},
                }
            ]
        return spec

    def _prepare(self) -> ContainerArgsDict:
        lends = self._images.prepare != self._images.main
        host = {path: at for path, at in self._transport.host_mounts.items() if path != APERTURE_DIR}
        return {
            **container(self._settings, "prepare", self._images.prepare),
            "command": [*RUNNER, "prepare", *["--lend-python"] * lends],
            "env": [_field("NODE_NAME", "spec.nodeName")],
            "volume_mounts": [*self._runner_mounts(), *(self._volumes.host(*each) for each in host.items())],
        }

    def _own_plugin(self, image: str) -> ContainerArgsDict:
        target = plans.POD_PLUGIN_DIR
        return {
            **container(self._settings, "plugin", image),
            "command": script("install-plugin.sh", f"{target}/installed", self._transport.staging_dir, target),
            "volume_mounts": [self._volumes.scratch("plugin", target)],
        }

    def _sidecar(self, sidecar: Sidecar, image: str) -> ContainerArgsDict:
        assert isinstance(self._run, NcclTestsRun)
        volumes, flags = self._volumes, self._run.sidecar_flags
        env = {"LD_LIBRARY_PATH": LIBRARY_DIR}
        mounts = [
            volumes.host(f"{DRIVER_DIR_ON_HOST}/lib64", LIBRARY_DIR),
            volumes.host("/sys", "/hostsysfs"),
            volumes.host("/proc/sys", "/hostprocsysfs"),
        ]
        if sidecar.socket_dir:
            mounts.append(volumes.scratch("sockets", sidecar.socket_dir))
        if sidecar.ready_file:
            env["HEALTH_CHECK_LOG_FILE"] = sidecar.ready_file
        return {
            **container(self._settings, sidecar.name, image),
            # A native sidecar: it starts before the benchmark, and does not keep the Job from ending.
            "restart_policy": "Always",
            "command": list(sidecar.program),
            # Kubernetes would expand $(NAME) in a user's text.
            "args": [flag.replace("$", "$$") for flag in (sidecar.flags if flags is None else flags)],
            "env": variables(env),
            "security_context": {"capabilities": {"add": list(sidecar.capabilities)}},
            "startup_probe": {
                "exec_": {"command": ["sh", "-c", f"ls {sidecar.ready_file or f'{sidecar.socket_dir}/*'}"]},
                "period_seconds": 1,
                "timeout_seconds": 5,
                "failure_threshold": self._run.start_timeout,
            },
            "volume_mounts": mounts,
        }

    def _main(self) -> ContainerArgsDict:
        settings, run, transport = self._settings, self._run, self._transport
        machine, directed = settings.machine_of(run), settings.is_directed(run)
        env = {**machine.transport.env, **machine.env} if isinstance(run, NcclTestsRun) else {}
        if self._images.plugin and "NCCL_LIB_DIR" in env:
            env["NCCL_LIB_DIR"] = f"{plans.POD_PLUGIN_DIR}/lib64"
        main: ContainerArgsDict = {
            **container(settings, MAIN, self._images.main),
            "command": [*RUNNER, "stand_by" if directed else "join"],
            "env": [
                *variables({**env, "PEER_DOMAIN": run.name}),
                _field("NODE_NAME", "spec.nodeName"),
                _field("POD_IP", "status.podIP"),
            ],
            "resources": {"limits": limits(settings, run)},
            "security_context": {"privileged": run.privileged, "capabilities": {"add": list(transport.capabilities)}},
            "volume_mounts": self._main_mounts(),
        }
        if directed:
            main["readiness_probe"] = {"tcp_socket": {"port": SSH_PORT}, "period_seconds": 1, "failure_threshold": 30}
        return main

    def _main_mounts(self) -> list[VolumeMountArgsDict]:
        volumes, transport = self._volumes, self._transport
        shared_memory = self._settings.machine_of(self._run).transport.shared_memory
        mounts = [
            *self._runner_mounts(),
            volumes.mount({"name": "key", "secret": {"secret_name": SSH_SECRET, "default_mode": 0o400}}, KEY_DIR),
            volumes.mount({"name": "shm", "empty_dir": {"medium": "Memory", "size_limit": shared_memory}}, "/dev/shm"),
        ]
        own_gib = self._images.plugin and transport is RDMA
        mounts += [
            volumes.scratch("plugin", at) if own_gib and at == GIB_DIR else volumes.host(path, at)
            for path, at in transport.host_mounts.items()
        ]
        if self._images.plugin:
            mounts.append(volumes.scratch("plugin", plans.POD_PLUGIN_DIR))
        if transport.sidecar and transport.sidecar.socket_dir:
            # The TCPX plugin looks for the sidecar's sockets here.
            mounts.append(volumes.scratch("sockets", "/tmp"))
        if isinstance(self._run, NcclRun) and self._run.telemetry:
            attributes = {"bucketName": self._bucket, "mountOptions": f"only-dir={self._settings.stack}/traces"}
            csi: VolumeArgsDict = {
                "name": "traces",
                "csi": {"driver": "gcsfuse.csi.storage.gke.io", "volume_attributes": attributes},
            }
            mounts.append(volumes.mount(csi, TRACES_DIR))
        return mounts

    def _runner_mounts(self) -> list[VolumeMountArgsDict]:
        plan: VolumeArgsDict = {"name": "plan", "config_map": {"name": self._job}}
        if self._settings.runs_hold_secrets:
            plan = {"name": "plan", "secret": {"secret_name": self._job}}
        return [
            self._volumes.mount({"name": "runner", "config_map": {"name": RUNNER_CONFIG_MAP}}, RUNNER_DIR),
            self._volumes.mount(plan, PLAN_FILE.parent),
            self._volumes.scratch("work", WORK_DIR),
        ]


def _field(name: str, path: str) -> EnvVarArgsDict:
    return {"name": name, "value_from": {"field_ref": {"field_path": path}}}
