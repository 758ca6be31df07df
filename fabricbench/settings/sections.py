"""The sections of a stack's settings, other than its pools and runs. Components check their arguments with them too."""

import re
from typing import Annotated, Any, Self

from pydantic import model_validator

from fabricbench.hardware.machines import DEFAULT_GKE_VERSION
from fabricbench.schema.fields import Cidr, CommaList, Image, Section, Text, Url, Version, digest, dns_label, shaped

SYSTEM_POOL = "system"
MAX_SYSTEM_NODES = 10
MAX_CRON_JOB_NAME = 52
# A service account's id holds 30 characters, and ours ends in "-nodes".
_MAX_PREFIX = 24

Name = Annotated[str, dns_label(63)]
# What both Google and Kubernetes take as a label.
_LABEL = "at most 63 lower-case letters and digits, with - and _ between them"
_LabelKey = Annotated[str, shaped(r"[a-z]([-_a-z0-9]{0,61}[a-z0-9])?", _LABEL)]
_LabelValue = Annotated[Text, shaped(r"([a-z0-9]([-_a-z0-9]{0,61}[a-z0-9])?)?", _LABEL)]
Project = Annotated[str, shaped(r"([a-z0-9.-]+:)?[a-z][-a-z0-9]{0,29}", "a project's id, not its name")]
_KEY = r"projects/[^/]+/locations/[^/]+/keyRings/[^/]+/cryptoKeys/[^/]+"
BucketName = Annotated[str, shaped(r"[a-z0-9][-_.a-z0-9]{1,61}[a-z0-9]", "a bucket's name")]
KmsKey = Annotated[str, shaped(_KEY, "projects/P/locations/REGION/keyRings/R/cryptoKeys/K")]
Labels = dict[_LabelKey, _LabelValue]
Prefix = Annotated[str, dns_label(_MAX_PREFIX)]
Registry = Annotated[str, shaped(r"[\w.-]+(:\d+)?(/[\w.-]+)*/?", "a host and path")]
ServiceAccount = Annotated[str, shaped(r"[^@\s]+@[^@\s]+", "an account's email address")]


def prefix_for(name: str) -> str:
    """Different names give different prefixes, so that their stacks can share a project."""
    exact = f"fb-{name}"
    safe = re.sub(r"[^a-z0-9]+", "-", exact.lower()).strip("-")
    if safe == exact and len(safe) <= _MAX_PREFIX:
        return safe
    return f"{safe[: _MAX_PREFIX - 6].rstrip('-')}-{digest(name)[:5]}"


class Cluster(Section):
    version: Version = DEFAULT_GKE_VERSION
    """The lowest GKE version. Without it the Regular channel chooses, and the rules assume at least this one."""
    authorized_cidrs: Annotated[tuple[Cidr, ...], CommaList] = ()
    """Also open the IP endpoint, to these ranges. Without them there is only the IAM-guarded DNS endpoint."""
    service_account: ServiceAccount | None = None
    """An existing account for the nodes. Without it, one is made."""


class Network(Section):
    vpc: Name | None = None
    """An existing primary VPC. Without it, one is made."""
    host_project: Project | None = None
    """The project that owns `vpc`, if it is a Shared VPC."""
    subnet: Name | None = None
    """The subnet of `vpc` for the nodes."""
    pods_range: Name = "pods"
    """The name of the subnet's secondary range for pods."""
    services_range: Name = "services"
    """The name of the subnet's secondary range for Services."""
    nat: bool | None = None
    """Create Cloud NAT. Without it, only on a VPC that the stack makes."""
    nodes_cidr: Cidr = "10.0.0.0/18"
    """The primary subnet."""
    pods_cidr: Cidr = "10.16.0.0/12"
    """Pods take a /24 on each node."""
    services_cidr: Cidr = "10.0.64.0/20"
    """Services."""
    gpu_cidr: Cidr = "10.64.0.0/12"
    """Cut into 256 equal parts for the GPU subnets."""

    @property
    def has_nat(self) -> bool:
        return not self.vpc if self.nat is None else self.nat

    @property
    def primary_ranges(self) -> dict[str, str]:
        """By their keys. An existing VPC has its own."""
        if self.vpc:
            return {}
        return {"nodesCidr": self.nodes_cidr, "podsCidr": self.pods_cidr, "servicesCidr": self.services_cidr}


class ExistingCluster(Section):
    kubeconfig: Text | None = None
    """A kubeconfig's path. Without it, the usual one."""
    context: Text
    """Required, so that switching contexts never moves the stack to another cluster."""
    namespace: Name | None = None
    """Use this namespace, which exists and stays. Without it, one is made."""
    install_node_software: bool = False
    """Install the NCCL plugin and the device injector on the pools."""


class Collector(Section):
    index_url: Url | None = None
    """Where each tick gets its wheels. Without it, PyPI."""
    image: Image | None = None
    """An image built from our Dockerfile, which has the wheels, so that a tick needs no index."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.index_url and self.image:
            raise ValueError("an image has its wheels, and asks no index. Remove image or indexUrl.")
        return self


class Bucket(Section):
    name: BucketName | None = None
    """The bucket. One that the stack creates may leave it out and gets a random suffix."""
    create: bool = False
    """Create it. It is kept at `destroy`."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"name": data.removeprefix("gs://").rstrip("/")} if isinstance(data, str) else data


class PullSecret(Section):
    name: Name
    """The Secret's name."""
    docker_config_json: Text | None = None
    """Its content; set it with `--secret`. Without it, someone else puts the Secret in each namespace."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data
