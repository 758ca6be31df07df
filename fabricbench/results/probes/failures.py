"""The checks that gave no figure, and whether that can be held against a node."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

from fabricbench.results.model import Fault
from fabricbench.results.probes.passes import Pass
from fabricbench.results.signatures import signature_of
from fabricbench.runner.probe.bars import SPEEDS
from fabricbench.units import count

# Not a check of its own: without it, none of those that load a GPU can run.
LOAD = "load"
# What someone else's process does to a good GPU.
_CROWDED_OUT = ("out of memory", "busy or unavailable")
# The training's error for a loss that is not a number, or does not fall.
_DIVERGED = "ArithmeticError"


@dataclass(frozen=True)
class Failure:
    check: str
    gpu: int | None
    why: str
    # The same GPU, or the same check of the whole node, failed in the pass before as well.
    twice: bool = False
    # The same worked with the same model and PyTorch, so the image and the settings are not the cause.
    works_elsewhere: bool = False

    @property
    def is_proof(self) -> bool:
        return self.twice and self.works_elsewhere and not any(words in self.why for words in _CROWDED_OUT)

    def __str__(self) -> str:
        if self.check == LOAD:
            return self.why
        subject = "" if self.gpu is None else f"GPU {self.gpu}'s "
        return f"{subject}{SPEEDS[self.check].title} did not run: {self.why}"


class Failures:
    def __init__(self, passes: Mapping[str, list[Pass]], expected_gpus: int) -> None:
        self._passes, self._expected_gpus = passes, expected_gpus
        self._worked: set[Hashable] = set()
        for each in (each for own in passes.values() for each in own):
            checks = {outcome.check for outcome in each.outcomes if outcome.value is not None}
            if each.devices and len(each.devices) >= expected_gpus:
                checks.add(LOAD)
            # A GPU that does not open names no model.
            models = {"", *(device.model for device in each.devices)}
            self._worked |= {(check, model, each.versions.get("PyTorch")) for check in checks for model in models}

    def of(self, node: str) -> list[Failure]:
        """Those of its latest pass."""
        *earlier, latest = self._passes[node]
        before = {_subject(check, gpu) for each in earlier[-1:] for check, gpu, _ in self._errors(each)}
        return [
            Failure(check, gpu, why, _subject(check, gpu) in before, self._works_elsewhere(latest, check))
            for check, gpu, why in self._errors(latest)
        ]

    def faults(self, node: str) -> Iterator[Fault]:
        """The errors, of any pass, that only bad hardware makes. One is enough."""
        for each in self._passes[node]:
            for check, gpu, why in self._errors(each):
                message, signature = str(Failure(check, gpu, why)), signature_of(why)
                if signature and signature.action != "none":
                    yield Fault(kind="gpu", message=message, action=signature.action, gpu=gpu)
                elif why.startswith(_DIVERGED) and self._works_elsewhere(each, check):
                    yield Fault(kind="wrong", message=message, action="report", gpu=gpu)

    def cleared(self, node: str) -> list[Failure]:
        """Those of its earlier passes that did not come back."""
        *earlier, latest = self._passes[node]
        still = {_subject(check, gpu) for check, gpu, _ in self._errors(latest)}
        errors = (error for each in earlier for error in self._errors(each))
        return [Failure(check, gpu, why) for check, gpu, why in errors if _subject(check, gpu) not in still]

    def _works_elsewhere(self, each: Pass, check: str) -> bool:
        model = each.devices[0].model if each.devices else ""
        return (check, model, each.versions.get("PyTorch")) in self._worked

    def _errors(self, each: Pass) -> Iterator[tuple[str, int | None, str]]:
        if each.code:
            trouble = "cannot be imported" if each.code == "no-pytorch" else "finds no GPU"
            yield LOAD, None, f"PyTorch {trouble}: {each.error}"
            return
        seen = {device.gpu for device in each.devices} | {outcome.gpu for outcome in each.outcomes}
        if each.whole and len(seen) < max(1, self._expected_gpus):
            yield LOAD, None, f"PyTorch finds {count(len(seen), 'GPU')} of {self._expected_gpus}"
        errors = [outcome for outcome in each.outcomes if outcome.error and outcome.check in SPEEDS]
        first = {outcome.gpu: outcome for outcome in reversed(errors) if outcome.check != "training"}
        # After one error, all that CUDA does on that GPU fails, and so do copies to it and the training.
        for gpu, outcome in sorted(first.items()):
            if outcome.peer not in first or first[outcome.peer].check == "peer":
                yield outcome.check, gpu, outcome.error
        if errors and not first:
            # The ranks that wait for a failed one run out of time.
            yield "training", None, min((outcome.error for outcome in errors), key=lambda why: "in time" in why)


def _subject(check: str, gpu: int | None) -> str | int:
    """A failing GPU need not fail at the same point each time."""
    return check if gpu is None else gpu
