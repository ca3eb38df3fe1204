"""Checks that the core's folders and the Java packages import only downwards."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

# Each may import those before it.
CORE = (
    *("base", "table", "shuffle", "format", "job", "family", "kinds", "health"),
    *("build", "verify", "search", "tune", "lookup", "read", "write", "maintain", "jobs", "builder", "lib"),
)
PACKAGES = tuple(
    f"io.lanceindexer{name}"
    for name in (
        *(".internal.jni", ".internal.engine", "", ".internal.query", ".internal.append", ".cli", ".testing"),
        *(f".spark.internal.{name}" for name in ("task", "hadoop", "table", "arrow", "build", "read", "search", "sql")),
        ".spark",
        *(f".flink.internal.{name}" for name in ("storage", "rows", "batch", "upkeep", "sink", "source")),
        *(".flink", ".flink.internal.sql", ".flink.internal.catalog"),
    )
)
JAVA_SOURCES = ("*/src/main/**/*.java", "*-connector/*/src/main/**/*.java", "java/src/cli/**/*.java")
ASKS_IF_LOCAL = re.compile(r"\b(is_local|has_direct_local_paths|to_local_path|is_cloud)\b")
# No index code, but stores: they make a local disk behave as the others do.
LOCAL_STORES = (("table", "local_reads"), ("table", "uploads"))


def code_of(path: Path) -> str:
    """Comments and strings may name anything."""
    return re.sub(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?\*/', "", path.read_text(), flags=re.DOTALL)


def core_imports(code: str, depth: int) -> Iterator[str]:
    """The first name of each path from the crate's root, in a module that is `depth` below it."""
    code = code.partition("#[cfg(test)]\nmod tests {")[0]
    root = rf"(?:\bcrate::|(?<!::)(?:super::){{{max(depth, 1)}}})"
    yield from re.findall(root + r"(\w+)", code)
    for group in re.findall(root + r"\{([^;]*)\};", code):
        while "{" in group:
            group = re.sub(r"\{[^{}]*\}", "", group)
        yield from re.findall(r"(?:^|,)\s*(\w+)", group)


def against_order(path: Path, own: str, imports: Iterator[str], order: Sequence[str]) -> Iterator[str]:
    if own not in order:
        yield f"{path}: give {own} its place in {Path(__file__).name}"
        return
    allowed = order[: order.index(own) + 1]
    yield from (f"{path}: {own} must not import {name}" for name in sorted(set(imports)) if name not in allowed)


def faults(root: Path) -> Iterator[str]:
    core = root / "rust/core/src"
    for path in sorted(core.rglob("*.rs")):
        module, code = path.relative_to(core).with_suffix("").parts, code_of(path)
        depth = len(module) - (module[-1] in ("mod", "lib"))
        yield from against_order(path.relative_to(root), module[0], core_imports(code, depth), CORE)
        for call in ASKS_IF_LOCAL.findall(code) if module[:2] not in LOCAL_STORES else ():
            yield f"{path.relative_to(root)}: every store takes the same path, so do not ask {call}"
    for path in sorted(path for pattern in JAVA_SOURCES for path in root.glob(pattern)):
        code = code_of(path)
        own = re.findall(r"\bpackage ([\w.]+);", code)[0]
        imports = re.findall(r"\b(io\.lanceindexer(?:\.[a-z]\w*)*)\.[A-Z]", code)
        yield from against_order(path.relative_to(root), own, iter(imports), PACKAGES)


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or 0)
