//! Checks a vector index: it holds every vector, under the code that its own model gives.
//!
//! Recall alone cannot tell a wrong index from a coarse one, so a sample of the stored codes is
//! compared with the table's vectors, encoded again.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeListArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Float32Type, UInt8Type};
use futures::TryStreamExt;
use lance_arrow::{FixedSizeListArrayExt, RecordBatchExt};
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::vector::bq::storage::unpack_codes;
use lance_index::vector::ivf::new_ivf_transformer_with_quantizer;
use lance_index::vector::pq::storage::transpose;
use lance_index::vector::quantizer::Quantizer;
use lance_index::vector::transform::Transformer;
use lance_index::vector::{PART_ID_FIELD, VectorIndex};
use lance_select::{RowAddrMask, RowAddrTreeMap};
use lance_table::format::IndexMetadata;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::matrix::Matrix;
use super::quantizer::Quantizing;
use super::recall::{self, Evidence, Nearest};
use super::vectors::{self, Shape};
use super::{Vector, details, open};
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::coverage::{CheckScope, check_held, check_masked, segment_at, served_fragments};
use crate::family::{Family, Findings};
use crate::table::Target;
use crate::table::values::{self, VALUE, row_ids};

const SAMPLED_PARTITIONS: usize = 16;
const SAMPLED_CODES: usize = 4096;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Check {
    /// The segment holds these rows. Also finds the queries' true neighbours among them.
    Rows {
        scope: CheckScope,
        queries: Option<Matrix>,
    },
    /// The segment's codes are those of the table's vectors, and its deleted rows are masked.
    Codes { segment: usize },
    /// What the index answers to the queries.
    Search { queries: Matrix },
}

pub(super) async fn plan(
    target: &Target,
    segments: &[IndexMetadata],
    workers: usize,
) -> Result<Vec<Opaque>> {
    let scopes = CheckScope::plan(target, segments, workers)?;
    let queries = recall::draw_queries(target, segments).await?;
    let rows = scopes.into_iter().map(|scope| Check::Rows {
        scope,
        queries: queries.clone(),
    });
    let codes = (0..segments.len()).map(|segment| Check::Codes { segment });
    let search = queries.clone().map(|queries| Check::Search { queries });
    let checks = rows.chain(codes).chain(search);
    checks.map(|check| Opaque::new(&check)).collect()
}

pub(super) async fn run(
    target: &Target,
    segments: &[IndexMetadata],
    check: Check,
) -> Result<Findings> {
    let mut findings = Findings::default();
    let evidence = match check {
        Check::Rows { scope, queries } => {
            let (segment, fragments) = (scope.segment(segments)?, &scope.fragments);
            check_rows(target, segment, fragments, queries, &mut findings).await?
        }
        Check::Codes { segment } => {
            let (first, segment) = (segment_at(segments, 0)?, segment_at(segments, segment)?);
            if details::metric_of(first)? != details::metric_of(segment)? {
                findings.fault(format!(
                    "segments {} and {} were built for different metrics",
                    first.uuid, segment.uuid
                ));
            }
            if let Some(held) = Vector.held_rows(target, segment).await? {
                let scopes = [segments, std::slice::from_ref(segment)];
                check_masked(target, segment, held, &scopes, &mut findings).await?;
            }
            Evidence::Codes(check_codes(target, segment, &mut findings).await?)
        }
        Check::Search { queries } => {
            recall::search(target, segments, &queries.rows()?, &mut findings).await?
        }
    };
    findings.evidence = Opaque::new(&evidence)?;
    Ok(findings)
}

async fn check_rows(
    target: &Target,
    segment: &IndexMetadata,
    fragments: &[u32],
    queries: Option<Matrix>,
    findings: &mut Findings,
) -> Result<Evidence> {
    let metric = details::metric_of(segment)?;
    let queries = match queries {
        Some(queries) => queries.rows()?,
        None => Shape::of(target)?.zeros(0)?,
    };
    let mut nearest = vec![Nearest::default(); queries.len()];
    let mut expected = RoaringTreemap::new();
    let mut scanner = values::scan(target, fragments)?;
    let mut batches = scanner.with_row_id().try_into_stream().await?;
    while let Some(batch) = batches.try_next().await? {
        let batch = vectors::indexable(&batch, metric)?;
        expected.extend(row_ids(&batch));
        for (query, nearest) in nearest.iter_mut().enumerate() {
            nearest.consider(&queries.value(query), vectors::of(&batch), metric)?;
        }
    }
    let held = Vector.held_rows(target, segment).await?;
    check_held(segment, &expected, held, findings);
    Ok(Evidence::Scanned {
        rows: expected.len(),
        nearest,
    })
}

/// Returns the number of codes compared.
async fn check_codes(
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
    let stored = sample_codes(index.as_ref()).await?;
    let ids = stored.iter().map(|code| code.row_id);
    let mut scanner = values::scan(target, &fragments)?;
    // Rows that were deleted, or have moved out of these fragments, do not come back.
    scanner
        .with_row_id_prefilter(RowAddrMask::from_allowed(RowAddrTreeMap::from_iter(ids)))
        .with_row_id();
    let metric = index.metric_type();
    let current = vectors::indexable(&scanner.try_into_batch().await?, metric)?;
    let mut positions: HashMap<u64, Vec<u32>> = HashMap::new();
    for (position, &id) in row_ids(&current).iter().enumerate() {
        positions.entry(id).or_default().push(position as u32);
    }

    // A row may have many vectors, and a code is right if it is that of any of them.
    let pairs: Vec<(usize, u32)> = (stored.iter().enumerate())
        .filter_map(|(nth, code)| Some((nth, positions.get(&code.row_id)?)))
        .flat_map(|(nth, positions)| positions.iter().map(move |&position| (nth, position)))
        .collect();
    if pairs.is_empty() {
        return Ok(0);
    }
    let vectors = current.take(&pairs.iter().map(|&(_, position)| position).collect())?;
    let partitions = pairs.iter().map(|&(nth, _)| stored[nth].partition);
    let expected = encode(target, index.as_ref(), &vectors, partitions.collect())?;
    let quantizer = index.quantizer();
    let mut right: HashMap<usize, bool> = HashMap::new();
    for (pair, &(nth, _)) in pairs.iter().enumerate() {
        let agrees = agree(&quantizer, &stored[nth].code, &expected.value(pair))?;
        *right.entry(nth).or_default() |= agrees;
    }
    let wrong = right.iter().filter(|(_, right)| !**right);
    let wrong: RoaringTreemap = wrong.map(|(&nth, _)| stored[nth].row_id).collect();
    // Another processor may round a near tie the other way, but not one time in five hundred.
    if let Some(first) = wrong
        .min()
        .filter(|_| wrong.len() as usize * 500 > right.len())
    {
        findings.fault(format!(
            "segment {} stores codes that its model does not give for the table's vectors: \
             {} of {} sampled rows, the first with row id {first}",
            segment.uuid,
            wrong.len(),
            right.len()
        ));
    }
    Ok(right.len())
}

struct Stored {
    row_id: u64,
    partition: u32,
    code: ArrayRef,
}

/// Codes from all through a few IVF partitions.
async fn sample_codes(index: &dyn VectorIndex) -> Result<Vec<Stored>> {
    let filled = (0..index.total_partitions()).filter(|&p| index.partition_size(p) > 0);
    let filled: Vec<usize> = filled.collect();
    let each = SAMPLED_CODES / filled.len().clamp(1, SAMPLED_PARTITIONS);
    let quantizer = index.quantizer();
    let mut sample = Vec::new();
    let step = filled.len().div_ceil(SAMPLED_PARTITIONS).max(1);
    for partition in filled.into_iter().step_by(step) {
        let batches = (index.partition_reader(partition, true, &NoOpMetricsCollector)).await?;
        let schema = batches.schema();
        let batches: Vec<_> = batches.try_collect().await.map_err(lance::Error::from)?;
        let batch = concat_batches(&schema, &batches)?;
        if batch.num_rows() == 0 {
            continue;
        }
        let codes = by_row(&quantizer, batch[quantizer.column()].as_fixed_size_list())?;
        let rows = (0..batch.num_rows()).step_by(batch.num_rows().div_ceil(each));
        let rows = batch
            .replace_column_by_name(quantizer.column(), Arc::new(codes))?
            .take(&rows.map(|row| row as u32).collect())?;
        let codes = rows[quantizer.column()].as_fixed_size_list();
        sample.extend(
            row_ids(&rows)
                .iter()
                .enumerate()
                .map(|(row, &row_id)| Stored {
                    row_id,
                    partition: partition as u32,
                    code: codes.value(row),
                }),
        );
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

/// The codes that the index's model gives these vectors in these IVF partitions.
fn encode(
    target: &Target,
    index: &dyn VectorIndex,
    vectors: &RecordBatch,
    partitions: UInt32Array,
) -> Result<FixedSizeListArray> {
    let quantizer = Quantizing::of(&index.quantizer())?.quantizer(&Shape::of(target)?)?;
    let column = quantizer.column();
    let centroids = (index.ivf_model().centroids_array().cloned())
        .ok_or_else(|| Error::internal("the segment has no centroids"))?;
    let transformer =
        new_ivf_transformer_with_quantizer(centroids, index.metric_type(), VALUE, quantizer, None)?;
    let vectors = vectors.try_with_column(PART_ID_FIELD.clone(), Arc::new(partitions))?;
    Ok(transformer.transform(&vectors)?[column]
        .as_fixed_size_list()
        .clone())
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
