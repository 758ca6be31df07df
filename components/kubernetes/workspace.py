"""A namespace with what all of its runs share: the runner, the SSH key and the pull secrets."""

from functools import partial
from pathlib import Path

import pulumi
import pulumi_kubernetes as k8s

from fabricbench import runner
from fabricbench.providers import SshKeyProvider
from fabricbench.schema.problem import Problem

from ..checker import Checker
from ..component import Component, default_prefix
from .objects import NamespaceOptions, create_pull_secrets, metadata, prefixed

RUNNER_CONFIG_MAP = "runner"
SSH_SECRET = "ssh-key"
SERVICE_ACCOUNT = "runner"


class SshKey(pulumi.dynamic.Resource, module="fabricbench", name="SshKey"):
    private: pulumi.Output[str]
    public: pulumi.Output[str]

    def __init__(self, name: str, opts: pulumi.ResourceOptions) -> None:
        opts = opts.merge(pulumi.ResourceOptions(additional_secret_outputs=["private"]))
        super().__init__(SshKeyProvider(), name, {"trigger": "ed25519", "private": None, "public": None}, opts)


class WorkspaceArgs(NamespaceOptions, total=False):
    namespace: str
    """The namespace to create. Without it, `fb-` and the stack's and the component's names."""
    create: bool
    """Without it, true. Otherwise `namespace` names one that exists, and stays."""
    prefix: str
    """Starts the names of its objects, where a namespace has others'. Give its runs the same."""
    ssh: bool
    """Make the key that `mpirun` needs. Without it, true."""


class Workspace(Component):
    """A namespace for runs. A run that is given none makes its own. Flux runs need one apart from other runs."""

    namespace: pulumi.Output[str]
    """For a run's `namespace`."""

    def __init__(self, name: str, args: WorkspaceArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check = Checker(self, name)
        args = check.arguments(args, WorkspaceArgs)
        if not args.get("create", True) and "namespace" not in args:
            check.refuse([Problem("namespace", None, "is required with create=False. Add it.")])
        super().__init__("fabricbench:kubernetes:Workspace", name, opts)
        namespace, labels = args.get("namespace") or default_prefix(name), args.get("labels")
        self.namespace, inside = pulumi.Output.from_input(namespace), self._child()
        if args.get("create", True):
            created = k8s.core.v1.Namespace(name, metadata=metadata(namespace, labels), opts=inside)
            # Not on the Secrets too: replacing one of those would then replace every Job.
            self.namespace, inside = created.urn.apply(lambda _: namespace), self._child(depends_on=[created])
        own = partial(prefixed, args.get("prefix"))
        k8s.core.v1.ConfigMap(
            name, metadata=metadata(own(RUNNER_CONFIG_MAP), labels, namespace), data=runner_files(), opts=inside
        )
        k8s.core.v1.ServiceAccount(
            name,
            metadata=metadata(own(SERVICE_ACCOUNT), labels, namespace),
            automount_service_account_token=False,
            opts=inside,
        )
        create_pull_secrets(name, namespace, args, inside)
        if args.get("ssh", True):
            key = SshKey(name, self._child())
            k8s.core.v1.Secret(
                name,
                metadata=metadata(own(SSH_SECRET), labels, namespace),
                string_data={"id": key.private, "id.pub": key.public},
                opts=inside,
            )
        self.register_outputs({"namespace": self.namespace})


def runner_files() -> dict[str, str]:
    """A MiniCluster lists these, so one more would replace it. What Flux does not need goes in a subfolder."""
    files = sorted(Path(runner.__file__).parent.iterdir())
    return {file.name: file.read_text() for file in files if file.suffix in (".py", ".sh")}
