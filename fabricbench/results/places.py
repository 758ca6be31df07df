"""How a node is reset, rebooted or reported in each place where nodes run. The commands are printed, never run."""

from dataclasses import dataclass
from shlex import quote
from typing import NamedTuple

from fabricbench.hardware.images import HOST_SHELL
from fabricbench.results.model import Action

BUNDLE = "fabricbench report FOLDER --bundle support.zip"
REPORTING_COSTS = "That stops the VM and erases its local SSDs."
_RESET = "nvidia-smi --gpu-reset"
_GKE_DRIVER = "/home/kubernetes/bin/nvidia"
_NO_DEVICE_PLUGIN = "gke-no-default-nvidia-gpu-device-plugin"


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
        return Step("reset", f"sudo {_RESET}", "Stop all that uses its GPUs, and reset them")

    def reboot(self, node: str) -> Step:
        return Step("reboot", "sudo reboot", "Reboot it")

    def report(self, node: str, reason: str) -> Step:
        """`reason` is a value of GKE's fault-behavior label."""
        words = "Keep it out of use, and open a support case with the bundle of the results' FOLDER."
        return Step("report", BUNDLE, words)


@dataclass(frozen=True, kw_only=True)
class SlurmCluster(Place):
    def reset(self, node: str) -> Step:
        words = "Drain it, reset its GPUs once its jobs have ended, and resume it"
        resume = f"scontrol update NodeName={quote(node)} State=RESUME"
        return Step("reset", f"{_drain(node)} && ssh -t -- {quote(node)} sudo {_RESET} && {resume}", words)

    def reboot(self, node: str) -> Step:
        return Step("reboot", f"scontrol reboot ASAP nextstate=RESUME reason=fabricbench {quote(node)}", "Reboot it")

    def report(self, node: str, reason: str) -> Step:
        words = "Drain it, and open a support case with the bundle of the results' FOLDER."
        return Step("report", f"{_drain(node)} && {BUNDLE}", words)


@dataclass(frozen=True, kw_only=True)
class KubernetesCluster(Place):
    # Any image that has chroot.
    shell_image: str = HOST_SHELL

    def reset(self, node: str) -> Step:
        words = "Stop all that uses its GPUs, the device plugin too, and reset them"
        return Step("reset", self.as_root(node, _RESET), words)

    def reboot(self, node: str) -> Step:
        command = f"kubectl drain {quote(node)} --ignore-daemonsets && {self.as_root(node, 'systemctl reboot')}"
        return Step("reboot", command, "Drain and reboot it, uncordon it once it is back")

    def as_root(self, node: str, command: str) -> str:
        """Through a privileged pod, since private nodes cannot be reached by SSH."""
        pod = f"kubectl debug {quote(f'node/{node}')} -it --profile=sysadmin --image={quote(self.shell_image)}"
        return f"{pod} -- chroot /host {command}"


@dataclass(frozen=True, kw_only=True)
class Gke(KubernetesCluster):
    # Google has the GPUs of A3 and A4 reset in place, and other machines rebooted.
    resets_gpus: bool = False
    # The VM has only a slice of a GPU, which its reboot would not reset.
    fractional: bool = False
    # Google takes a faulty host's report only for a running, reserved A3 or A4 node.
    takes_reports: bool = False

    def reset(self, node: str) -> Step:
        if not self.resets_gpus:
            return self.reboot(node)
        label = f"kubectl label node {quote(node)} --overwrite {_NO_DEVICE_PLUGIN}"
        reset = self.as_root(node, f"{_GKE_DRIVER}/bin/{_RESET}")
        # The device plugin holds the GPUs open. It comes back even if the reset fails.
        words = "Stop the pods that use its GPUs, a DCGM exporter too, and reset the GPUs"
        return Step("reset", f"{label}=true && {reset}; {label}=false", words)

    def reboot(self, node: str) -> Step:
        if self.fractional:
            words = "Delete its VM, wait for its pool to recreate it"
            return Step("reboot", f"gcloud compute instances delete {quote(node)}", words)
        return Step("reboot", f"kubectl label nodes {quote(node)} cloud.google.com/perform-reboot=true", "Reboot it")

    def report(self, node: str, reason: str) -> Step:
        if not self.takes_reports:
            return super().report(node, reason)
        command = f"kubectl label node {quote(node)} cloud.google.com/fault-behavior={reason}"
        return Step("report", command, f"Report its host to Google. {REPORTING_COSTS}", reports=True)


def _drain(node: str) -> str:
    return f"scontrol update NodeName={quote(node)} State=DRAIN Reason=fabricbench"
