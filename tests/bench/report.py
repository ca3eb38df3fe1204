"""Turns figures into Markdown tables, and puts them in their marked places in the manual."""

import re
from collections.abc import Iterable
from pathlib import Path

from bench.frame import Figure


def _markdown(figures: list[Figure]) -> str:
    rows = [figure.cells for figure in figures]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    lines = [f"| {' | '.join(headings)} |", "|---" * len(headings) + "|"]
    return "\n".join(lines + [f"| {' | '.join(row[heading] for heading in headings)} |" for row in rows])


def tables(figures: Iterable[Figure]) -> dict[str, str]:
    by_table: dict[str, list[Figure]] = {}
    for figure in figures:
        by_table.setdefault(figure.table, []).append(figure)
    return {name: _markdown(rows) for name, rows in by_table.items()}


def write(page: Path, name: str, text: str) -> None:
    """Replaces what stands between `<!-- bench NAME -->` and `<!-- end -->`."""
    place = re.compile(f"(<!-- bench {re.escape(name)} -->\n).*?(<!-- end -->)", re.DOTALL)
    filled, places = place.subn(lambda found: f"{found[1]}\n{text}\n\n{found[2]}", page.read_text())
    if places != 1:
        raise LookupError(f"{page} must mark one place for {name}, and marks {places}")
    page.write_text(filled)
