"""Runs a few lines of a program under Pulumi's mocks, and keeps what they registered."""

import asyncio
import contextvars
import gc
import json
from dataclasses import dataclass

import pulumi
from google.protobuf.json_format import MessageToDict
from pulumi.runtime import mocks, rpc, settings
from pulumi.runtime.stack import wait_for_rpcs

ZONE = "us-central1-b"
PROJECT = "team-project"


@dataclass
class Registered:
    urn: str
    type: str
    name: str
    inputs: dict
    request: object


class Cloud(pulumi.runtime.Mocks):
    def __init__(self, result):
        self._result = result

    def new_resource(self, args):
        state, kind = dict(args.inputs), args.typ.rpartition(":")[2]
        if "metadata" in state:
            state["metadata"] = {**state["metadata"], "uid": "uid"}
        if kind == "Collector":
            new = {"name": args.name, "verdict": "pass", "run_id": "9999", "context": {"job": state["job"]}}
            state["result"] = json.dumps(new | self._result)
        computed = {
            "Cluster": {"controlPlaneEndpointsConfig": {"dnsEndpointConfig": {"endpoint": f"{args.name}.example"}}},
            "Account": {"email": "nodes@example.com", "member": "serviceAccount:nodes@example.com"},
            "Bucket": {"name": state.get("name", f"{args.name}-1234")},
            "Deadline": {"expires": self._result.get("expires", "2999-03-04T05:06:00Z")},
            "SshKey": {"private": "private", "public": "public"},
            "SlurmLease": {"token": "token", "unreachable": ""},
        }
        return f"id-of-{args.name}", state | computed.get(kind, {})

    def call(self, args):
        return {"number": "1234"}, []


class Monitor(mocks.MockMonitor):
    def __init__(self, result):
        super().__init__(Cloud(result))
        self.registered, self.outputs = [], {}

    def make_urn(self, parent, type_, name):
        ancestors = parent.split("::")[2] + "$" if parent else ""
        return super().make_urn("", ancestors.removeprefix("pulumi:pulumi:Stack$") + type_, name)

    def RegisterResource(self, request):
        response = super().RegisterResource(request)
        if request.type != "pulumi:pulumi:Stack":
            inputs = revealed(MessageToDict(request.object))
            self.registered.append(Registered(response.urn, request.type, request.name, inputs, request))
        return response

    def all(self, kind):
        return sorted((each for each in self.registered if each.type.endswith(f":{kind}")), key=lambda each: each.name)

    def one(self, kind, name=None):
        (found,) = [each for each in self.all(kind) if name in (None, each.name)]
        return found


def revealed(value):
    if isinstance(value, dict):
        return revealed(value["value"]) if rpc.is_rpc_secret(value) else {k: revealed(v) for k, v in value.items()}
    return list(map(revealed, value)) if isinstance(value, list) else value


def run(program, result=None, config=None):
    """`program` may return a dict of Outputs. Each collector's result is a new pass, but for `result`."""
    monitor = Monitor(result or {})

    async def main():
        settings.set_root_resource(None)
        mocks.set_mocks(monitor.mocks, "team", "dev", False, monitor=monitor)
        pulumi.runtime.set_all_config({"gcp:project": PROJECT, "gcp:zone": ZONE} if config is None else config)
        try:
            if isinstance(outputs := program(), dict):
                pulumi.Output.from_input(outputs).apply(monitor.outputs.update)
        finally:
            await wait_for_rpcs()

    try:
        contextvars.copy_context().run(asyncio.run, main())
    except Exception:
        # What a program that failed left undone would fail the next one.
        settings.SETTINGS.outputs.clear()
        settings.SETTINGS.rpc_manager.clear()
        gc.collect()
        raise
    return monitor
