//! Compares a sample of a segment's codes with the table's vectors, encoded again by Lance.
//!
//! Recall alone cannot tell a wrong index from a coarse one.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeListArray, RecordBatch, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, UInt8Type};
use futures::TryStreamExt;
use lance_arrow::{FixedSizeListArrayExt, RecordBatchExt};
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::vector::bq::storage::unpack_codes;
use lance_index::vector::ivf::{IvfTransformer, new_ivf_transformer_with_quantizer};
use lance_index::vector::pq::storage::transpose;
use lance_index::vector::quantizer::Quantizer;
use lance_index::vector::transform::Transformer;
use lance_index::vector::{PART_ID_FIELD, VectorIndex};
use lance_linalg::distance::DistanceType;
use lance_table::format::IndexMetadata;
use roaring::RoaringTreemap;

use super::open;
use super::quantizer::QuantizerSettings;
use super::recall::rows_by_id;
use super::vectors::{self, Shape};
use crate::base::error::{Error, Result};
use crate::family::Findings;
use crate::family::coverage::served_fragments;
use crate::table::Target;
use crate::table::values::{self, VALUE, row_ids};

const SAMPLED_PARTITIONS: usize = 16;
const MIN_SAMPLED_CODES: usize = 512;
const MAX_SAMPLED_CODES: usize = 4096;

struct StoredCode {
    row_id: u64,
    partition: u32,
    code: ArrayRef,
}

struct Comparison {
    /// Ascending by row id.
    stored: Vec<StoredCode>,
    quantizer: Quantizer,
    transformer: IvfTransformer,
    metric: DistanceType,
    /// How many vectors to encode at a time.
    batch_rows: usize,
}

/// Returns the number of codes compared.
pub(super) async fn run(
    target: &Target,
    segment: &IndexMetadata,
    findings: &mut Findings,
) -> Result<usize> {
    let fragments = served_fragments(target, segment)?;
    if fragments.is_empty() {
        return Ok(0);
    }
    let Some(index) = open(target, segment).await? else {
        return Ok(0);
    };
    let (shape, threads) = (Shape::of(target)?, target.cores.start()?);
    let settings = QuantizerSettings::of(&index.quantizer())?;
    let fitting = target.memory_budget / 2 / settings.code_bytes(&shape).max(1);
    let count = (fitting / 4).clamp(MIN_SAMPLED_CODES, MAX_SAMPLED_CODES);
    let mut stored = sample_codes(index.as_ref(), count, fitting).await?;
    stored.sort_by_key(|code| code.row_id);
    let ids = stored.iter().map(|code| code.row_id).collect();
    let centroids = (index.ivf_model().centroids_array().cloned())
        .ok_or_else(|| Error::internal("the segment has no centroids"))?;
    let (metric, quantizer) = (index.metric_type(), settings.trained(&shape)?);
    let batch_rows = (values::batch_bytes(target) / shape.vector_bytes()).max(1);
    let comparison = threads.clone().run(move |_| {
        let model = quantizer.clone();
        Ok(Arc::new(Comparison {
            transformer: new_ivf_transformer_with_quantizer(centroids, metric, VALUE, model, None)?,
            stored,
            quantizer,
            metric,
            batch_rows,
        }))
    });
    let comparison = comparison.await?;

    // Rows that were deleted, or have moved out of these fragments, do not come back.
    let mut batches = rows_by_id(target, &fragments, ids).await?;
    let mut is_right: HashMap<usize, bool> = HashMap::new();
    while let Some(batch) = batches.try_next().await? {
        let comparison = comparison.clone();
        let compared = threads.clone().run(move |_| comparison.compare(&batch));
        is_right.extend(compared.await?);
    }
    let wrong = is_right.iter().filter(|(_, is_right)| !**is_right);
    let wrong: RoaringTreemap = (wrong.map(|(nth, _)| comparison.stored[*nth].row_id)).collect();
    // Another processor may round a near tie the other way, but not one time in five hundred.
    if let Some(first) = (wrong.min()).filter(|_| wrong.len() as usize * 500 > is_right.len()) {
        findings.fault(format!(
            "segment {} stores codes that its model does not give for the table's vectors: \
             {} of {} sampled rows, the first with row id {first}",
            segment.uuid,
            wrong.len(),
            is_right.len()
        ));
    }
    Ok(is_right.len())
}

impl Comparison {
    /// Whether each stored code of these rows is right: that of any of its row's vectors.
    fn compare(&self, rows: &RecordBatch) -> Result<HashMap<usize, bool>> {
        let found = vectors::indexable(rows, self.metric)?;
        let vectors = vectors::batch(found.row_ids, found.original)?;
        let mut pairs = (0_u32..).zip(row_ids(&vectors)).flat_map(|(position, id)| {
            let first = self.stored.partition_point(|code| code.row_id < *id);
            let end = self.stored.partition_point(|code| code.row_id <= *id);
            (first..end).map(move |nth| (nth, position))
        });
        let mut is_right = HashMap::new();
        loop {
            let (codes, positions): (Vec<usize>, Vec<u32>) =
                pairs.by_ref().take(self.batch_rows).unzip();
            if codes.is_empty() {
                return Ok(is_right);
            }
            let partitions: UInt32Array =
                (codes.iter().map(|c| self.stored[*c].partition)).collect();
            let batch = (vectors.take(&positions.into())?)
                .try_with_column(PART_ID_FIELD.clone(), Arc::new(partitions))?;
            let encoded = self.transformer.transform(&batch)?;
            let expected = encoded[self.quantizer.column()].as_fixed_size_list();
            for (row, nth) in codes.into_iter().enumerate() {
                let agrees = agree(
                    &self.quantizer,
                    &self.stored[nth].code,
                    &expected.value(row),
                )?;
                *is_right.entry(nth).or_default() |= agrees;
            }
        }
    }
}

/// About `count` codes, from all through a few IVF partitions. Lance loads those whole, so they
/// have at most `fitting` codes, or else are among the smaller half.
async fn sample_codes(
    index: &dyn VectorIndex,
    count: usize,
    fitting: usize,
) -> Result<Vec<StoredCode>> {
    let filled = (0..index.total_partitions()).filter(|&p| index.partition_size(p) > 0);
    let mut filled: Vec<usize> = filled.collect();
    let mut sizes: Vec<usize> = filled.iter().map(|&p| index.partition_size(p)).collect();
    sizes.sort_unstable();
    let median = sizes.get(sizes.len() / 2).copied().unwrap_or(0);
    filled.retain(|&p| index.partition_size(p) <= fitting.max(median));
    let step = filled.len().div_ceil(SAMPLED_PARTITIONS).max(1);
    let each = count / filled.len().div_ceil(step).max(1);
    let (quantizer, mut sample) = (index.quantizer(), Vec::new());
    for partition in filled.into_iter().step_by(step) {
        let stride = index.partition_size(partition).div_ceil(each);
        // Lance gives a partition's transposed codes as one batch.
        let mut batches = (index.partition_reader(partition, true, &NoOpMetricsCollector)).await?;
        while let Some(batch) = batches.try_next().await.map_err(lance::Error::from)? {
            if batch.num_rows() == 0 {
                continue;
            }
            let codes = by_row(&quantizer, batch[quantizer.column()].as_fixed_size_list())?;
            let rows: UInt32Array = (0..batch.num_rows() as u32).step_by(stride).collect();
            let codes = arrow::compute::take(&codes, &rows, None)?;
            let ids = rows
                .values()
                .iter()
                .map(|row| row_ids(&batch)[*row as usize]);
            sample.extend(ids.enumerate().map(|(nth, row_id)| StoredCode {
                row_id,
                partition: partition as u32,
                code: codes.as_fixed_size_list().value(nth),
            }));
        }
    }
    Ok(sample)
}

/// Undoes the interleaving that Lance gives a partition's codes for fast scans.
fn by_row(quantizer: &Quantizer, codes: &FixedSizeListArray) -> Result<FixedSizeListArray> {
    Ok(match quantizer {
        Quantizer::Product(_) => {
            let (bytes, width) = (
                codes.values().as_primitive::<UInt8Type>(),
                codes.value_length(),
            );
            let bytes = transpose(bytes, width as usize, codes.len());
            FixedSizeListArray::try_new_from_values(bytes, width)?
        }
        Quantizer::Rabit(_) => unpack_codes(codes),
        _ => codes.clone(),
    })
}

/// Whether two codes are the same but for rounding.
fn agree(quantizer: &Quantizer, one: &ArrayRef, other: &ArrayRef) -> Result<bool> {
    let (one, other) = (
        cast(one, &DataType::Float32)?,
        cast(other, &DataType::Float32)?,
    );
    let one = one.as_primitive::<Float32Type>().values();
    let other = other.as_primitive::<Float32Type>().values();
    let slack = |value: f32| match quantizer {
        Quantizer::Flat(_) => value.abs() / 100.0,
        Quantizer::Scalar(_) => 2.0,
        _ => 0.0,
    };
    let pairs = one.iter().zip(other.iter());
    let differing = pairs.filter(|&(a, b)| (a - b).abs() > slack(*a)).count();
    Ok(one.len() == other.len() && differing * 8 <= one.len())
}
