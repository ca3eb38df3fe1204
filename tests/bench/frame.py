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
class Target:
    """The bounds on a ratio: one that must hold, and one to aim for."""

    must: float | None = None
    aim: float | None = None
    at_most: bool = False
    form: str = "{:g}x"

    def holds(self, bound: float | None, ratio: float) -> bool:
        return bound is None or (ratio <= bound if self.at_most else ratio >= bound)

    def cell(self, bound: float | None, ratio: float) -> str:
        if bound is None:
            return ""
        verdict = "met" if self.holds(bound, ratio) else "**missed**"
        return f"{'≤' if self.at_most else '≥'} {self.form.format(bound)}: {verdict}"


@dataclass(frozen=True)
class Figure:
    """One row of a table: its cells by heading, and the ratio that its target judges, if it has one."""

    table: str
    cells: dict[str, str]
    ratio: float = 0
    target: Target = Target()

    @property
    def fails(self) -> bool:
        return not self.target.holds(self.target.must, self.ratio)


@dataclass(frozen=True)
class Chart:
    """Seconds, by builder and then by group of bars."""

    name: str
    title: str
    seconds: dict[str, dict[str, float]]
