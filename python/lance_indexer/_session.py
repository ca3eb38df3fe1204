"""The settings that put the connector in a session."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pyspark.sql import SparkSession
from pyspark.version import __version__ as spark_version

from lance_indexer._errors import InvalidInputError, NotFoundError
from lance_indexer._sql import as_options

CATALOG = "io.lanceindexer.spark.LanceIndexerCatalog"
EXTENSION = "io.lanceindexer.spark.LanceIndexerExtensions"

Builder = TypeVar("Builder")


def _jar(folder: str) -> str:
    line = next((line for line in ("3.5", "4") if spark_version.startswith(f"{line}.")), None)
    if not line:
        raise InvalidInputError(f"lance-indexer runs on Spark 3.5 and 4, and this is PySpark {spark_version}")
    name = f"lance-indexer-spark-{line}.jar"
    if urlsplit(folder).scheme:
        return f"{folder.rstrip('/')}/{name}"
    if not (jar := Path(folder, name).resolve()).is_file():
        raise NotFoundError(f"there is no {jar}; jars must be the folder that ./dev dist wrote")
    return jar.as_uri()


def configure(
    builder: Builder,
    jars: str | os.PathLike[str] | None,
    catalog: str = "lake",
    settings: Mapping[str, object] | None = None,
) -> Builder:
    """Adds the connector and one of its catalogs to `SparkSession.builder`, before any session has started.

    `jars` is the folder or URI that holds the connector's jars, of which that for this PySpark is taken. It is `None`
    where the cluster has the jar already. `settings` are the catalog's, such as `impl` and `uri`.
    """
    session: Any = builder
    lists = {"spark.sql.extensions": EXTENSION} | ({} if jars is None else {"spark.jars": _jar(os.fspath(jars))})
    for name, added in lists.items():
        # A builder has no public way to tell what it was given, and other connectors' entries must stay.
        given = session._options.get(name, "").split(",")
        session.config(name, ",".join(dict.fromkeys(filter(None, [*given, added]))))
    session.config(f"spark.sql.catalog.{catalog}", CATALOG)
    for name, value in (as_options(settings or {}) or {}).items():
        session.config(f"spark.sql.catalog.{catalog}.{name}", value)
    return builder


def missing(spark: SparkSession, catalog: str) -> str:
    """The settings of `configure` that a session does not have."""
    needed = {"spark.sql.extensions": EXTENSION, f"spark.sql.catalog.{catalog.strip('`')}": CATALOG}
    lacking = (f"{name}={value}" for name, value in needed.items() if value not in (spark.conf.get(name, None) or ""))
    return " and ".join(lacking)
