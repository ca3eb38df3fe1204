//! Chooses the number of IVF partitions and the size of samples from a task's memory, and refuses
//! a user's choice that cannot fit.

use arrow::array::Array;
use lance_indexer_kernels::sample::Sample;

use super::sample::{MIN_SAMPLE_BYTES, Sampler};
use super::settings::{MAX_PARTITIONS, Settings};
use super::vectors::Shape;
use crate::base::error::{Error, Result};
use crate::table::Target;

const MIB: usize = 1 << 20;
/// The budget does not make IVF partitions smaller than this.
const MIN_PARTITION_BYTES: usize = 16 * MIB;
/// A graph's cost for each node grows with the root of their number.
const MAX_AUTO_GRAPH_NODES: usize = 1 << 18;
/// A task has the centroids as the plan's text, as parsed, as decoded and as prepared.
const CENTROID_COPIES: usize = 6;
/// Past Lance's greatest number, `auto` keeps the plan, which goes to every task, this small.
const LANCES_MAX_PARTITIONS: usize = 4096;
const MAX_AUTO_CENTROID_BYTES: usize = 64 * MIB;
/// However little memory there is, k-means gets this many points for each centroid.
const MIN_SAMPLE_RATE: usize = 3;

/// The most that one thing may take of a task: half as much again as its budget. Where many cores
/// share a small budget, it may count on some of their shares.
fn room(target: &Target) -> usize {
    let shared = target.memory_budget.saturating_mul(target.cores.count);
    let budget = target.memory_budget.max(shared.clamp(16 * MIB, 256 * MIB));
    budget.saturating_add(budget / 2)
}

/// What the kernels hold of a centroid.
fn centroid_bytes(shape: &Shape) -> usize {
    match shape.is_binary() {
        // Only one copy has a float for each bit.
        true => 8 * shape.dimension,
        false => shape.vector_bytes().max(4 * shape.dimension),
    }
}

/// What a vector takes while its IVF partition is held whole.
fn held_bytes(settings: &Settings, shape: &Shape) -> usize {
    let code = settings.quantizer.code_bytes(shape) + size_of::<u64>();
    let copies = if settings.quantizer.is_row_major() {
        1
    } else {
        2
    };
    let node = settings.graph.as_ref().map_or(0, |graph| {
        super::graph::options(&graph.params()).bytes_per_node()
    });
    copies * code + node
}

/// How many IVF partitions the rows get.
pub(super) async fn partition_count(sampler: &Sampler<'_>, settings: &Settings) -> Result<usize> {
    let by_rows = partitions_by_rows(sampler.target, settings, sampler.rows()?)?;
    if settings.num_partitions.is_some() || settings.target_partition_size.is_some() {
        return Ok(by_rows);
    }
    // A graph's build holds an IVF partition whole, and so does every search of any kind. The
    // largest is a few times the mean.
    let (target, vectors) = (sampler.target, sampler.estimated_vectors().await?);
    let shape = Shape::of(target)?;
    let partition_bytes = (target.memory_budget / 3).max(MIN_PARTITION_BYTES);
    let by_bytes = (vectors * held_bytes(settings, &shape)).div_ceil(partition_bytes);
    let by_nodes = (settings.graph.as_ref()).map_or(0, |_| vectors.div_ceil(MAX_AUTO_GRAPH_NODES));
    Ok(by_rows.max(
        by_bytes
            .max(by_nodes)
            .min(most_auto_partitions(target, &shape)),
    ))
}

pub(super) fn partitions_by_rows(
    target: &Target,
    settings: &Settings,
    rows: usize,
) -> Result<usize> {
    let size = settings.target_partition_size;
    let size = size.unwrap_or(settings.kind()?.index_type.target_partition_size());
    let auto = (rows / size).clamp(1, most_auto_partitions(target, &Shape::of(target)?));
    Ok(settings.num_partitions.unwrap_or(auto))
}

fn most_auto_partitions(target: &Target, shape: &Shape) -> usize {
    let (bytes, each) = (room(target) / CENTROID_COPIES, centroid_bytes(shape));
    let ample = (bytes / 2).min(MAX_AUTO_CENTROID_BYTES) / each;
    ample
        .max(LANCES_MAX_PARTITIONS.min(bytes / each))
        .clamp(1, MAX_PARTITIONS)
}

/// How many points a task holds for k-means.
pub(super) fn task_points(target: &Target, shape: &Shape, centroids: usize) -> usize {
    let fitting = target.memory_budget / 2 / Sample::bytes_per_point(shape.dimension);
    fitting.max(centroids * MIN_SAMPLE_RATE)
}

/// How many the driver holds where it trains alone.
pub(super) fn driver_points(target: &Target, shape: &Shape, centroids: usize) -> usize {
    let least = MIN_SAMPLE_BYTES / Sample::bytes_per_point(shape.dimension);
    task_points(target, shape, centroids).max(least)
}

/// For a `count` that the user chose.
pub(super) fn check_centroids(target: &Target, shape: &Shape, count: usize) -> Result<()> {
    let each = centroid_bytes(shape) * CENTROID_COPIES;
    let (needed, most) = (count * each, room(target) / each);
    if count <= most {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the centroids for num_partitions={count} need about {} MiB in each task, whose memory is \
         {} MiB; choose at most {most}, or give tasks more memory",
        needed.div_ceil(MIB),
        target.memory_budget.div_ceil(MIB)
    )))
}

/// For a segment of the sampler's fragments. A committed index is extended whatever it needs.
pub(super) async fn check_partitions(sampler: &Sampler<'_>, settings: &Settings) -> Result<()> {
    let is_chosen = settings.num_partitions.is_some()
        || settings.target_partition_size.is_some()
        || settings.model_given;
    let is_held_whole = settings.graph.is_some() || !settings.quantizer.is_row_major();
    if settings.is_adopted || !is_chosen || !is_held_whole || settings.centroids.is_none() {
        return Ok(());
    }
    let (target, count) = (sampler.target, settings.centroids()?.len());
    let shape = Shape::of(target)?;
    let each = held_bytes(settings, &shape);
    let most = room(target) / each;
    if !shape.multiple && sampler.rows()? / count <= most {
        return Ok(());
    }
    let vectors = sampler.counted_vectors().await?;
    if vectors / count <= most {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "with {count} IVF partitions, one has about {} vectors and needs {} MiB in a task, whose \
         memory is {} MiB; raise num_partitions to {} or more, leave it at auto, or give tasks \
         more memory",
        vectors / count,
        (vectors / count * each).div_ceil(MIB),
        target.memory_budget.div_ceil(MIB),
        vectors.div_ceil(most.max(1))
    )))
}
