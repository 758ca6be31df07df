"""What `fabricbench history` does with its paths."""

import sys

from fabricbench.cli.outputs import refuse_clashes, write_files
from fabricbench.errors import BadInputError
from fabricbench.history.build import history_of
from fabricbench.history.sources import sources_in
from fabricbench.history.text import to_terminal


def show_history(paths: list[str], as_json: bool, html: str | None) -> None:
    if html == "":
        raise BadInputError("--html is empty. Name a file, or leave the option out.")
    targets = {form: target for form, target in {"html": html, "json": "-" if as_json else None}.items() if target}
    unreadable: list[str] = []
    sources = sources_in(paths, unreadable.append)
    # With no page to write, standard output may well be an empty history.json in the folder that is read.
    refuse_clashes(targets, [source.name for source in sources] if html else [])
    history = history_of(sources, unreadable)
    shown = history.to_json() if as_json else to_terminal(history)
    if html:
        from fabricbench.history.html import to_html

        if html == "-":
            shown = to_html(history)
        else:
            write_files({"html": to_html(history).encode(errors="replace")}, targets)
    print(shown, end="", flush=True)
    for why in history.skipped:
        print(f"skipped: {why}", file=sys.stderr)
