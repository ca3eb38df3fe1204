"""Builds, keeps and searches the indexes of Lance tables from PySpark. Every method is one SQL statement."""

from lance_indexer._errors import (
    AlreadyExistsError,
    CancelledError,
    CommitUnknownError,
    ConflictError,
    InternalError,
    InvalidInputError,
    LanceIndexerError,
    NotFoundError,
    StalePlanError,
    StorageError,
    TooFewRowsError,
    short_errors,
)
from lance_indexer._results import Cleaned, Committed, IndexInfo, Maintained, Tuned, Verdict
from lance_indexer._session import configure
from lance_indexer._table import Table

__all__ = [
    "AlreadyExistsError",
    "CancelledError",
    "Cleaned",
    "CommitUnknownError",
    "Committed",
    "ConflictError",
    "IndexInfo",
    "InternalError",
    "InvalidInputError",
    "LanceIndexerError",
    "Maintained",
    "NotFoundError",
    "StalePlanError",
    "StorageError",
    "Table",
    "TooFewRowsError",
    "Tuned",
    "Verdict",
    "configure",
    "short_errors",
]
