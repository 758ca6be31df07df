"""Where things are inside the sandbox."""

import os
from pathlib import Path

HOME = Path("/rehearsal")
PROJECT = HOME / "project"
# One JSON file for each Google resource that exists.
CLOUD = HOME / "cloud"
# One file for each fault that is switched on. Pods see the folder too.
FAULTS = HOME / "faults"
BIN = HOME / "bin"
# On Slurm, the site's own Python with PyTorch.
SITE_PYTHON = BIN / "pytorch-python"
CERTIFICATE = HOME / "cluster.pem"
KUBECONFIG = HOME / "kubeconfig"
IMAGES = HOME / "images.tar"
BUCKETS = HOME / "buckets"
READY = HOME / "ready"

STAND_INS = Path(__file__).resolve().with_name("standins")
STARTUP = STAND_INS.with_name("startup")
SYSTEM_DIRS = ("/usr", "/bin", "/sbin", "/lib", "/lib64")
GATEWAY = "10.77.0.1"
# The API server as pods find it. There is no kube-proxy, so the gateway itself has this address.
SERVICES, API_SERVICE = "10.79.0.0/16", "10.79.0.1"
ENDPOINT = "gke.rehearsal.test"
GOOGLE_APIS_PORT = 8080
INDEX_PORT = 8090
INDEX_URL = f"http://{GATEWAY}:{INDEX_PORT}/simple/"
TOKEN = "rehearsal"
SLURM_NODES = ("node0", "node1")


def tools() -> Path:
    return Path(os.environ["REHEARSAL_TOOLS"])


def wheels() -> Path:
    """Only a stack with a schedule has them."""
    return Path(os.environ["REHEARSAL_WHEELS"])


def node_name(pool: str, index: int) -> str:
    return f"gke-{pool}-{index}"


def fault(name: str) -> list[str] | None:
    """The fault's words, such as the nodes it applies to, or None if it is off."""
    try:
        return (FAULTS / name).read_text().split()
    except FileNotFoundError:
        return None
