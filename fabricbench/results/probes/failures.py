"""The checks that gave no figure, and whether that can be held against a node."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fabricbench.results.probes.passes import Pass
from fabricbench.runner.probe_bars import SPEEDS
from fabricbench.units import count

# Not a check of its own: without it, none of those that load a GPU can run.
LOAD = "load"


@dataclass(frozen=True)
class Failure:
    check: str
    gpu: int | None
    why: str
    # It failed in the pass before as well.
    twice: bool = False
    # The same worked on another GPU of the run, so the image and the settings are not the cause.
    works_elsewhere: bool = False

    @property
    def is_proof(self) -> bool:
        # Someone else's process can leave no room, on a GPU that is good.
        return self.twice and self.works_elsewhere and "out of memory" not in self.why

    def __str__(self) -> str:
        if self.check == LOAD:
            return self.why
        subject = "" if self.gpu is None else f"GPU {self.gpu}'s "
        return f"{subject}{SPEEDS[self.check].title} did not run: {self.why}"


class Failures:
    def __init__(self, passes: Mapping[str, list[Pass]], expected_gpus: int) -> None:
        self._passes, self._expected_gpus = passes, expected_gpus
        every = [each for own in passes.values() for each in own]
        self._worked = {outcome.check for each in every for outcome in each.outcomes if outcome.value is not None}
        if any(each.devices and len(each.devices) >= expected_gpus for each in every):
            self._worked.add(LOAD)

    def of(self, node: str) -> list[Failure]:
        """Those of its latest pass."""
        *earlier, latest = self._passes[node]
        before = {(check, gpu) for each in earlier[-1:] for check, gpu, _ in self._errors(each)}
        return [
            # A missing PyTorch is no fault of the hardware, wherever else there is one.
            Failure(check, gpu, why, (check, gpu) in before, check in self._worked and latest.code != "no-pytorch")
            for check, gpu, why in self._errors(latest)
        ]

    def cleared(self, node: str) -> list[Failure]:
        """Those of its earlier passes that did not come back."""
        *earlier, latest = self._passes[node]
        still = {(check, gpu) for check, gpu, _ in self._errors(latest)}
        return [Failure(*error) for each in earlier for error in self._errors(each) if error[:2] not in still]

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
