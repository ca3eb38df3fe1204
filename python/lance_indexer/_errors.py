"""The connector's exceptions, without the traces of the JVM, Py4J and gRPC."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.errors import AnalysisException


class LanceIndexerError(Exception):
    """The parent of every failure that this package reports."""

    spark_error: Exception | None = None
    """What PySpark raised, with the JVM's trace."""


class InvalidInputError(LanceIndexerError, ValueError):
    """An argument, an option or the data is wrong."""


class TooFewRowsError(InvalidInputError):
    """The table has too few rows to train the index."""


class NotFoundError(LanceIndexerError, LookupError):
    """The namespace, table, branch, version or index does not exist."""


class AlreadyExistsError(LanceIndexerError):
    """An index of that name exists, and `replace` is off."""


class ConflictError(LanceIndexerError):
    """Another writer's change stands in the way."""


class StalePlanError(ConflictError):
    """The table kept changing under the job. Running it again keeps the work that still holds."""


class StorageError(LanceIndexerError):
    """The store or the catalog failed or refused."""


class CommitUnknownError(LanceIndexerError):
    """The commit may or may not have happened. Running the job again finds out."""


class CancelledError(LanceIndexerError):
    """The job was stopped, and committed nothing."""


class InternalError(LanceIndexerError):
    """A fault in the connector or in Lance."""


_BY_NAME = {
    name.removesuffix("Error"): kind
    for name, kind in dict(globals()).items()
    if isinstance(kind, type) and issubclass(kind, LanceIndexerError)
}
# A JVM's trace has `Class: message`, and Spark Connect writes `(Class) message`.
_THROWN = re.compile(
    rf"io\.lanceindexer\.({'|'.join(_BY_NAME)})Exception[:)] (.*?)(?:\n\s+at |\n\nJVM stacktrace|\Z)", re.DOTALL
)


def _shortened(error: Exception) -> LanceIndexerError | None:
    # Where PySpark knows the outer exception, it keeps the causes apart from the message.
    causes = getattr(error, "_stackTrace", None) or getattr(error, "stackTrace", None) or ""
    if thrown := _THROWN.search(f"{error}\n\nJVM stacktrace\n{causes}"):
        return _BY_NAME[thrown[1]](thrown[2].strip())
    if isinstance(error, AnalysisException):
        return InvalidInputError(str(error).strip().partition("\n")[0])
    return None


@contextmanager
def short_errors() -> Iterator[None]:
    """Raises the connector's failures as this package's, also those of a DataFrame that runs inside."""
    try:
        yield
    except LanceIndexerError:
        raise
    except Exception as error:
        if not (short := _shortened(error)):
            raise
        short.spark_error = error
        raise short from None
