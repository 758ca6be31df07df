"""Where a tick's pod has its files, and what its objects are called. Standard library only."""

from pathlib import Path

# The ConfigMap with our package, and the Secret with what to do.
PACKAGE = Path("/package/fabricbench.zip")
ORDERS = Path("/orders/tick.json")
WORK = Path("/work")
# The key of the latest result in its ConfigMap.
RESULT = "result.json.gz"
# The API server takes the Events of a node in no namespace of ours.
EVENTS_NAMESPACE = "default"
# How long a tick waits for others on its pools.
TURN_SECONDS = 4 * 3600


def requirement_files(with_bucket: bool) -> list[Path]:
    names = ["requirements.txt", "requirements-bucket.txt"] if with_bucket else ["requirements.txt"]
    return [Path(__file__).with_name(name) for name in names]


def latest_of(cron_job: str) -> str:
    """The ConfigMap that keeps its latest result."""
    return f"{cron_job}-latest"


def lease_of(pool: str) -> str:
    return f"fabricbench-{pool}"
