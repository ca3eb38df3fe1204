"""What a section of the benchmark is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    rows: int
    documents: int
    vectors: int
    columns: list[str]
    runs: int
    cache: Path
    """Generated tables, kept between runs."""
    scratch: Path
    """An empty folder on the same file system, removed after the run."""


@dataclass(frozen=True)
class Figure:
    """One row of a section's table: its cells by heading, and whether it meets its target, if it has one."""

    cells: dict[str, str]
    met: bool | None = None
