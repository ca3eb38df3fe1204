//! Measures recall against brute force, which the checks of the rows share out.
//!
//! Neighbours are compared by distance, so that a tie does not count as a miss.

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeListArray, UInt32Array};
use arrow::compute::take;
use lance::index::vector::utils::{filter_finite_training_data, maybe_sample_training_data};
use lance_core::datatypes::escape_field_path_for_project;
use lance_linalg::distance::DistanceType;
use lance_table::format::IndexMetadata;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::details;
use super::matrix::Matrix;
use super::vectors::{self, Shape};
use crate::base::error::Result;
use crate::base::opaque::Opaque;
use crate::family::Findings;
use crate::family::coverage::segment_at;
use crate::table::values::{VALUE, row_ids};
use crate::table::{Target, fragments};

const QUERIES: usize = 32;
const NEIGHBOURS: usize = 10;
const PROBES: usize = 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Evidence {
    /// Rows with vectors, and each query's true neighbours among them.
    Scanned { rows: u64, nearest: Vec<Nearest> },
    /// The number of stored codes that were compared.
    Codes(usize),
    /// The true distances of what the index found for each query.
    Found(Vec<Nearest>),
}

/// The least distances met, ascending.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Nearest(Vec<f32>);

impl Nearest {
    pub fn consider(
        &mut self,
        query: &ArrayRef,
        vectors: &FixedSizeListArray,
        metric: DistanceType,
    ) -> Result<()> {
        if !vectors.is_empty() {
            self.add(metric.arrow_batch_func()(query, vectors)?.values());
        }
        Ok(())
    }

    fn add(&mut self, distances: &[f32]) {
        let limit = self.0.get(NEIGHBOURS - 1).copied().unwrap_or(f32::MAX);
        let closer = distances.iter().filter(|d| d.is_finite() && **d < limit);
        self.0.extend(closer);
        self.0.sort_unstable_by(f32::total_cmp);
        self.0.truncate(NEIGHBOURS);
    }
}

/// Some of the indexed vectors. None where a row has many, as a search then ranks whole rows.
pub(super) async fn draw_queries(
    target: &Target,
    segments: &[IndexMetadata],
) -> Result<Option<Matrix>> {
    let (dataset, path) = (&target.dataset, &target.column.path);
    let covered = fragments::covered(dataset, segments);
    if Shape::of(target)?.multiple || fragments::live_rows(dataset, &covered)? == 0 {
        return Ok(None);
    }
    let sample = maybe_sample_training_data(dataset, path, QUERIES, Some(&covered)).await?;
    let sample = filter_finite_training_data(sample)?;
    // A vector that has no distance to itself has none to any other.
    let distance = details::metric_of(segment_at(segments, 0)?)?.arrow_batch_func();
    let usable = (0..sample.len().min(QUERIES)).filter(|&row| {
        let own = distance(&sample.value(row), &sample.slice(row, 1));
        own.is_ok_and(|own| own.value(0).is_finite())
    });
    let usable: UInt32Array = usable.map(|row| row as u32).collect();
    if usable.is_empty() {
        return Ok(None);
    }
    let queries = take(&sample, &usable, None)?;
    Matrix::new(queries.as_fixed_size_list()).map(Some)
}

/// Searches the segments as a reader of the table does.
pub(super) async fn search(
    target: &Target,
    segments: &[IndexMetadata],
    queries: &FixedSizeListArray,
    findings: &mut Findings,
) -> Result<Evidence> {
    let metric = details::metric_of(segment_at(segments, 0)?)?;
    let path = &target.column.path;
    let mut found = Vec::new();
    for query in queries.iter().flatten() {
        let mut scanner = target.dataset.scan();
        scanner
            .nearest(path, &query, NEIGHBOURS)?
            .distance_metric(metric)
            .minimum_nprobes(PROBES)
            .with_index_segments(segments.iter().map(|segment| segment.uuid).collect())?
            .project_with_transform(&[(VALUE, escape_field_path_for_project(path))])?
            .disable_scoring_autoprojection()
            .with_row_id();
        let batch = scanner.try_into_batch().await?;
        let mut seen = RoaringTreemap::new();
        if let Some(twice) = row_ids(&batch).iter().find(|&&id| !seen.insert(id)) {
            findings.fault(format!("a search returns row id {twice} twice"));
        }
        let mut nearest = Nearest::default();
        let batch = vectors::indexable(&batch, metric)?;
        nearest.consider(&query, vectors::of(&batch), metric)?;
        found.push(nearest);
    }
    Ok(Evidence::Found(found))
}

pub(super) fn conclude(evidence: &[Opaque]) -> Result<Findings> {
    let mut truth = vec![Nearest::default(); QUERIES];
    let (mut found, mut all_rows, mut codes) = (Vec::new(), 0, 0);
    for evidence in evidence {
        match evidence.read()? {
            Evidence::Scanned { rows, nearest } => {
                all_rows += rows;
                for (truth, nearest) in truth.iter_mut().zip(nearest) {
                    truth.add(&nearest.0);
                }
            }
            Evidence::Codes(count) => codes += count,
            Evidence::Found(nearest) => found = nearest,
        }
    }
    let mut findings = Findings::default();
    findings.notes.push(format!(
        "scanned {all_rows} rows with vectors, and compared {codes} stored codes with them"
    ));
    let (mut hits, mut possible) = (0, 0);
    for (truth, found) in truth.iter().zip(&found) {
        let Some(farthest) = truth.0.last() else {
            continue;
        };
        let limit = farthest + farthest.abs() * 1e-5;
        let close = found.0.iter().filter(|&&distance| distance <= limit);
        hits += close.count().min(truth.0.len());
        possible += truth.0.len();
    }
    if possible > 0 {
        findings.notes.push(format!(
            "recall@{NEIGHBOURS} is {:.3} over {} queries that probe {PROBES} partitions",
            hits as f64 / possible as f64,
            found.len()
        ));
        if hits == 0 {
            findings.fault("searches through the index find none of the true neighbours");
        }
    }
    Ok(findings)
}
