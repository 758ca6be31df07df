"""A Pulumi program's Google resources, as blocks of a Terraform configuration by address."""

import asyncio
import contextvars
import logging
import re
from datetime import UTC, datetime

import pulumi
from conftest import settings_of
from local_api import NUMBER
from pulumi.runtime import mocks, settings
from pulumi.runtime.stack import wait_for_rpcs

import stacks
from fabricbench.deadlines import deadline_after
from fabricbench.plan.graph import _Recorder

PROJECT = "test-project"
_TYPES = {
    "cloudscheduler/job": "cloud_scheduler_job",
    "projects/service": "project_service",
    "projects/iAMMember": "project_iam_member",
    "serviceaccount/account": "service_account",
    "storage/bucketIAMMember": "storage_bucket_iam_member",
}
# Pulumi makes a repeated block's name plural.
_REPEATED = {
    *("allows", "secondary_ip_ranges", "subnetworks", "maintenance_exclusions", "guest_accelerators", "taints"),
    "source_ip_ranges_to_nats",
}
_MAPS = ("labels", "resourceLabels", "metadata")
# Far enough off never to have passed. Only the schedule reaches Google, and that has no year.
_SET_AT = datetime(2999, 1, 31, 9, 30, tzinfo=UTC).timestamp()


def snake(name):
    name = re.sub(r"[A-Z]", lambda letter: f"_{letter[0].lower()}", name)
    return name.removesuffix("s") if name in _REPEATED else name


def address(stack, type_, name):
    path = type_.split(":")[1]
    return f"google_{_TYPES.get(path, snake(path).replace('/', '_'))}.{stack}_{name.replace('.', '_')}"


class _References(pulumi.runtime.Mocks):
    """An id is Terraform's expression for it, so that the provider meets its own ids. The rest echoes the inputs."""

    def __init__(self, stack, project):
        self._stack, self._project = stack, project

    def new_resource(self, args):
        if args.typ.endswith(":Deadline"):
            return args.name, {"expires": deadline_after(args.inputs["ttl"], _SET_AT)}
        if not args.typ.startswith("gcp:"):
            return args.name, dict(args.inputs) if args.typ.startswith("pulumi:providers:") else {}
        state = {"name": args.name, **args.inputs}
        if account := args.inputs.get("accountId"):
            email = f"{account}@{self._project}.iam.gserviceaccount.com"
            state |= {"email": email, "member": f"serviceAccount:{email}"}
        return f"${{{address(self._stack, args.typ, args.name)}.id}}", state

    def call(self, args):
        return {"number": NUMBER}, []


def run_program(answers, stack, config, program):
    """What the program returns, and the resources that it registers."""
    monitor = _Recorder(answers)

    async def run():
        settings.set_root_resource(None)
        mocks.set_mocks(answers, "fabricbench", stack, True, logging.Logger("quiet", logging.ERROR), monitor)
        pulumi.runtime.set_all_config(config)
        returned = program()
        await wait_for_rpcs()
        return returned

    return contextvars.copy_context().run(asyncio.run, run()), monitor.notes


def graph_of(stack, program, config):
    """The program's Google resources by address, each as `plan --json` would list it."""
    _, resources = run_program(_References(stack, config["gcp:project"]), stack, config, program)
    google = [each for each in resources if each["type"].startswith("gcp:")]
    return {address(stack, each["type"], each["name"]): each for each in google}


def graph_of_settings(chosen):
    return graph_of(chosen.stack, lambda: stacks.build(chosen), {"gcp:project": chosen.project})


def graph_of_keys(stack, keys):
    return graph_of_settings(settings_of(stack, **keys))


def blocks_of(graph):
    addresses = {each["urn"]: at for at, each in graph.items()}
    blocks = {at: _convert(each["inputs"]) for at, each in graph.items()}
    for at, each in graph.items():
        blocks[at]["depends_on"] = [addresses[urn] for urn in each["dependencies"] if urn in addresses]
        ignored = [_attribute(path) for path in each["options"].get("ignoreChanges", ())]
        blocks[at]["lifecycle"] = {"ignore_changes": ignored}
        if each["type"].endswith((":Bucket", ":Job")):
            # Pulumi would add a random suffix.
            blocks[at].setdefault("name", each["name"])
    return blocks


def _attribute(path):
    """Terraform has a list of one wherever Pulumi has a nested object."""
    return "[0].".join(map(snake, path.split(".")))


def _convert(value, key=""):
    if isinstance(value, list):
        return [_convert(item) for item in value]
    if isinstance(value, dict) and key not in _MAPS:
        return {snake(name): _convert(item, name) for name, item in value.items()}
    return value
