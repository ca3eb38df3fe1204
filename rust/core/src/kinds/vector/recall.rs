//! Measures recall against brute force, which the checks of the rows divide among them.
//!
//! Neighbours are compared by distance, so that a tie does not count as a miss.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, AsArray, FixedSizeListArray, RecordBatch};
use arrow::datatypes::Float32Type;
use futures::TryStreamExt;
use futures::future::try_join_all;
use futures::stream::BoxStream;
use lance::dataset::rowids::get_row_id_index;
use lance::index::DatasetIndexInternalExt;
use lance::index::prefilter::{DatasetPreFilter, PreFilter};
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::vector::{DEFAULT_QUERY_PARALLELISM, DIST_COL, Query};
use lance_table::format::IndexMetadata;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::brute_force::Neighbours;
use super::{details, has_model, vectors};
use crate::base::error::Result;
use crate::base::opaque::Opaque;
use crate::family::Findings;
use crate::family::coverage::segment_at;
use crate::table::values::{Scan, row_ids};
use crate::table::{Target, fragments};

pub(super) const QUERIES: usize = 32;
pub(super) const NEIGHBOURS: usize = 10;
const PROBES: usize = 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Evidence {
    /// Rows with vectors, and each query's true neighbours among them.
    Scanned { rows: u64, nearest: Vec<Neighbours> },
    /// The number of stored codes that were compared.
    Codes(usize),
    /// The true distances of what the index found for each query.
    Found(Vec<Neighbours>),
}

/// Searches the segments, and measures what they find against the table's vectors.
pub(super) async fn search(
    target: &Target,
    segments: &[IndexMetadata],
    queries: &FixedSizeListArray,
    findings: &mut Findings,
) -> Result<Evidence> {
    let metric = details::metric_of(segment_at(segments, 0)?)?;
    let mut hits = vec![Vec::new(); queries.len()];
    for segment in segments.iter().filter(|segment| has_model(segment)) {
        probe(target, segment, queries, &mut hits).await?;
    }
    let mut found_by: HashMap<u64, Vec<usize>> = HashMap::new();
    for (query, hits) in hits.iter().enumerate() {
        for (_, id) in hits {
            let queries = found_by.entry(*id).or_default();
            match queries.contains(&query) {
                true => findings.fault(format!("a search returns row id {id} twice")),
                false => queries.push(query),
            }
        }
    }
    let (covered, ids) = (
        fragments::covered(&target.dataset, segments),
        found_by.keys().copied().collect(),
    );
    let mut nearest = vec![Neighbours::new(NEIGHBOURS); queries.len()];
    let mut batches = rows_by_id(target, &covered, ids).await?;
    while let Some(batch) = batches.try_next().await? {
        let found = vectors::indexable(&batch, metric)?;
        for (row, id) in found.row_ids.values().iter().enumerate() {
            let vector = found.original.slice(row, 1);
            for &query in found_by.get(id).into_iter().flatten() {
                nearest[query].consider(&queries.value(query), &vector, &[*id], metric)?;
            }
        }
    }
    Ok(Evidence::Found(nearest))
}

/// Adds a segment's best to each query's `hits`: the index's distances, and row ids.
///
/// This loads one IVF partition at a time, for all the queries that probe it. Lance's scanner would
/// hold many at once, and load them again for each query where they do not fit its cache.
async fn probe(
    target: &Target,
    segment: &IndexMetadata,
    queries: &FixedSizeListArray,
    hits: &mut [Vec<(f32, u64)>],
) -> Result<()> {
    let (dataset, path) = (&target.dataset, &target.column.path);
    let index = dataset.open_vector_index_from_metadata(path, segment, &NoOpMetricsCollector);
    let index = index.await?;
    let mut by_partition: BTreeMap<u32, Vec<(usize, Query)>> = BTreeMap::new();
    for nth in 0..queries.len() {
        let query = Query {
            column: path.clone(),
            key: queries.value(nth),
            k: NEIGHBOURS,
            minimum_nprobes: PROBES,
            maximum_nprobes: Some(PROBES),
            metric_type: Some(index.metric_type()),
            // The rest are the scanner's defaults.
            ef: None,
            search_effort: 0.5,
            lower_bound: None,
            upper_bound: None,
            refine_factor: None,
            use_index: true,
            query_parallelism: DEFAULT_QUERY_PARALLELISM,
            dist_q_c: 0.0,
            approx_mode: Default::default(),
        };
        let (partitions, distances) = index.find_partitions(&query)?;
        for (partition, distance) in partitions.values().iter().zip(distances.values()) {
            let mut query = query.clone();
            query.dist_q_c = *distance;
            (by_partition.entry(*partition).or_default()).push((nth, query));
        }
    }
    let mask = DatasetPreFilter::new(dataset.clone(), std::slice::from_ref(segment), None);
    let mask: Arc<dyn PreFilter> = Arc::new(mask);
    for (partition, queries) in by_partition {
        let mut searches = Vec::new();
        for (_, query) in &queries {
            let (partition, metrics) = (partition as usize, &NoOpMetricsCollector);
            searches.push(index.search_in_partition(partition, query, mask.clone(), metrics));
        }
        let results = try_join_all(searches).await?;
        for ((nth, _), found) in queries.iter().zip(results) {
            let distances = found[DIST_COL].as_primitive::<Float32Type>().values();
            let hits = &mut hits[*nth];
            hits.extend(distances.iter().copied().zip(row_ids(&found).to_vec()));
            hits.sort_by(|a, b| a.0.total_cmp(&b.0));
            hits.truncate(NEIGHBOURS);
        }
    }
    Ok(())
}

/// The vectors and row ids of those rows that are live in `fragments`, which ascend.
pub(super) async fn rows_by_id(
    target: &Target,
    fragments: &[u32],
    ids: Vec<u64>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let addresses: RoaringTreemap = match get_row_id_index(&target.dataset).await? {
        Some(index) => (index.get_many(&ids)?.into_iter().flatten().map(u64::from)).collect(),
        None => ids.into_iter().collect(),
    };
    let mut rows: Vec<(u32, Vec<u32>)> = (addresses.bitmaps())
        .filter(|(fragment, _)| fragments.binary_search(fragment).is_ok())
        .map(|(fragment, offsets)| (fragment, offsets.iter().collect()))
        .collect();
    // A wrong index may name any address.
    let named: Vec<u32> = rows.iter().map(|(fragment, _)| *fragment).collect();
    let sizes = fragments::physical_rows(&target.dataset, &named).await?;
    for ((_, offsets), size) in rows.iter_mut().zip(sizes) {
        offsets.retain(|offset| u64::from(*offset) < size);
    }
    Scan::of_rows(target, rows).with_row_id().stream()
}

pub(super) fn conclude(evidence: &[Opaque]) -> Result<Findings> {
    let mut truth = vec![Neighbours::new(NEIGHBOURS); QUERIES];
    let (mut found, mut all_rows, mut codes) = (Vec::new(), 0, 0);
    for evidence in evidence {
        match evidence.read()? {
            Evidence::Scanned { rows, nearest } => {
                all_rows += rows;
                for (truth, nearest) in truth.iter_mut().zip(nearest) {
                    truth.merge(nearest);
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
        let (truth, found) = (truth.distances(), found.distances());
        let Some(farthest) = truth.last() else {
            continue;
        };
        let limit = farthest + farthest.abs() * 1e-5;
        let close = found.iter().filter(|&&distance| distance <= limit);
        hits += close.count().min(truth.len());
        possible += truth.len();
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
