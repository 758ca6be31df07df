"""Cloud Scheduler, as far as it calls GKE. Written from Google's rules, and not from our own module of deadlines."""

import re
import sys
from datetime import UTC, datetime, timedelta

from fabricbench.rehearsal import records
from fabricbench.rehearsal.layout import fault
from fabricbench.rehearsal.records import Record

JOB = "gcp:cloudscheduler/job:Job"
_POOL = re.compile(
    r"https://container\.googleapis\.com/v1/projects/([^/]+)/locations/([^/]+)/clusters/([^/]+)/nodePools/([^/]+)"
)
_MAY_UPDATE_CLUSTERS = ("roles/container.admin", "roles/container.clusterAdmin")
_MINUTE = timedelta(minutes=1)


def now() -> datetime:
    """The fault `clock` puts it that many seconds ahead."""
    return datetime.now(UTC) + timedelta(seconds=float((fault("clock") or ["0"])[0]))


class Scheduler:
    def __init__(self, start: datetime) -> None:
        self._minute = start.replace(second=0, microsecond=0)
        # By job: when it is tried next, and how often it has failed.
        self._due: dict[str, tuple[datetime, int]] = {}

    def tick(self, time: datetime) -> None:
        """A schedule fires only as its minute comes, so one that is set too late never does."""
        while self._minute + _MINUTE <= time:
            self._minute += _MINUTE
            for job in records.of_type(JOB):
                if _fires_at(job["inputs"]["schedule"], self._minute):
                    self._due[job["id"]] = (self._minute, 0)
                if job["id"] in self._due and self._due[job["id"]][0] <= self._minute:
                    self._attempt(job)

    def _attempt(self, job: Record) -> None:
        (_, failures), retry = self._due.pop(job["id"]), job["inputs"].get("retryConfig", {})
        if not (error := _call(job["inputs"]["httpTarget"])):
            return
        print(f"{job['id']}: {error}", file=sys.stderr, flush=True)
        if failures < retry.get("retryCount", 0):
            least, most = (int(retry[key].removesuffix("s")) for key in ("minBackoffDuration", "maxBackoffDuration"))
            pause = min(most, least * 2 ** min(failures, retry["maxDoublings"]))
            self._due[job["id"]] = (self._minute + timedelta(seconds=pause), failures + 1)


def _fires_at(schedule: str, time: datetime) -> bool:
    values = (time.minute, time.hour, time.day, time.month, time.isoweekday() % 7)
    return all(field in ("*", str(value)) for field, value in zip(schedule.split(), values, strict=True))


def _call(target: Record) -> str:
    """GKE's error, if it gives one."""
    if target["httpMethod"] != "DELETE" or not (path := _POOL.fullmatch(target["uri"])):
        return "404: no such method"
    if not _may_update_clusters(target.get("oauthToken", {}).get("serviceAccountEmail", "")):
        return "403: container.clusters.update is required"
    if not records.exists(pool := "/".join(path.groups())):
        return "404: no such node pool"
    if records.is_busy(pool):
        return "400: the cluster is running an incompatible operation"
    records.remove(pool)
    return ""


def _may_update_clusters(email: str) -> bool:
    """An account that the stack did not make is taken to have its role."""
    if not any(each["id"].endswith(f"/serviceAccounts/{email}") for each in records.everything()):
        return bool(email)
    grants = (each["inputs"] for each in records.of_type("gcp:projects/iAMMember:IAMMember"))
    return any(each["member"] == f"serviceAccount:{email}" and each["role"] in _MAY_UPDATE_CLUSTERS for each in grants)
