"""What stock Lance does to a table after it is indexed."""

from pathlib import Path

import lance

from harness.answers import assert_equals_scan


def assert_labels_hold(path: str | Path) -> None:
    """The B-tree `by_label` of some events equals a scan after each step."""
    table = lance.dataset(path)
    rows = table.head(100)
    for maintain in (
        lambda: None,
        # Every value of at least one partition goes.
        lambda: table.delete("label > 'balt' AND label < 'n'"),
        lambda: table.insert(rows),
        table.optimize.compact_files,
        table.optimize.optimize_indices,
    ):
        maintain()
        assert_equals_scan(lance.dataset(path), "by_label", "label")
