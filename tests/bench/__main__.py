"""Times the packaged product beside stock Lance and other libraries. Prints Markdown tables."""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import lance

from bench import (
    btree,
    chart,
    cluster,
    flink,
    flink_lookup,
    joins,
    maintain,
    nearest,
    refresh,
    report,
    scale,
    search,
    upserts,
    workloads,
)
from bench.frame import KEPT, Chart, Figure, Settings
from bench.generated import KEY_COLUMNS
from harness.locations import ROOT

PAGE = ROOT / "docs" / "performance.md"
SECTIONS = {
    "workloads": workloads,
    "btree": btree,
    "scale": scale,
    "cluster": cluster,
    "maintain": maintain,
    "refresh": refresh,
    "search": search,
    "joins": joins,
    "nearest": nearest,
    "flink": flink,
    "flink-lookup": flink_lookup,
    "upserts": upserts,
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:14}{section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=f"{__doc__}\n\nsections:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="default: all")
    for name, default, what in (
        ("rows", 20_000_000, "rows of the table of keys; that of pages has half"),
        ("documents", 400_000, "rows of the table of text"),
        ("vectors", 300_000, "rows of the table of vectors"),
        ("runs", 3, "timed runs of which the median is shown"),
    ):
        parser.add_argument(f"--{name}", type=positive, default=default, metavar="N", help=f"{what} ({default:,})")
    parser.add_argument("--column", action="append", choices=KEY_COLUMNS, help="for btree; repeatable (all)")
    parser.add_argument("--case", action="append", default=[], help="for workloads and scale; repeatable (all)")
    parser.add_argument("--no-spark", action="store_true", help="leave Spark out of btree")
    parser.add_argument("--library", type=Path, metavar="FILE", help="a native library in place of the packaged one")
    parser.add_argument("--write", action="store_true", help="put the tables and the chart in docs/performance.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(sorted(unknown))}; choose from {', '.join(SECTIONS)}")
    if arguments.library and not arguments.library.is_file():
        parser.error(f"there is no file {arguments.library}")
    return arguments


def measure(section: str, arguments: argparse.Namespace) -> list[Figure | Chart]:
    KEPT.mkdir(parents=True, exist_ok=True)
    results = []
    with tempfile.TemporaryDirectory(dir=KEPT, prefix="scratch-") as scratch:
        settings = Settings(
            rows=arguments.rows,
            documents=arguments.documents,
            vectors=arguments.vectors,
            columns=arguments.column or KEY_COLUMNS,
            cases=arguments.case,
            runs=arguments.runs,
            spark=not arguments.no_spark,
            library=arguments.library and arguments.library.resolve(),
            scratch=Path(scratch),
        )
        for result in SECTIONS[section].run(settings):
            results.append(result)
            if isinstance(result, Figure):
                print(f"{result.table}:", *result.cells.values(), sep="  ", file=sys.stderr)
    return results


def main() -> None:
    arguments = parse_arguments()
    # As an exception, so that gigabytes of scratch tables are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"{len(os.sched_getaffinity(0))} cores, pylance {lance.__version__}, median of {arguments.runs}")
    for section in arguments.sections or SECTIONS:
        began = time.monotonic()
        results = measure(section, arguments)
        figures = [result for result in results if isinstance(result, Figure)]
        print(f"\n{SECTIONS[section].__doc__} ({time.monotonic() - began:.0f} s)")
        for name, table in report.tables(figures).items():
            print(f"\n{name}\n\n{table}", flush=True)
            if arguments.write:
                report.write(PAGE, name, table)
        for drawn in results:
            if arguments.write and isinstance(drawn, Chart):
                chart.draw(drawn, PAGE.with_name(f"{drawn.name}.svg"))
                report.write(PAGE, drawn.name, f"![{drawn.title}]({drawn.name}.svg)")


if __name__ == "__main__":
    main()
