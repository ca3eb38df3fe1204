"""Arithmetic on the costs that `cluster.py` measures. docs/performance.md states its assumptions."""

from collections.abc import Iterator

from bench.builders import CORES
from bench.frame import Figure
from bench.turns import Job, Runs

DELAY_SECONDS = 0.02
PROJECTED_CORES = (100, 1000)
PARTITIONS_PER_CORE = 2
ROUND_TRIPS_PER_PARTITION = 4 / 16
"""A merge makes four requests for each partition, 16 at a time."""

KEYS = 10**10
KEY_SEGMENTS = 10
LARGEST_KEY_PARTITION = 2**25

VECTORS = 10**9
VECTOR_SEGMENTS = 4
CENTROIDS = 32_768
SAMPLES_PER_CENTROID = 64


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def _figure(what: str, cores: int, stages: dict[str, float], rest: float) -> Figure:
    cells = {"Projected, not measured": what, "Cores": f"{cores:,}"}
    cells |= {stage: _duration(seconds) for stage, seconds in stages.items()}
    return Figure("projection", cells | {"Build time": _duration(sum(stages.values()) + rest)})


def _stages(runs: Runs, planning: float, indexing: float, share: float, partitions: float) -> dict[str, float]:
    """`share` is a core's rows over the measured ones, and `partitions` are those of one segment."""
    return {
        "Planning": planning,
        "Split and build": indexing * share,
        "Merge": runs.stage_seconds("merge") + partitions * ROUND_TRIPS_PER_PARTITION * DELAY_SECONDS,
        "Copy": runs.stage_seconds("copy") * share,
    }


def _key_partitions(rows: float, cores: float) -> float:
    return max(PARTITIONS_PER_CORE * cores, rows / LARGEST_KEY_PARTITION)


def _sampling_reads(rows: float, cores: float) -> float:
    partitions = _key_partitions(rows, cores)
    return min(max(rows / 2**17, 32 * partitions), 256 * partitions)


def of_keys(job: Job, runs: Runs, sampling: float) -> Iterator[Figure]:
    """Segments are sampled and merged side by side, and other tasks share the cores evenly."""
    indexing = runs.stage_seconds("split") + runs.stage_seconds("build")
    for cores in PROJECTED_CORES:
        segment = (KEYS / KEY_SEGMENTS, cores / KEY_SEGMENTS)
        planning = sampling * _sampling_reads(*segment) / _sampling_reads(job.rows, len(CORES))
        stages = _stages(runs, planning, indexing, KEYS / cores / job.rows, _key_partitions(*segment))
        yield _figure("10 billion keys", cores, stages, max(runs.stage_seconds("driver") - sampling, 0))


def of_vectors(job: Job, runs: Runs, training: float) -> Iterator[Figure]:
    """Assigning a vector costs as the root of the centroids. Training gains nothing from more cores."""
    centroids = int(str(job.options["num_partitions"]))
    harder = (CENTROIDS / centroids) ** 0.5
    samples = SAMPLES_PER_CENTROID * CENTROIDS / min(job.rows, SAMPLES_PER_CENTROID * centroids)
    indexing = harder * runs.stage_seconds("split") + runs.stage_seconds("build")
    for cores in PROJECTED_CORES:
        partitions = PARTITIONS_PER_CORE * cores / VECTOR_SEGMENTS
        stages = _stages(runs, training * samples * harder, indexing, VECTORS / cores / job.rows, partitions)
        yield _figure("A billion vectors", cores, stages, max(runs.stage_seconds("driver") - training, 0))
