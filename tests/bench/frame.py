"""What a section of the benchmark is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness.locations import CACHE

KEPT = CACHE / "bench"
"""Generated tables and embeddings, kept between runs."""

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    rows: int
    documents: int
    vectors: int
    columns: list[str]
    cases: list[str]
    """Those that were asked for. An empty list means all."""
    runs: int
    spark: bool
    library: Path | None
    """A native library to load in place of the packaged one."""
    scratch: Path
    """An empty folder on the file system of `KEPT`, removed after the run."""

    def chosen(self, cases: dict[str, T]) -> dict[str, T]:
        if unknown := set(self.cases) - set(cases):
            raise SystemExit(f"no case {', '.join(sorted(unknown))}; choose from {', '.join(cases)}")
        return {name: cases[name] for name in self.cases or cases}


@dataclass(frozen=True)
class Figure:
    """One row of a table: its cells by heading."""

    table: str
    cells: dict[str, str]


@dataclass(frozen=True)
class Chart:
    """Seconds, by builder and then by group of bars."""

    name: str
    title: str
    seconds: dict[str, dict[str, float]]
