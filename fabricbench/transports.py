"""The ways GPUs reach each other between nodes, and the vendor software that each one needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_VENDOR = "us-docker.pkg.dev/gce-ai-infra"
DRIVER_DIR_ON_HOST = "/home/kubernetes/bin/nvidia"
DRIVER_DIR = "/usr/local/nvidia"
LIBRARY_DIR = f"{DRIVER_DIR}/lib64"
GIB_DIR_ON_HOST = "/home/kubernetes/bin/gib"
GIB_DIR = "/usr/local/gib"
APERTURE_DIR = "/dev/aperture_devices"
# Our installer writes this last, so a pod never starts on a half-copied plugin.
INSTALLED_MARKER = ".fabricbench-installed"

_GPU_DEVICES = (*(f"/dev/nvidia{index}" for index in range(8)), "/dev/nvidiactl", "/dev/nvidia-uvm")


@dataclass(frozen=True)
class Sidecar:
    """The receive data path manager (RxDM), which must run beside every GPUDirect-TCP workload."""

    name: str
    image: str
    program: tuple[str, ...]
    flags: tuple[str, ...]
    capabilities: tuple[str, ...]
    devices: tuple[str, ...]
    # Plugin and sidecar are released as pairs: plugin tag to sidecar tag.
    pairs: Mapping[str, str]
    ready_file: str | None = None
    socket_dir: str | None = None


@dataclass(frozen=True)
class Transport:
    name: str
    test_image: str
    bin_dir: str
    mtu: int
    shared_memory: str
    # How the name in NCCL's "Using network" line starts. None where plain sockets are right.
    nccl_network: str | None = None
    test_image_has_python: bool = False
    plugin_image: str | None = None
    # Where the plugin image's installer leaves its files.
    staging_dir: str = ""
    # A shell script, shipped with the plugin, that sets the NCCL variables it was qualified with.
    profile: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    cpus: str | None = None
    host_mounts: Mapping[str, str] = field(default_factory=dict)
    capabilities: tuple[str, ...] = ()
    sidecar: Sidecar | None = None
    # The GKE Network that carries each rail, in node pool order.
    rails: tuple[str, ...] = ()


TCP = Transport(
    name="TCP",
    test_image="ghcr.io/coreweave/nccl-tests:12.9.1-devel-ubuntu24.04-nccl2.30.4-1-2eedd7c",
    bin_dir="/opt/nccl-tests/build",
    mtu=8896,
    shared_memory="2Gi",
    env={"NCCL_SOCKET_IFNAME": "eth0"},
)

_TCPX_PLUGIN = f"{_VENDOR}/gpudirect-tcpx/nccl-plugin-gpudirecttcpx-dev:v3.1.9"
TCPX = Transport(
    name="TCPX",
    nccl_network="GPUDirectTCPX",
    test_image=_TCPX_PLUGIN,
    plugin_image=_TCPX_PLUGIN,
    staging_dir="/var/lib/tcpx",
    bin_dir="/third_party/nccl-tests-mpi/build",
    mtu=8244,
    shared_memory="128Gi",
    env={
        "NCCL_SOCKET_IFNAME": "eth0",
        "NCCL_ALGO": "Ring,Tree",
        "NCCL_PROTO": "Simple",
        "NCCL_CROSS_NIC": "0",
        "NCCL_NET_GDR_LEVEL": "PIX",
        "NCCL_P2P_PXN_LEVEL": "0",
        "NCCL_DYNAMIC_CHUNK_SIZE": "524288",
        "NCCL_P2P_NET_CHUNKSIZE": "524288",
        "NCCL_P2P_PCI_CHUNKSIZE": "524288",
        "NCCL_P2P_NVL_CHUNKSIZE": "1048576",
        "NCCL_BUFFSIZE": "4194304",
        "NCCL_NSOCKS_PERTHREAD": "4",
        "NCCL_SOCKET_NTHREADS": "1",
        "NCCL_GPUDIRECTTCPX_CTRL_DEV": "eth0",
        "NCCL_GPUDIRECTTCPX_SOCKET_IFNAME": "eth1,eth2,eth3,eth4",
        "NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS": "500000",
        "NCCL_GPUDIRECTTCPX_TX_BINDINGS": ("eth1:8-21,112-125;eth2:8-21,112-125;eth3:60-73,164-177;eth4:60-73,164-177"),
        "NCCL_GPUDIRECTTCPX_RX_BINDINGS": (
            "eth1:22-35,126-139;eth2:22-35,126-139;eth3:74-87,178-191;eth4:74-87,178-191"
        ),
    },
    cpus="0-7,104-111,52-59,156-163",
    host_mounts={f"{DRIVER_DIR_ON_HOST}/lib64": LIBRARY_DIR},
    capabilities=("IPC_LOCK",),
    sidecar=Sidecar(
        name="tcpx-daemon",
        image=f"{_VENDOR}/gpudirect-tcpx/tcpgpudmarxd-dev:v2.0.12",
        program=("/tcpgpudmarxd/build/app/tcpgpudmarxd",),
        flags=(
            *("--gpu_nic_preset", "a3vm"),
            *("--gpu_shmem_type", "fd"),
            *("--uds_path", "/run/tcpx"),
            *("--setup_param", "--verbose 128 2 0"),
        ),
        capabilities=("NET_ADMIN",),
        devices=_GPU_DEVICES,
        pairs={"v3.1.9": "v2.0.12", "v3.1.12": "v2.0.15"},
        socket_dir="/run/tcpx",
    ),
    rails=tuple(f"vpc{number}" for number in range(1, 5)),
)

_TCPXO_PLUGIN = f"{_VENDOR}/gpudirect-tcpxo/nccl-plugin-gpudirecttcpx-dev:v1.0.15"
TCPXO = Transport(
    name="TCPXO",
    nccl_network="FasTrak",
    test_image=_TCPXO_PLUGIN,
    test_image_has_python=True,
    plugin_image=_TCPXO_PLUGIN,
    staging_dir="/var/lib/tcpxo",
    # Its neighbour without "-mpi" holds binaries whose ranks never join.
    bin_dir="/third_party/nccl-tests-mpi/build",
    mtu=8244,
    shared_memory="128Gi",
    profile=f"{LIBRARY_DIR}/nccl-env-profile.sh",
    env={"NCCL_LIB_DIR": LIBRARY_DIR, "NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY": APERTURE_DIR},
    cpus="32-63",
    host_mounts={f"{DRIVER_DIR_ON_HOST}/lib64": LIBRARY_DIR, APERTURE_DIR: APERTURE_DIR},
    sidecar=Sidecar(
        name="tcpxo-daemon",
        image=f"{_VENDOR}/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21",
        program=("bash", "/fts/entrypoint_rxdm_container.sh"),
        flags=("--num_hops=2",),
        capabilities=("NET_ADMIN", "NET_BIND_SERVICE"),
        devices=(*_GPU_DEVICES, "/dev/dmabuf_import_helper"),
        pairs={"v1.0.15": "v1.0.21", "v1.0.14": "v1.0.20", "v1.0.12": "v1.0.18", "v1.0.11": "v1.0.17"},
        ready_file="/run/health-check",
    ),
    rails=tuple(f"vpc{number}" for number in range(1, 9)),
)

RDMA = Transport(
    name="gIB",
    nccl_network="gIB",
    test_image=f"{_VENDOR}/gpudirect-gib/nccl-plugin-gib-diagnostic:v1.1.0",
    plugin_image=f"{_VENDOR}/gpudirect-gib/nccl-plugin-gib:v1.1.0",
    staging_dir="/var/lib/gib",
    bin_dir="/third_party/nccl-tests/build",
    mtu=8896,
    shared_memory="250Gi",
    profile=f"{GIB_DIR}/scripts/set_nccl_env.sh",
    env={"NCCL_NET": "gIB"},
    host_mounts={DRIVER_DIR_ON_HOST: DRIVER_DIR, GIB_DIR_ON_HOST: GIB_DIR},
    capabilities=("IPC_LOCK",),
    rails=tuple(f"rdma-{index}" for index in range(8)),
)
