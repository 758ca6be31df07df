"""Where logs, results and traces are kept."""

from collections.abc import Mapping
from typing import TypedDict

import pulumi
import pulumi_gcp as gcp

from fabricbench.schema.problem import Problem
from fabricbench.settings.sections import Bucket

from ..checker import Checker
from ..component import Component
from ..kubernetes.workspace import SERVICE_ACCOUNT
from .project import project_of


class ResultsBucketArgs(TypedDict, total=False):
    bucket_name: str
    """Without it, a new bucket is named after the component, with a random suffix."""
    create: bool
    """Without it, true. Otherwise `bucket_name` names one that exists."""
    region: str
    """Where to create it."""
    kms_key: pulumi.Input[str]
    """A customer-managed key. Without it, Google's."""
    labels: Mapping[str, str]
    """Put on the bucket."""
    project: pulumi.Input[str]
    """The provider's project. Without it, the provider is asked."""


class ResultsBucket(Component):
    """A Cloud Storage bucket for runs. One that it creates is kept at `destroy`.

    A run with `telemetry` writes to it from its pods. Give that run a `Workspace`, and let it depend on what
    `bucket.let_pods_write(workspace.namespace, cluster)` returns. Give each further grant a `name`.
    A run with a `schedule` needs the same, with `account` set to its name and `-tick`.
    """

    name: pulumi.Output[str]
    """For a run's `bucket`."""

    def __init__(self, name: str, args: ResultsBucketArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check = Checker(self, name)
        args = check.arguments(args, ResultsBucketArgs)
        bucket = check.section(Bucket, {"name": args.get("bucket_name"), "create": args.get("create", True)})
        if (needed := "region" if bucket.create else "bucket_name") not in args:
            check.refuse([Problem(needed, None, f"is required with create={bucket.create}. Add it.")])
        super().__init__("fabricbench:gcp:ResultsBucket", name, opts)
        self._project = args.get("project")
        self.name = pulumi.Output.from_input(bucket.name or "")
        if bucket.create:
            self.name = gcp.storage.Bucket(
                name,
                name=bucket.name,
                location=args["region"].upper(),
                uniform_bucket_level_access=True,
                public_access_prevention="enforced",
                encryption={"default_kms_key_name": args["kms_key"]} if "kms_key" in args else None,
                labels=args.get("labels"),
                opts=self._child(retain_on_delete=True),
            ).name
        self.register_outputs({"name": self.name})

    def let_pods_write(
        self, namespace: pulumi.Input[str], cluster: pulumi.Resource, name: str = "traces", account: str | None = None
    ) -> pulumi.Resource:
        """It waits for the cluster, since the identity pool exists only once one has used it."""
        project = self._project or project_of(self)
        member = pulumi.Output.format(
            "principal://iam.googleapis.com/projects/{number}/locations/global/workloadIdentityPools/"
            "{project}.svc.id.goog/subject/ns/{namespace}/sa/{account}",
            number=gcp.organizations.get_project_output(project, pulumi.InvokeOptions(parent=self)).number,
            project=project,
            namespace=namespace,
            account=account or SERVICE_ACCOUNT,
        )
        return gcp.storage.BucketIAMMember(
            f"{self.pulumi_resource_name}-{name}",
            bucket=self.name,
            # A tick only adds files. Cloud Storage FUSE also lists and replaces them.
            role="roles/storage.objectCreator" if account else "roles/storage.objectUser",
            member=member,
            opts=self._child(depends_on=[cluster]),
        )
