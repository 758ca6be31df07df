"""What can be found out before the first resource, beyond the settings themselves."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pulumi

from components.gcp.cluster import AUTH_PLUGIN
from fabricbench.collect.preflight import baseline_problems, results_dir_problems
from fabricbench.errors import suggest
from fabricbench.settings import Settings
from fabricbench.settings.stack_rules import warnings
from stacks.found import Found
from stacks.lookups import look_up
from stacks.moves import move_problems
from stacks.operators import look_at_operators
from stacks.shared_cluster import look_for_what_is_named

# What gives Google's provider another identity than the default credentials: each variable, and its setting.
_OTHER_IDENTITIES = {
    "GOOGLE_CREDENTIALS": "credentials",
    "GOOGLE_OAUTH_ACCESS_TOKEN": "accessToken",
    "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT": "impersonateServiceAccount",
}


def preflight(settings: Settings) -> Found:
    found = Found(problems=[*local_problems(settings), *move_problems(settings)])
    if settings.new_cluster and not found.problems:
        found = look_up(settings)
        found.warnings += second_identities()
    elif settings.existing_cluster and not found.problems:
        found = look_at_operators(settings)
        look_for_what_is_named(settings, found)
    for warning in (*warnings(settings), *found.warnings):
        pulumi.log.warn(settings.mask.text(warning))
    if found.problems:
        message = "\n".join(["Nothing was created, because:", *(f"  {each}" for each in found.problems)])
        raise pulumi.RunError(settings.mask.text(message))
    return found


def local_problems(settings: Settings) -> Iterator[str]:
    if settings.new_cluster and not shutil.which(AUTH_PLUGIN):
        yield f"{AUTH_PLUGIN} is not on PATH. Run: gcloud components install {AUTH_PLUGIN}"
    if slurm := settings.slurm:
        program = "ssh" if slurm.ssh else slurm.wrapper[0] if slurm.wrapper else "salloc"
        if not shutil.which(program):
            yield f"fabricbench:slurm: {program} is not on PATH. Install it, or set slurm.ssh or slurm.wrapper."
    if settings.existing_cluster:
        yield from _kubeconfig_problems(settings.existing_cluster.kubeconfig, settings.existing_cluster.context)
    yield from map(str, results_dir_problems(settings.results_dir))
    for index, workload in enumerate(settings.workloads):
        if baseline := workload.baseline:
            yield from (str(problem.under(f"runs[{index}]")) for problem in baseline_problems(baseline))


def second_identities() -> Iterator[str]:
    for variable, key in _OTHER_IDENTITIES.items():
        if os.environ.get(variable) or pulumi.Config("gcp").get(key):
            yield (
                f"Google Cloud is reached through {variable} or gcp:{key}, and the cluster with the application "
                "default credentials. Give both identities the roles, or use only the default credentials."
            )


def _kubeconfig_problems(path: str | None, context: str) -> Iterator[str]:
    from kubernetes import config

    try:
        contexts = [each["name"] for each in config.list_kube_config_contexts(path)[0]]
    except Exception:
        # The library also gives up on a file with no current context, which is no fault here.
        if path and not Path(path).expanduser().is_file():
            yield f"fabricbench:existingCluster.kubeconfig: {path} does not exist. Correct the path."
        return
    if context not in contexts:
        yield f"fabricbench:existingCluster.context: {context} is not in the kubeconfig. {suggest(context, contexts)}"
