//! Judges whether rows that came after the training crowd into a few IVF partitions.

use arrow::array::Array;
use lance_index::vector::VectorIndex;
use lance_indexer_kernels::Stop;
use lance_table::format::IndexMetadata;

use super::assemble::{MODEL_GIVEN_KEY, SELF_TRAINED_KEY};
use super::assigner::Assigner;
use super::sample::Sampler;
use super::{has_model, is_marked, open};
use crate::base::error::Result;
use crate::table::{Target, fragments};

/// Searches read at least this many times the rows that even partitions would give them...
const LEAST_IMBALANCE: f64 = 3.0;
/// ...and this many times what they did after the training, which is all that another can reach.
const LEAST_GROWTH: f64 = 2.0;
/// With fewer vectors to a partition, their sizes say little.
const FEWEST_VECTORS_PER_PARTITION: f64 = 16.0;
/// Rows that no segment has yet are sampled if they are at least this share of the table.
const LEAST_SAMPLED_SHARE: f64 = 0.05;
const SAMPLE_SIZE: usize = 4096;

/// Whether a new model would serve the whole table much better. One that the user gave stays.
pub(super) async fn has_drifted(target: &Target, segments: &[IndexMetadata]) -> Result<bool> {
    let dataset = &target.dataset;
    let segments = Vec::from_iter(segments.iter().filter(|segment| has_model(segment)));
    let rows = |it: &&&IndexMetadata| {
        fragments::live_rows(dataset, &fragments::covered(dataset, [**it])).ok()
    };
    // Rows that came later are fewer than half of its own, or they would be joined with it anyway.
    let Some(&largest) = segments.iter().max_by_key(rows) else {
        return Ok(false);
    };
    let Some(model) = open(target, largest).await? else {
        return Ok(false);
    };
    if is_marked(target, largest, MODEL_GIVEN_KEY).await? {
        return Ok(false);
    }
    let count = model.total_partitions();
    let (mut at_first, mut now) = (vec![0.0; count], vec![0.0; count]);
    for segment in &segments {
        let Some(index) = open(target, segment).await? else {
            continue;
        };
        // Other tools may give each segment a model of its own.
        if index.ivf_model().centroids_array() != model.ivf_model().centroids_array() {
            continue;
        }
        for partition in 0..count {
            let size = index.partition_size(partition) as f64;
            now[partition] += size;
            if segment.dataset_version == largest.dataset_version {
                at_first[partition] += size;
            }
        }
    }
    // Other tools add rows to the segment that they trained on, so it proves nothing.
    let trained = match is_marked(target, largest, SELF_TRAINED_KEY).await? {
        true => imbalance(&at_first, 0.0),
        false => 1.0,
    };
    let uncovered = dataset.fragment_bitmap().as_ref() - fragments::named_by(segments);
    let noise = add_sample(target, model.as_ref(), &Vec::from_iter(uncovered), &mut now).await?;
    let vectors: f64 = now.iter().sum();
    Ok(vectors >= FEWEST_VECTORS_PER_PARTITION * count as f64
        && imbalance(&now, noise) >= LEAST_IMBALANCE.max(LEAST_GROWTH * trained))
}

/// The size of the average vector's partition, as a multiple of the average partition's. `noise`
/// is what sampling adds to the sum of the squares.
fn imbalance(sizes: &[f64], noise: f64) -> f64 {
    let squares: f64 = sizes.iter().map(|size| size * size).sum();
    let vectors: f64 = sizes.iter().sum();
    sizes.len() as f64 * (squares - noise) / vectors.max(1.0).powi(2)
}

/// Adds about what the `uncovered` fragments will, so that one run of upkeep is enough. Gives the
/// noise of that estimate.
async fn add_sample(
    target: &Target,
    model: &dyn VectorIndex,
    uncovered: &[u32],
    sizes: &mut [f64],
) -> Result<f64> {
    let sampler = Sampler {
        target,
        fragments: uncovered,
        metric: model.metric_type(),
    };
    let centroids = model.ivf_model().centroids_array();
    let Some(centroids) = centroids.filter(|_| !uncovered.is_empty()) else {
        return Ok(0.0);
    };
    let vectors = sampler.estimated_vectors().await? as f64;
    if vectors <= LEAST_SAMPLED_SHARE * (vectors + sizes.iter().sum::<f64>()) {
        return Ok(0.0);
    }
    let sample = sampler.draw(0, SAMPLE_SIZE).await?;
    if sample.is_empty() || sample.value_type() != centroids.value_type() {
        return Ok(0.0);
    }
    let (centroids, metric) = (centroids.clone(), sampler.metric);
    let weight = vectors / sample.len() as f64;
    let assign = move |stop: Stop<'_>| Assigner::new(&centroids, metric, stop)?.assign(&sample);
    for partition in target.cores.start()?.run(assign).await?.0 {
        sizes[partition as usize] += weight;
    }
    Ok(vectors * (weight - 1.0).max(0.0))
}
