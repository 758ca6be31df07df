"""What all of our Kubernetes objects have in common."""

import shlex
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import pulumi
import pulumi_kubernetes as k8s
from pulumi_kubernetes.meta.v1 import ObjectMetaArgsDict

# Waiting is left to collectors, which can say what never came and can do without a broken node.
NO_WAIT = {"pulumi.com/skipAwait": "true"}


class PullSecretArgs(TypedDict):
    name: str
    """The Secret's name."""
    docker_config_json: NotRequired[pulumi.Input[str]]
    """Its content. Without it, someone else puts the Secret in each namespace."""


class NamespaceOptions(TypedDict, total=False):
    labels: Mapping[str, str]
    """Put on the Kubernetes objects."""
    image_pull_secrets: Sequence[PullSecretArgs]
    """For the pods' images."""


def provider_for(
    name: str, kubeconfig: pulumi.Input[str], context: pulumi.Input[str], opts: pulumi.ResourceOptions | None = None
) -> k8s.Provider:
    """For someone else's cluster. An empty `kubeconfig` is the usual one, and an empty `context` its current one."""
    return k8s.Provider(
        name,
        kubeconfig=kubeconfig or None,
        context=context or None,
        # The same context in a file at another path, such as a colleague's, is the same cluster.
        cluster_identifier=context or None,
        # A later release's runner then reaches the cluster without replacing anything.
        enable_config_map_mutable=True,
        opts=opts,
    )


def kubectl_for(where: Mapping[str, str]) -> str:
    """`where` has the namespace, kubeconfig and context. For a kubeconfig's text, kubectl's own has to do."""
    is_text = where["kubeconfig"].startswith("{") or "\n" in where["kubeconfig"]
    flags = [] if is_text else [f"--{flag}={where[flag]}" for flag in ("kubeconfig", "context") if where[flag]]
    return shlex.join(["kubectl", *flags, "--namespace", where["namespace"]])


def prefixed(prefix: str | None, name: str) -> str:
    return f"{prefix}-{name}" if prefix else name


def metadata(
    name: pulumi.Input[str],
    labels: Mapping[str, str] | None,
    namespace: pulumi.Input[str] | None = None,
    annotations: Mapping[str, str] | None = None,
) -> ObjectMetaArgsDict:
    described = ObjectMetaArgsDict(name=name)
    if labels:
        described["labels"] = labels
    if namespace:
        described["namespace"] = namespace
    if annotations:
        described["annotations"] = annotations
    return described


def create_pull_secrets(
    name: str, namespace: str, options: NamespaceOptions, opts: pulumi.ResourceOptions
) -> list[pulumi.Resource]:
    """A pod can only use a Secret of its own namespace, so each namespace gets a copy."""
    return [
        k8s.core.v1.Secret(
            f"{name}-pull-{secret['name']}",
            metadata=metadata(secret["name"], options.get("labels"), namespace),
            type="kubernetes.io/dockerconfigjson",
            string_data={".dockerconfigjson": secret["docker_config_json"]},
            opts=opts,
        )
        for secret in options.get("image_pull_secrets", ())
        if secret.get("docker_config_json")
    ]


def pull_secret_names(options: NamespaceOptions) -> list[str]:
    return [secret["name"] for secret in options.get("image_pull_secrets", ())]
