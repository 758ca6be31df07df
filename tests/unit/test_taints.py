"""Tolerations, from the settings to the pods."""

import pytest
from conftest import mega, of_kind, plan_of, settings_of

from fabricbench.errors import BadInputError
from fabricbench.hardware.taints import Toleration, in_the_way

TEAM = {"key": "team", "value": "ml", "effect": "NoSchedule"}


@pytest.mark.parametrize(
    ("toleration", "tolerates"),
    [
        (TEAM, True),
        ({"key": "team", "value": "ml"}, True),
        ({"key": "team", "operator": "exists"}, True),
        # Kubernetes takes a missing value for an empty one.
        ({"key": "team"}, False),
        ({**TEAM, "value": "web"}, False),
        ({**TEAM, "effect": "NoExecute"}, False),
        ({"key": "other", "operator": "Exists"}, False),
    ],
)
def test_a_toleration_matches_as_in_kubernetes(toleration, tolerates):
    taints = [TEAM, {"key": "soft", "effect": "PreferNoSchedule"}]
    assert in_the_way(taints, [Toleration(**toleration).arguments()]) == ([] if tolerates else ["team=ml:NoSchedule"])


def test_they_reach_the_pods_of_a_job_and_of_a_minicluster():
    pools = {"g4": {"machineType": "g4-standard-48"}}
    run = {"kind": "osu", "pool": "g4", "tolerations": [TEAM]}
    plan = plan_of(pools=pools, runs=[{**run, "name": "plain"}, {**run, "name": "flux", "launcher": "flux"}])
    (job,), (cluster,) = of_kind(plan, ":Job"), of_kind(plan, ":MiniCluster")
    expected = [{"key": "nvidia.com/gpu", "operator": "Exists"}, TEAM]
    assert job["spec"]["template"]["spec"]["tolerations"] == cluster["spec"]["pod"]["tolerations"] == expected


@pytest.mark.parametrize(
    ("toleration", "said"),
    [
        ({"operator": "Exists"}, r"tolerations\[0\].key"),
        ({**TEAM, "operator": "Exists"}, "Exists takes no value"),
        ({**TEAM, "effect": "NoSchedul"}, "NoSchedule"),
        ({"key": "team=ml"}, "label key"),
        ({"key": "aiinfra/gpu-healthcheck", "operator": "Exists"}, "is the taint of a check"),
    ],
)
def test_a_wrong_one_is_refused(toleration, said):
    with pytest.raises(BadInputError, match=said):
        settings_of(**mega(run={"kind": "health", "tolerations": [toleration]}))
