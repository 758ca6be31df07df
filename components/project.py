"""The project's APIs."""

import pulumi
import pulumi_gcp as gcp

APIS = ("compute", "container", "iam")


class ProjectApis(pulumi.ComponentResource):
    def __init__(self, name: str) -> None:
        super().__init__("fabricbench:gcp:ProjectApis", name)
        for api in APIS:
            # Other stacks and other people use the project too.
            gcp.projects.Service(
                api, service=f"{api}.googleapis.com", disable_on_destroy=False, opts=pulumi.ResourceOptions(parent=self)
            )
        self.register_outputs({})
