"""What a section of the benchmark is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    rows: int
    documents: int
    vectors: int
    columns: list[str]
    kinds: list[str]
    runs: int
    spark: bool
    library: Path | None
    """A native library to load in place of the packaged one."""
    cache: Path
    """Generated tables, kept between runs."""
    scratch: Path
    """An empty folder on the same file system, removed after the run."""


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
