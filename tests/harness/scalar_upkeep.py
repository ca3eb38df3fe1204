"""What stock Lance does to the scalar indexes whose files this project writes itself."""

import lance
import pyarrow as pa

from harness import every_kind
from harness.answers import assert_filters_equal_scan

# Each index is named after its kind.
FILTERS = {
    "bitmap": ["bitmap_column = 'bank'", "bitmap_column != 'bank'", "bitmap_column IS NULL"],
    "label_list": ["array_has(label_list_column, 'bank')", "NOT array_has(label_list_column, 'bank')"],
    "ngram": ["contains(ngram_column, 'kenk')", "NOT contains(ngram_column, 'bax')"],
    "zonemap": ["zonemap_column < 0", "zonemap_column > 400", "zonemap_column IN (17, 18)", "zonemap_column IS NULL"],
    "bloomfilter": ["bloomfilter_column IN (5, 512, 9999)", "bloomfilter_column IS NULL"],
    "json": ["json_get_int(json_column, 'amount') > 400"],
}


def rows() -> pa.Table:
    """The zone map's column has NaN of both signs, in zones with and without numbers."""
    table = every_kind.rows().select(["id", *(f"{kind}_column" for kind in FILTERS)])
    amounts = table["zonemap_column"].cast(pa.float64()).to_pylist()
    amounts[200:220] = [-float("nan")] * 20
    amounts[250:270] = [float("nan")] * 20
    return table.drop_columns("zonemap_column").append_column("zonemap_column", pa.array(amounts))


def assert_filters_hold(path: str) -> None:
    """Each index equals a scan after each step."""

    def check() -> None:
        for kind, filters in FILTERS.items():
            assert_filters_equal_scan(lance.dataset(path), kind, filters)

    check()
    lance.dataset(path).insert(rows().slice(0, 100))
    lance.dataset(path).optimize.optimize_indices(num_indices_to_merge=1)
    check()
    # Lance's own trainer indexes compacted rows anew, and its zones with NaN are unsafe.
    lance.dataset(path).delete("id % 11 = 0 OR isnan(zonemap_column)")
    lance.dataset(path).optimize.compact_files()
    lance.dataset(path).optimize.optimize_indices()
    check()
