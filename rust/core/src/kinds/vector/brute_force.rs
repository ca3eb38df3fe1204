//! The true neighbours of some of a table's own vectors, against which recall is measured.

use arrow::array::{Array, AsArray, FixedSizeListArray};
use arrow::compute::concat;
use futures::TryStreamExt;
use lance_indexer_kernels::Stop;
use lance_linalg::distance::DistanceType;
use lance_table::format::IndexMetadata;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::details;
use super::matrix::Matrix;
use super::vectors::{self, Shape};
use crate::base::error::Result;
use crate::family::coverage::segment_at;
use crate::table::sample::SampleSize;
use crate::table::values::Scan;
use crate::table::{Target, fragments};

/// How many rows are kept past the last place for being just as near.
const MOST_TIES: usize = 1000;
/// A table in which few rows have a vector gets fewer queries.
const MOST_ROWS_DRAWN: u64 = 1 << 18;

/// The `count` nearest rows met, and those tied with the last.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Neighbours {
    count: usize,
    /// Distances and row ids, ascending.
    rows: Vec<(f32, u64)>,
}

impl Neighbours {
    pub fn new(count: usize) -> Self {
        let rows = Vec::new();
        Self { count, rows }
    }

    /// The least distances, without the ties.
    pub fn distances(&self) -> Vec<f32> {
        let places = self.rows.iter().take(self.count);
        places.map(|(distance, _)| *distance).collect()
    }

    /// The row ids with those of the ties, nearest first. None if there were too many ties to keep.
    pub fn row_ids(&self) -> Option<Vec<u64>> {
        let ids = self.rows.iter().map(|(_, id)| *id);
        (self.rows.len() < self.count + MOST_TIES).then(|| ids.collect())
    }

    /// With one place fewer, as if the table lacked a row.
    pub fn without(&self, row_id: u64) -> Self {
        let mut others = Self::new(self.count - 1);
        others.add(self.rows.iter().copied().filter(|row| row.1 != row_id));
        others
    }

    pub fn consider(
        &mut self,
        query: &dyn Array,
        vectors: &FixedSizeListArray,
        row_ids: &[u64],
        metric: DistanceType,
    ) -> Result<()> {
        if !vectors.is_empty() {
            let distances = metric.arrow_batch_func()(query, vectors)?;
            let distances = distances.values().iter().copied();
            self.add(distances.zip(row_ids.iter().copied()));
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.add(other.rows.into_iter());
    }

    fn add(&mut self, rows: impl Iterator<Item = (f32, u64)>) {
        let limit = self.last_place();
        let near = rows.filter(|(distance, _)| distance.is_finite() && *distance <= limit);
        self.rows.extend(near);
        (self.rows).sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let limit = self.last_place();
        let near = self.rows.partition_point(|row| row.0 <= limit);
        self.rows.truncate(near.min(self.count + MOST_TIES));
    }

    fn last_place(&self) -> f32 {
        self.rows.get(self.count - 1).map_or(f32::MAX, |row| row.0)
    }
}

/// Some of a table's vectors as a model sees them, and their row ids.
#[derive(Serialize, Deserialize)]
pub(crate) struct OwnQueries {
    pub vectors: Matrix,
    pub row_ids: Vec<u64>,
}

/// Up to `count` of the indexed vectors. None where a row has many, as a search then ranks whole rows.
pub(crate) async fn draw_queries(
    target: &Target,
    segments: &[IndexMetadata],
    count: usize,
) -> Result<Option<OwnQueries>> {
    let ids = fragments::covered(&target.dataset, segments);
    let sizes = fragments::physical_rows(&target.dataset, &ids).await?;
    let most = MOST_ROWS_DRAWN.min(sizes.iter().sum());
    if Shape::of(target)?.multiple || most == 0 {
        return Ok(None);
    }
    let metric = details::metric_of(segment_at(segments, 0)?)?;
    let mut rows = most.min(count as u64);
    loop {
        let takes = SampleSize { rows, reads: rows }.pick(&ids, &sizes);
        let mut batches = Scan::of_rows(target, takes).with_row_id().stream()?;
        let mut found = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            let held = vectors::indexable(&batch, metric)?;
            let ids = held.row_ids.values().iter().enumerate();
            found.extend(ids.map(|(nth, id)| (*id, held.normalized.slice(nth, 1))));
        }
        // Some rows may be deleted, or have no vector.
        if found.len() < count && rows < most {
            rows = most.min(4 * rows);
            continue;
        }
        let count = count.min(found.len());
        if count == 0 {
            return Ok(None);
        }
        let spread = (0..count).map(|nth| &found[nth * found.len() / count]);
        let (row_ids, vectors): (Vec<u64>, Vec<&dyn Array>) = spread
            .map(|(id, vector)| (*id, vector as &dyn Array))
            .unzip();
        let vectors = Matrix::new(concat(&vectors)?.as_fixed_size_list())?;
        return Ok(Some(OwnQueries { vectors, row_ids }));
    }
}

/// Each query's `count` neighbours in some fragments, under a segment's metric. The vectors are read
/// once, and `seen` gets the row id of each that has a distance.
pub(crate) async fn scan(
    target: &Target,
    segment: &IndexMetadata,
    fragments: &[u32],
    queries: &FixedSizeListArray,
    count: usize,
    mut seen: impl FnMut(&[u64]) + Send,
) -> Result<Vec<Neighbours>> {
    let metric = details::metric_of(segment)?;
    let mut all = vec![Neighbours::new(count); queries.len()];
    let threads = target.cores.start()?;
    let mut batches = Scan::new(target, fragments).with_row_id().stream()?;
    while let Some(batch) = batches.try_next().await? {
        let queries = queries.clone();
        let measure = move |_: Stop<'_>| {
            let found = vectors::indexable(&batch, metric)?;
            (all.par_iter_mut().enumerate()).try_for_each(|(nth, neighbours)| {
                let (query, ids) = (queries.value(nth), found.row_ids.values());
                neighbours.consider(&query, &found.original, ids, metric)
            })?;
            Ok((found.row_ids, all))
        };
        let ids;
        (ids, all) = threads.clone().run(measure).await?;
        seen(ids.values());
    }
    Ok(all)
}
