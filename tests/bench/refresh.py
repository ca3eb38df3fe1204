"""A refresh after the table grew by 1%, against the full build."""

from collections.abc import Iterator
from statistics import median

import lance

from bench import builders, generated
from bench.builders import Builder
from bench.frame import Figure, Settings
from bench.turns import WARM_UP_ROWS


def _build_and_refresh(
    settings: Settings, pool: Builder, kind: str, column: str, generate: generated.Generator, rows: int
) -> tuple[float, float]:
    with generated.table(settings, generate, rows) as path:
        build = pool.create(path, column, kind)
        lance.dataset(path).insert(generate(rows, rows + max(1, rows // 100)))
        refresh = pool.refresh(path)
        # The index now has the segments of both timed steps.
        pool.verify(path)
    return build.seconds, refresh.seconds


def run(settings: Settings) -> Iterator[Figure]:
    for kind, column, generate, rows in (
        ("btree", "id", generated.keys, settings.rows),
        ("fts", "text", generated.articles, settings.documents),
        ("ivf_pq", "vector", generated.vectors, max(settings.vectors // 4, WARM_UP_ROWS)),
    ):
        with builders.thread_pool(settings) as pool:
            _build_and_refresh(settings, pool, kind, column, generate, WARM_UP_ROWS)
            runs = [_build_and_refresh(settings, pool, kind, column, generate, rows) for _ in range(settings.runs)]
        build, refresh = map(median, zip(*runs, strict=True))
        cells = {
            "Index": f"`{kind}`",
            "Rows": f"{rows:,}",
            "Full build": f"{build:.2f} s",
            "Refresh": f"{refresh:.3f} s",
            "Share": f"{refresh / build:.1%}",
        }
        yield Figure("refresh", cells)
