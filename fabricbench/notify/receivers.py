"""Who is told."""

from typing import Annotated

from fabricbench.schema.fields import Section, Url, shaped

_NO_LOGIN = shaped(r"\w+://[^/@]+(/.*)?", "an address with no user or password before its host")


class Notify(Section):
    webhook: Annotated[Url, _NO_LOGIN] | None = None
    """Slack's or Google Chat's, told when a verdict changes or a tick cannot run. Set it with `--secret`."""
    pushgateway: Annotated[Url, _NO_LOGIN] | None = None
    """A Prometheus Pushgateway, which gets each result's metrics."""
