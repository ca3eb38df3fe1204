"""Times the packaged product beside stock Lance. Prints Markdown tables, and exits 1 if a target is missed."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import lance

from bench import btree, flink, refresh, search
from bench.frame import Figure, Settings
from bench.generated import KEY_COLUMNS
from harness.locations import CACHE

SECTIONS = {
    "btree": btree,
    "search": search,
    "refresh": refresh,
    "flink": flink,
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:10}{section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=f"{__doc__}\n\nsections:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="default: all")
    for name, default, what in (
        ("rows", 20_000_000, "rows of the table of keys"),
        ("documents", 1_000_000, "rows of the table of text"),
        ("vectors", 500_000, "rows of the table of vectors"),
        ("runs", 3, "timed runs of which the median is shown"),
    ):
        parser.add_argument(f"--{name}", type=positive, default=default, metavar="N", help=f"{what} ({default:,})")
    parser.add_argument("--column", action="append", choices=KEY_COLUMNS, help="for btree; repeatable (all)")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(sorted(unknown))}; choose from {', '.join(SECTIONS)}")
    return arguments


def show(figures: Iterable[Figure]) -> bool:
    """Prints each row as soon as it is measured, and tells whether all met their targets."""
    all_met = True
    for row, figure in enumerate(figures):
        if row == 0:
            print("|", " | ".join([*figure.cells, "Target"]), "|\n" + "|---" * (len(figure.cells) + 1) + "|")
        verdict = {True: "met", False: "MISSED", None: ""}[figure.met]
        print("|", " | ".join([*figure.cells.values(), verdict]), "|", flush=True)
        all_met &= figure.met is not False
    return all_met


def main() -> int:
    arguments = parse_arguments()
    cache = CACHE / "bench"
    cache.mkdir(parents=True, exist_ok=True)
    print(f"{os.cpu_count()} cores, pylance {lance.__version__}, median of {arguments.runs}")
    all_met = True
    for name in arguments.sections or SECTIONS:
        print(f"\n{SECTIONS[name].__doc__}\n", flush=True)
        with tempfile.TemporaryDirectory(dir=cache, prefix="scratch-") as scratch:
            settings = Settings(
                rows=arguments.rows,
                documents=arguments.documents,
                vectors=arguments.vectors,
                columns=arguments.column or KEY_COLUMNS,
                runs=arguments.runs,
                cache=cache,
                scratch=Path(scratch),
            )
            all_met &= show(SECTIONS[name].run(settings))
    return int(not all_met)


if __name__ == "__main__":
    sys.exit(main())
