"""How a node is reset, rebooted or reported in each place where nodes run. The commands are printed, never run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from shlex import quote
from typing import NamedTuple

from fabricbench.hardware.images import HOST_SHELL
from fabricbench.hardware.machines import Machine, version_needed
from fabricbench.results.model import Action, Host

BUNDLE = "fabricbench report FOLDER --bundle support.zip"
REPORTING_COSTS = "That stops the VM and erases its local SSDs."
RESET = "nvidia-smi --gpu-reset"
# Google says not to use its reboot label before this. The node may come back and take no pods.
GKE_REBOOTS_FROM = "1.37.0-gke.3503000"
_GKE_DRIVER = "/home/kubernetes/bin/nvidia"
_NO_DEVICE_PLUGIN = "gke-no-default-nvidia-gpu-device-plugin"


def gke_reboot(node: str) -> str:
    return f"kubectl label nodes {quote(node)} cloud.google.com/perform-reboot=true"


class Step(NamedTuple):
    action: Action
    command: str
    # What the command does, as an order to the operator.
    words: str
    # The command itself reports the host to its provider.
    reports: bool = False


@dataclass(frozen=True, kw_only=True)
class Place:
    """A machine that the operator is logged in to. Other places override what differs."""

    # The command that tests again the nodes that did not pass.
    retest: str = "fabricbench probe"

    def reset(self, node: str) -> Step:
        return Step("reset", f"sudo {RESET}", "Log in to it, stop all that uses its GPUs, and reset them")

    def reboot(self, node: str) -> Step:
        return Step("reboot", "sudo reboot", "Log in to it, and reboot it")

    def report(self, node: str, reason: str) -> Step:
        """`reason` is a value of GKE's fault-behavior label."""
        words = "Keep it out of use, and open a support case with the bundle of these results."
        return Step("report", BUNDLE, words)


@dataclass(frozen=True, kw_only=True)
class SlurmCluster(Place):
    # Slurm keeps no labels, so all nodes of the allocation are tested.
    retest: str = "pulumi up"

    def reset(self, node: str) -> Step:
        words = "Once its jobs have ended, reset its GPUs"
        resume = f"scontrol update NodeName={quote(node)} State=RESUME"
        return Step("reset", f"{_drain(node)} && ssh -t -- {quote(node)} sudo {RESET} && {resume}", words)

    def reboot(self, node: str) -> Step:
        return Step("reboot", f"scontrol reboot ASAP nextstate=RESUME reason=fabricbench {quote(node)}", "Reboot it")

    def report(self, node: str, reason: str) -> Step:
        words = "Drain it, and open a support case with the bundle of these results."
        return Step("report", f"{_drain(node)} && {BUNDLE}", words)


@dataclass(frozen=True, kw_only=True)
class KubernetesCluster(Place):
    retest: str = "pulumi up --config retest=true"

    def reset(self, node: str) -> Step:
        words = "Stop all that uses its GPUs, the device plugin too, and reset them"
        return Step("reset", self.as_root(node, RESET), words)

    def reboot(self, node: str) -> Step:
        command = f"kubectl drain {quote(node)} --ignore-daemonsets && {self.as_root(node, 'systemctl reboot')}"
        return Step("reboot", command, "Drain and reboot it, uncordon it once it is back")

    def as_root(self, node: str, command: str) -> str:
        """Through a privileged pod, since private nodes cannot be reached by SSH."""
        pod = f"kubectl debug {quote(f'node/{node}')} -it --profile=sysadmin --image={HOST_SHELL}"
        return f"{pod} -- chroot /host {command}"


@dataclass(frozen=True, kw_only=True)
class Gke(KubernetesCluster):
    # Google has the GPUs of A3 and A4 reset in place, and other machines rebooted.
    resets_gpus: bool = False
    # The VM has only a slice of a GPU, which its reboot would not reset.
    fractional: bool = False
    # Google takes a faulty host's report only for a running, reserved A3 or A4 node.
    takes_reports: bool = False
    # By node.
    hosts: Mapping[str, Host] = field(default_factory=dict)

    def reset(self, node: str) -> Step:
        if not self.resets_gpus:
            return self.reboot(node)
        label = f"kubectl label node {quote(node)} --overwrite {_NO_DEVICE_PLUGIN}"
        reset = self.as_root(node, f"{_GKE_DRIVER}/bin/{RESET}")
        # The device plugin holds the GPUs open, and takes a while to go. It comes back even if the reset fails.
        words = "Stop the pods that use its GPUs, a DCGM exporter too, and reset the GPUs"
        return Step("reset", f"{label}=true && sleep 30 && {reset}; {label}=false", words)

    def reboot(self, node: str) -> Step:
        host = self.hosts.get(node, Host(name=node))
        if self.fractional:
            words = "Delete its VM, wait for its pool to recreate it"
            zone = f" --zone={quote(host.zone)}" if host.zone else ""
            return Step("reboot", f"gcloud compute instances delete {quote(node)}{zone}", words)
        if not host.kubelet_version or version_needed(host.kubelet_version, (GKE_REBOOTS_FROM,)):
            return super().reboot(node)
        return Step("reboot", gke_reboot(node), "Reboot it")

    def report(self, node: str, reason: str) -> Step:
        if not self.takes_reports:
            return super().report(node, reason)
        command = f"kubectl label node {quote(node)} cloud.google.com/fault-behavior={reason}"
        return Step("report", command, f"Report its host to Google. {REPORTING_COSTS}", reports=True)


def kubernetes_place(machine: Machine, hosts: Sequence[Host], reserved: bool) -> KubernetesCluster:
    # The machine table is Google's, and only GKE gives a node an instance id.
    if not machine.name and not any(host.instance_id for host in hosts):
        return KubernetesCluster()
    a3_or_a4 = bool(machine.transport.rails)
    return Gke(
        resets_gpus=a3_or_a4,
        fractional=machine.fractional,
        takes_reports=a3_or_a4 and reserved,
        hosts={host.name: host for host in hosts},
    )


def _drain(node: str) -> str:
    return f"scontrol update NodeName={quote(node)} State=DRAIN Reason=fabricbench"
