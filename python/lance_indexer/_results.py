"""The rows that the connector's procedures return, as dictionaries."""

from typing import Any, Literal, TypedDict


class Committed(TypedDict):
    """What a build added to an index."""

    name: str
    version: int
    changed: bool
    segments: list[str]
    replaced_segments: list[str]
    fragments: int
    rows: int
    size_bytes: int


class Maintained(TypedDict):
    """What `maintain` did, or would do."""

    dry_run: bool
    changed: bool
    version: int
    fragments_before: int
    fragments_after: int
    compaction: dict[str, int]
    indexes: list[dict[str, Any]]
    cleanup: dict[str, int]


class IndexInfo(TypedDict):
    """An index, and how much of the table it covers."""

    name: str
    column: str
    index_type: str
    options: dict[str, str]
    segments: int
    size_bytes: int
    indexed_rows: int
    unindexed_rows: int
    indexed_fragments: int
    unindexed_fragments: int
    state: Literal["current", "behind", "damaged", "unsupported"]
    cause: str | None


class Verdict(TypedDict):
    """Whether an index agrees with its table."""

    name: str
    version: int
    is_right: bool
    faults: list[str]
    notes: list[str]


class Tuned(TypedDict):
    """The search options that were chosen for a recall, and what they measured."""

    name: str
    version: int
    reached: bool
    options: dict[str, str]
    recall: float
    queries: int


class Cleaned(TypedDict):
    """What abandoned builds had left behind."""

    builds: int
    files: int
    bytes: int
