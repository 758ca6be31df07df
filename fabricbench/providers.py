"""The dynamic providers.

Pulumi stores this module's path and these class names in each stack's state and loads them again to delete,
so they are API. They hold no attributes and import their work late, so the rest of the code is free to move.
"""

import json
import secrets
import sys
from typing import Any

from pulumi.dynamic import CreateResult, DiffResult, ResourceProvider, UpdateResult

from fabricbench.errors import EnvironmentFailedError
from fabricbench.masking import Mask

Props = dict[str, Any]
# For a preview that knows that a trigger stays, but not its value.
SAME_TRIGGER = "(unchanged)"
# A collector is deleted just before its lease, in the same process. A lease that it has released then needs no answer
# from Slurm, which the stored way in may no longer get: a token in the wrapper expires, a login node goes.
_released_leases: set[str] = set()


class _OncePerTrigger(ResourceProvider):
    """Does its work again when `trigger` changes, and for no other change."""

    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: Props, _news: Props) -> DiffResult:
        changed = _news["trigger"] not in (SAME_TRIGGER, _olds["trigger"])
        return DiffResult(changes=changed, replaces=["trigger"] if changed else [], delete_before_replace=True)


class SshKeyProvider(_OncePerTrigger):
    def create(self, props: Props) -> CreateResult:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

        key = Ed25519PrivateKey.generate()
        private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
        public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
        return CreateResult(secrets.token_hex(4), {"trigger": props["trigger"], "private": private, "public": public})


class CollectorProvider(_OncePerTrigger):
    def create(self, props: Props) -> CreateResult:
        from fabricbench.collect.entry import collect_and_announce
        from fabricbench.v1.props import upgraded

        result = collect_and_announce(upgraded(props))
        outs = {"trigger": props["trigger"], "result": result.model_dump_json()}
        if result.context.get("slurm_released"):
            outs["released"] = props["token"]
        return CreateResult(result.run_id, outs)

    def delete(self, _id: str, _props: Props) -> None:
        if token := _props.get("released"):
            _released_leases.add(token)


class SlurmLeaseProvider(_OncePerTrigger):
    """In the state before anything is allocated, because a killed update records nothing and cleans up nothing."""

    def create(self, props: Props) -> CreateResult:
        from fabricbench.collect.slurm_cluster import Cluster

        token = f"fabricbench-{secrets.token_hex(12)}"
        # Nothing is allocated through a way in that does not work, so a mistyped host cannot block destroy.
        problem = Cluster.from_json(props["slurm"]).why_unreachable()
        outs = {"trigger": props["trigger"], "slurm": props["slurm"], "token": token, "unreachable": problem}
        return CreateResult(token, outs | {"secrets": props.get("secrets", [])})

    def delete(self, _id: str, _props: Props) -> None:
        from fabricbench.collect.slurm_cluster import Cluster

        _without_traceback()
        if _props["unreachable"] or _props["token"] in _released_leases:
            return
        try:
            Cluster.from_json(_props["slurm"]).release(_props["token"])
        except EnvironmentFailedError as error:
            # Pulumi masks today's secrets, and these may be yesterday's.
            raise EnvironmentFailedError(Mask(_props.get("secrets", [])).excerpt(str(error))) from None


class SummaryProvider(_OncePerTrigger):
    def create(self, props: Props) -> CreateResult:
        from fabricbench.collect.entry import summarise
        from fabricbench.v1.props import upgraded

        result = summarise(upgraded(props))
        outs = {"trigger": props["trigger"], "folder": result.context.get("folder", "")}
        return CreateResult(result.run_id, outs)


class DeadlineProvider(ResourceProvider):
    """Updates in place, so that nothing that waits for the deadline is replaced with it."""

    serialize_as_secret_always = False

    def create(self, props: Props) -> CreateResult:
        return CreateResult("deadline", self._from_now(props))

    def update(self, _id: str, _olds: Props, _news: Props) -> UpdateResult:
        return UpdateResult(self._from_now(_news))

    def diff(self, _id: str, _olds: Props, _news: Props) -> DiffResult:
        from fabricbench.collect.clock import Clock
        from fabricbench.deadlines import has_passed

        edited = any(_olds[key] != _news[key] for key in ("ttl", "renew"))
        # One that has passed would not guard a pool that a refresh brings back.
        return DiffResult(changes=edited or has_passed(_olds["expires"], Clock().time()))

    @staticmethod
    def _from_now(props: Props) -> Props:
        from fabricbench.collect.clock import Clock
        from fabricbench.deadlines import deadline_after

        return {"ttl": props["ttl"], "renew": props["renew"], "expires": deadline_after(props["ttl"], Clock().time())}


class VerdictError(Exception):
    pass


class GateProvider(ResourceProvider):
    serialize_as_secret_always = False

    def create(self, props: Props) -> CreateResult:
        return CreateResult("gate", self._let_through(props))

    def update(self, _id: str, _olds: Props, _news: Props) -> UpdateResult:
        return UpdateResult(self._let_through(_news))

    def diff(self, _id: str, _olds: Props, _news: Props) -> DiffResult:
        return DiffResult(changes=_olds["runs"] != _news["runs"])

    @staticmethod
    def _let_through(props: Props) -> Props:
        runs = json.loads(props["runs"])
        if refused := [
            f"{name}: {run['verdict']}. {run['cause']}" for name, run in runs.items() if run["verdict"] != "pass"
        ]:
            _without_traceback()
            raise VerdictError("\n".join(refused))
        return {"runs": props["runs"]}


def _without_traceback() -> None:
    """Pulumi shows a provider's exception with its traceback, which would bury the message."""
    sys.tracebacklimit = 0
