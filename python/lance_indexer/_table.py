"""A table's procedures and table functions, as methods."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import datetime
from typing import Any, cast
from uuid import uuid4

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from lance_indexer._errors import InvalidInputError, LanceIndexerError, short_errors
from lance_indexer._results import Cleaned, Committed, IndexInfo, Maintained, Tuned, Verdict
from lance_indexer._session import missing
from lance_indexer._sql import as_options, call, quoted

_CATALOG = re.compile(r"(\w+|`(?:[^`]|``)+`)\.")


def _names(given: Sequence[str] | None) -> list[str] | None:
    return [given] if isinstance(given, str) else None if given is None else list(given)


@dataclass(frozen=True)
class Table:
    """A table by the name that follows `FROM`, with its catalog first, such as `lake.db.docs`.

    Keywords that a method does not name are options of the index, the job or the search.
    """

    spark: SparkSession = field(repr=False)
    name: str
    _: KW_ONLY
    branch: str | None = None
    as_of: int | str | datetime | None = None

    def __post_init__(self) -> None:
        self._catalog()

    @classmethod
    def from_location(cls, spark: SparkSession, location: object, catalog: str = "lake") -> Table:
        """The table at a URI, or at a path that the driver and all executors share."""
        return cls(spark, f"{quoted(catalog)}.{quoted(str(location))}")

    def at(self, version: int | str | datetime) -> Table:
        """The table as of a version, a tag or a time. It can be searched, listed and verified."""
        return replace(self, as_of=version)

    def on_branch(self, branch: str) -> Table:
        """The same table on one of its branches."""
        return replace(self, branch=branch)

    def create_index(self, name: str, column: str, type: str, /, **options: object) -> Committed:
        """Builds and commits an index. With `replace=True`, it takes the place of one of the same name."""
        return self.create_indexes([{**options, "name": name, "column": column, "type": type}])[0]

    def create_indexes(self, indexes: Iterable[Mapping[str, object]]) -> list[Committed]:
        """Builds several in one pass and one commit. Each has `name`, `column`, `type` and its options."""
        return self._change("create_indexes", indexes=[as_options(index) or {} for index in indexes])

    def refresh_index(self, name: str, /, **options: object) -> Committed:
        """Indexes the rows that the index does not cover."""
        return cast(Committed, self._change("refresh_index", name=name, options=as_options(options))[0])

    def optimize_index(self, name: str, /, **options: object) -> Committed:
        """Joins the index's segments, and with `retrain=True` trains it again."""
        return cast(Committed, self._change("optimize_index", name=name, options=as_options(options))[0])

    def drop_index(self, name: str) -> None:
        """Removes an index."""
        self._change("drop_index", name=name)

    def maintain(self, *, dry_run: bool = False, **options: object) -> Maintained:
        """Compacts the table, brings every index up to date, and removes old versions if an option asks for that."""
        return cast(Maintained, self._change("maintain", options=as_options(options), dry_run=dry_run)[0])

    def clean_builds(self, *, older_than_hours: int | None = None, dry_run: bool = False) -> Cleaned:
        """Removes what abandoned builds left behind."""
        return cast(Cleaned, self._change("clean_builds", older_than_hours=older_than_hours, dry_run=dry_run)[0])

    def verify_index(self, name: str) -> Verdict:
        """Compares an index with the table. A wrong index is a result, not an error."""
        return cast(Verdict, self._call("verify_index", name=name)[0])

    def tune_index(self, name: str, recall: float, *, k: int | None = None, queries: int | None = None) -> Tuned:
        """Finds the cheapest search options with which a vector index reaches a recall."""
        return cast(Tuned, self._call("tune_index", name=name, recall=recall, k=k, queries=queries)[0])

    def list_indexes(self) -> list[IndexInfo]:
        """Every index and its state."""
        return self._call("list_indexes")

    def search(
        self,
        index: str,
        *,
        text: str | None = None,
        query: Mapping[str, object] | str | None = None,
        vector: Iterable[float] | None = None,
        also_in: Sequence[str] | None = None,
        vector_index: str | None = None,
        k: int | None = None,
        offset: int | None = None,
        columns: Sequence[str] | None = None,
        filter: str | None = None,
        **options: object,
    ) -> DataFrame:
        """The best `k` rows for one of plain words, a structured query and a vector, with `_score` or `_distance`.

        `also_in` names more full-text indexes. Words with a vector and its `vector_index` make a hybrid search.
        """
        wanted = as_options({"text": text, "query": query, "vector": vector}) or {}
        more = {"also_in": _names(also_in), "vector_index": vector_index, "offset": offset, "filter": filter}
        return self._find("lance_search", index, k, columns, options, **wanted, **more)

    def join_neighbours(
        self,
        index: str,
        queries: DataFrame,
        vector_column: str | None = None,
        *,
        text_column: str | None = None,
        exclude_self: bool = False,
        k: int | None = None,
        columns: Sequence[str] | None = None,
        filter: str | None = None,
        **options: object,
    ) -> DataFrame:
        """Each row of `queries` once for each of its `k` neighbours, which is in the struct `neighbour`.

        A row without a neighbour comes once, with `None` there. `exclude_self` is for rows of this table.
        """
        # A view hides the metadata columns of what it is made from.
        adds_row_id = exclude_self and "_rowid" not in queries.columns
        if adds_row_id:
            queries = queries.select("*", "_rowid")
        # Spark Connect looks the view up whenever the result runs, so it stays until the session ends.
        queries.createTempView(view := f"lance_queries_{uuid4().hex}")
        more = {"queries": view, "vector_column": vector_column, "text_column": text_column, "filter": filter}
        pairs = self._find("lance_neighbours", index, k, columns, options, exclude_self=exclude_self, **more)
        return pairs.drop("_rowid") if adds_row_id else pairs

    def _catalog(self) -> str:
        if not (found := _CATALOG.match(self.name)):
            raise InvalidInputError(
                f"the name {self.name!r} must start with its catalog, as lake.db.docs does; "
                "for a path or a URI, use Table.from_location"
            )
        return found[1]

    def _find(
        self,
        function: str,
        index: str,
        k: int | None,
        columns: Sequence[str] | None,
        options: Mapping[str, object],
        **more: object,
    ) -> DataFrame:
        arguments = {"index": index, "k": k, "columns": _names(columns), "options": as_options(options), **more}
        return self._sql(f"SELECT * FROM {function}", arguments)

    def _change(self, procedure: str, **arguments: object) -> list[Any]:
        if self.as_of is not None:
            raise InvalidInputError(f"{self.name} as of {self.as_of} cannot be changed; use it without at()")
        return self._call(procedure, **arguments)

    def _call(self, procedure: str, **arguments: object) -> list[Any]:
        result = self._sql(f"CALL {self._catalog()}.system.{procedure}", arguments)
        with short_errors():
            return [row.asDict(recursive=True) for row in result.collect()]

    def _sql(self, opening: str, arguments: Mapping[str, object]) -> DataFrame:
        as_of = {"timestamp": self.as_of} if isinstance(self.as_of, datetime) else as_options({"version": self.as_of})
        statement, parameters = call(opening, self.name, {**arguments, **(as_of or {}), "branch": self.branch})
        try:
            with short_errors():
                return self.spark.sql(statement, parameters)
        except LanceIndexerError as error:
            # Without the connector, Spark blames the statement's syntax or a missing routine.
            if isinstance(error.spark_error, AnalysisException) and (lacking := missing(self.spark, self._catalog())):
                error.args = (f"the session lacks {lacking}, which configure sets: {error}",)
            raise
