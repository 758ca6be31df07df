"""Every image and chart that a stack pulls, and where each comes from under `imageRegistry`."""

from dataclasses import dataclass

from fabricbench.settings import Pool, Run, Settings
from fabricbench.settings.runs import NcclTestsRun, OsuRun
from fabricbench.transports import TCP, TCPXO

PAUSE = "gke.gcr.io/pause:3.8"
HOST_SHELL = "docker.io/library/ubuntu:22.04"
PYTHON = "docker.io/library/python:3.12.11-alpine3.22"
INJECTOR = (
    "gcr.io/gke-release/nri-device-injector@sha256:6e79483d52abdc28454bf186320b10a56b0f117a10e8d65d5c74dbb821a76970"
)
# Part of the node image, so it is never pulled and never mirrored.
DRIVER_INSTALLER = "cos-nvidia-installer:fixed"
# Holds Flux, HPC-X with the OSU binaries, and Open MPI.
OSU = "ghcr.io/converged-computing/azurehpc:flux-slim"
OSU_BIN_DIR = "/opt/hpcx-v2.19-gcc-mlnx_ofed-ubuntu22.04-cuda12-x86_64/hpcx-rebuild/tests/osu-micro-benchmarks"
FLUX_VIEW = "ghcr.io/converged-computing/flux-view-ubuntu:tag-jammy"
KUEUE_CHART = "registry.k8s.io/kueue/charts/kueue:0.17.1"
KUEUE = "registry.k8s.io/kueue/kueue:v0.17.1"
FLUX_CHART = "ghcr.io/flux-framework/flux-operator-helm/chart:0.1.0"
FLUX_OPERATOR = "ghcr.io/flux-framework/flux-operator:latest"


def mirrored(settings: Settings, image: str) -> str:
    """The same path under the mirror, with the original host left out."""
    mirror = (settings.image_registry or "").rstrip("/")
    if not mirror or image.startswith(f"{mirror}/"):
        return image
    host, slash, path = image.partition("/")
    if not slash:
        return f"{mirror}/library/{image}"
    return f"{mirror}/{path if '.' in host or ':' in host or host == 'localhost' else image}"


def split_tag(image: str) -> tuple[str, str]:
    name = image.partition("@")[0]
    repository, colon, tag = name.rpartition(":")
    return (repository, tag) if colon and "/" not in tag else (name, "latest")


@dataclass(frozen=True)
class RunImages:
    main: str
    # Prepares the pod, and lends its Python to a main image that may have none.
    prepare: str
    plugin: str | None
    sidecar: str | None


def run_images(settings: Settings, run: Run) -> RunImages:
    """Before mirroring."""
    transport = settings.machine_of(run).transport
    if not isinstance(run, NcclTestsRun):
        return RunImages(run.image or (OSU if isinstance(run, OsuRun) else TCP.test_image), PYTHON, None, None)
    main = run.image or transport.test_image
    has_python = main == transport.test_image and transport.test_image_has_python
    sidecar = None
    if transport.sidecar:
        repository, usual = split_tag(transport.sidecar.image)
        partner = transport.sidecar.pairs.get(split_tag(run.plugin_image or "")[1], usual)
        sidecar = run.sidecar_image or f"{repository}:{partner}"
    return RunImages(main, main if has_python else PYTHON, run.plugin_image, sidecar)


def needs_injector(pool: Pool) -> bool:
    return pool.machine.transport.sidecar is not None or pool.machine.fractional


def pulled_by(settings: Settings) -> list[str]:
    """Images and charts, before mirroring."""
    if settings.slurm:
        return sorted({run.image for run in settings.runs if run.image})
    images: list[str | None] = []
    for pool in settings.pools.values() if settings.installs_node_software else ():
        transport = pool.machine.transport
        images.append(transport.plugin_image)
        images.append(PAUSE if transport.plugin_image or pool.driver == "installer" else None)
        images.append(HOST_SHELL if transport is TCPXO else None)
        images.append(INJECTOR if needs_injector(pool) else None)
    for run in settings.runs:
        used = run_images(settings, run)
        helper = FLUX_VIEW if settings.launcher_of(run) == "flux" else used.prepare
        images += [used.main, helper, used.plugin, used.sidecar]
    if settings.installs_kueue:
        images += [KUEUE_CHART, KUEUE]
    if settings.installs_flux_operator:
        images += [FLUX_CHART, settings.flux_operator_image or FLUX_OPERATOR]
    return sorted({image for image in images if image})
