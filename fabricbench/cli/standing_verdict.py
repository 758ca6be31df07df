"""`fabricbench verdict`: the stack's verdict, but only if it was given on the settings as they are now."""

from fabricbench.cli.pulumi_cli import PulumiCli
from fabricbench.project import Stack
from fabricbench.results.model import Verdict
from fabricbench.settings.record import edits, record_of


def standing_verdict(stack: Stack) -> tuple[Verdict, str]:
    """With the reason, if it is `inconclusive` for want of a measurement."""
    pulumi = PulumiCli(stack)
    settings = pulumi.settings()
    present, outputs = record_of(settings), pulumi.outputs()
    if settings.only_ticks and "ticks" in outputs:
        latest = (commands["latest"] for commands in outputs["ticks"].values())
        said = "\n  ".join(["Each tick gives its own verdict. These show the latest:", *latest])
        return "inconclusive", settings.mask.text(said)
    if "verdict" not in outputs:
        return "inconclusive", "The stack has no verdict. Run: pulumi up"
    if "settings" not in outputs:
        return "inconclusive", "The last update did not record its settings. Upgrade the program, and run: pulumi up"
    if changed := list(edits(outputs["settings"], present)):
        return "inconclusive", "\n  ".join(["The last verdict is on other settings. Run: pulumi up", *changed])
    of_runs = {run["verdict"] for run in outputs["runs"].values()}
    if outputs["verdict"] == "inconclusive" and "inconclusive" not in of_runs:
        return "inconclusive", "The last update did not get through its runs. Run: pulumi up"
    return outputs["verdict"], ""
