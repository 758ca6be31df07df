"""The service account of a run's ticks, with each right that one uses and no other."""

from collections.abc import Sequence

import pulumi
import pulumi_kubernetes as k8s
from pulumi_kubernetes.rbac.v1 import PolicyRuleArgsDict, RoleRefArgsDict, SubjectArgsDict

from fabricbench.hardware.labels import KUEUE
from fabricbench.kinds.workload import Workload
from fabricbench.tick.layout import EVENTS_NAMESPACE, latest_of, lease_of

from ..kubernetes.objects import metadata, prefixed
from .pod import Surroundings

_Rules = list[PolicyRuleArgsDict]


def tick_account(prefix: str | None, run: str) -> str:
    return prefixed(prefix, f"{run}-tick")


def create_rights(
    shape: Workload, job: pulumi.Input[str], around: Surroundings, opts: pulumi.ResourceOptions
) -> list[pulumi.Resource]:
    name, labels = shape.run.name, around.labels
    account, elsewhere = tick_account(around.prefix, name), around.cluster_wide(f"{name}-tick")
    subjects: list[SubjectArgsDict] = [{"kind": "ServiceAccount", "name": account, "namespace": around.namespace}]
    made: list[pulumi.Resource] = [
        k8s.core.v1.ServiceAccount(name, metadata=metadata(account, labels, around.namespace), opts=opts)
    ]

    def grant(title: str, namespace: pulumi.Input[str] | None, own: pulumi.Input[str], rules: _Rules) -> None:
        rbac, described = k8s.rbac.v1, metadata(own, labels, namespace)
        role, binding = (
            (rbac.ClusterRole, rbac.ClusterRoleBinding) if namespace is None else (rbac.Role, rbac.RoleBinding)
        )
        reference: RoleRefArgsDict = {"api_group": "rbac.authorization.k8s.io", "kind": role.__name__, "name": own}
        after = opts.merge(pulumi.ResourceOptions(depends_on=[role(title, metadata=described, rules=rules, opts=opts)]))
        made.append(binding(title, metadata=described, role_ref=reference, subjects=subjects, opts=after))

    grant(name, around.namespace, account, _in_its_namespace(shape, job, around.own(name)))
    grant(name, None, elsewhere, _in_the_cluster(shape))
    if shape.checks_nodes:
        grant(f"{name}.events", EVENTS_NAMESPACE, elsewhere, [_may("create", "events")])
    return made


def _in_its_namespace(workload: Workload, job: pulumi.Input[str], cron_job: str) -> _Rules:
    rules = [
        # Kubernetes cannot hold the right to create to a name.
        _may("create", "jobs", "batch"),
        _may("get patch delete", "jobs", "batch", [job]),
        _may("create", "leases", "coordination.k8s.io"),
        _may("get delete", "leases", "coordination.k8s.io", list(map(lease_of, workload.run.pool))),
        _may("get", "podtemplates", names=[job]),
        _may("get patch", "configmaps", names=[latest_of(cron_job)]),
        _may("get list", "pods"),
        _may("get", "pods/log"),
        _may("list", "events"),
    ]
    if workload.is_directed:
        # A websocket opens with a GET, and newer servers ask for both.
        rules.append(_may("get create", "pods/exec"))
    if workload.awaits_admission:
        rules.append(_may("list", "workloads", KUEUE))
    return rules


def _in_the_cluster(workload: Workload) -> _Rules:
    rules = [_may("get list patch" if workload.checks_nodes else "list", "nodes")]
    if workload.is_directed:
        # To tell a node that is busy from one that is broken.
        rules.append(_may("list", "pods"))
    if workload.run.idle_only:
        rules.append(_may("list", "workloads", KUEUE))
    return rules


def _may(verbs: str, resource: str, group: str = "", names: Sequence[pulumi.Input[str]] = ()) -> PolicyRuleArgsDict:
    rule: PolicyRuleArgsDict = {"verbs": verbs.split(), "resources": [resource], "api_groups": [group]}
    if names:
        rule["resource_names"] = names
    return rule
