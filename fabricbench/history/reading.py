"""Reads each run once, wherever its copies lie."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Any

from fabricbench.errors import BadInputError
from fabricbench.history.runs import Measured, runs_in
from fabricbench.history.saved import context_at_the_end, decode
from fabricbench.history.sources import Content, Source

# In the id of a merged result, and so in its folder's name.
_MERGED = "-all-"


class Reader:
    def __init__(self, skip: Callable[[str], None]) -> None:
        """`skip` hears of each file that cannot be used."""
        self._skip = skip
        self._ids: set[str] = set()
        self._own: set[tuple[object, ...]] = set()

    def read(self, sources: list[Source]) -> Iterator[Measured]:
        """A run's own result says more than a merged one, which only stands in for the runs that have none."""
        merged = [source for source in sources if _MERGED in source.folder]
        for source in (each for each in sources if _MERGED not in each.folder):
            yield from self._or_skipped(source, lambda each: self._own_run(each, merged.append))
        for source in merged:
            yield from self._or_skipped(source, self._other_runs)

    def _or_skipped(self, source: Source, read: Callable[[Source], list[Measured]]) -> list[Measured]:
        if source.is_in_a_bucket and source.folder in self._ids:
            return []
        try:
            return read(source)
        except BadInputError as error:
            self._skip(str(error))
            return []

    def _own_run(self, source: Source, put_off: Callable[[Source], None]) -> list[Measured]:
        data = source.read()
        saved = decode(data, source.name)
        if saved.runs:
            put_off(source)
            return []
        return self._if_new(runs_in(saved, source), data)

    def _if_new(self, runs: list[Measured], data: Content) -> list[Measured]:
        """The result of a log has no id, and one that was made from another may have kept that one's."""
        ((run, sightings, *_),) = runs
        hosts = frozenset(each.host for each in sightings)
        failed = frozenset(each.host.name for each in sightings if each.faults)
        key = (run.run_id, run.check, run.time if run.dated else sha256(data).digest(), hosts, failed)
        if key in self._own:
            return []
        self._own.add(key)
        return self._counted(run.run_id, runs)

    def _other_runs(self, source: Source) -> list[Measured]:
        data = source.read()
        if self._ids.issuperset(_ids_in(context_at_the_end(data))):
            return self._counted(source.folder, [])
        saved = decode(data, source.name)
        if not saved.runs:
            return self._if_new(runs_in(saved, source), data)
        if self._ids.issuperset(_ids_in(saved.context)):
            return self._counted(saved.run_id, [])
        runs = [each for each in runs_in(saved, source) if each.run.run_id not in self._ids]
        return self._counted(saved.run_id, runs)

    def _counted(self, run_id: str, runs: list[Measured]) -> list[Measured]:
        self._ids |= {run_id, *(each.run.run_id for each in runs)} - {""}
        return runs


def _ids_in(context: Any) -> Iterator[str]:
    """A merged result may hold results that were merged before."""
    runs = context.get("runs") if isinstance(context, dict) else None
    if isinstance(runs, dict) and runs:
        for run in runs.values():
            yield from _ids_in(run)
    else:
        yield str(context.get("run_id", "")) if isinstance(context, dict) else ""
