//! Vector search, with the results that Lance gives on one node.
//!
//! Lance picks its candidates from all segments before it refines them, so tasks return unrefined
//! candidates, and the exact distances come last.

use std::future::ready;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeListArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use futures::{StreamExt, TryStreamExt, stream};
use lance::io::exec::{ANNIvfPartitionExec, ANNIvfSubIndexExec, QUERY_INDEX_COL};
use lance_index::vector::{DEFAULT_QUERY_PARALLELISM, DIST_COL, Query as LanceQuery};
use lance_indexer_macros::boxed_async;
use lance_linalg::distance::DistanceType;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::family::fetch;
use crate::family::search::{
    DistanceRange, Hit, Prepared, Queries, Query, Scope, Searcher, Searching, execute, hits_of, top,
};

/// How many vectors go into one of Lance's plans.
const VECTORS_AT_ONCE: usize = 256;

pub(crate) struct Nearest;

#[derive(Serialize, Deserialize)]
struct Settings {
    metric: String,
    nprobes: Option<usize>,
    refine_factor: Option<usize>,
    ef: Option<usize>,
    /// Lance is given only its lower end. With the upper one it would drop candidates by their
    /// estimates, and probe every partition for rows that are not there.
    #[serde(default)]
    range: DistanceRange,
}

impl Settings {
    fn metric(&self) -> Result<DistanceType> {
        Ok(DistanceType::try_from(self.metric.as_str())?)
    }

    fn candidates(&self, on: &Searching) -> usize {
        on.limit.saturating_mul(self.refine_factor.unwrap_or(1))
    }
}

#[boxed_async]
impl Searcher for Nearest {
    fn score_column(&self) -> &'static str {
        DIST_COL
    }

    async fn prepare(
        &self,
        on: &Searching,
        query: &Query,
        options: &mut Options,
    ) -> Result<Prepared> {
        match query {
            Query::Neighbours => self.check(on, Queries::Vectors(&[]))?,
            query => self.check(on, query.queries())?,
        };
        let metric = on
            .family
            .options_of(&on.target, &on.representative)
            .await?
            .remove("metric");
        let most = limits::SEARCH_ROWS.most;
        let settings = Settings {
            metric: metric.unwrap_or_else(|| DistanceType::L2.to_string()),
            nprobes: options.number("nprobes", 1..=u32::MAX as usize)?,
            refine_factor: options.number("refine_factor", 1..=most)?,
            ef: options.number("ef", 1..=most)?,
            range: DistanceRange::of(options)?,
        };
        let candidates = settings.candidates(on);
        limits::SEARCH_ROWS.check(candidates, "the limit times refine_factor")?;
        if settings.ef.is_some_and(|ef| ef < candidates) {
            return Err(Error::invalid(format!(
                "option ef must be at least the limit times refine_factor, {candidates}"
            )));
        }
        Ok(Prepared {
            settings: Opaque::new(&settings)?,
            spreads: true,
            spreads_scans: true,
            sums_statistics: false,
        })
    }

    fn check(&self, on: &Searching, given: Queries<'_>) -> Result<()> {
        queries(on, given.vectors(on)?).map(drop)
    }

    async fn search(
        &self,
        on: &Searching,
        scope: &Scope,
        _: &[Opaque],
        given: Queries<'_>,
    ) -> Result<Vec<Hit>> {
        let settings: Settings = on.settings.read()?;
        let queries = queries(on, given.vectors(on)?)?;
        // Lance refuses a batch where the table has a column named like the one that it adds.
        let clashes = on.target.dataset.schema().field(QUERY_INDEX_COL).is_some();
        // One plan keeps a core busy only about half of the time.
        let plans = 2 * on.target.cores.count;
        let most = if clashes { 1 } else { VECTORS_AT_ONCE };
        let step = queries.len().div_ceil(plans).clamp(1, most);
        let (settings, queries) = (&settings, &queries);
        let searches = (0..queries.len()).step_by(step).map(|first| async move {
            let some = queries.slice(first, step.min(queries.len() - first));
            let mut found = search(on, settings, scope, &some).await?;
            for hit in &mut found {
                hit.query += first as u32;
                hit.scanned = matches!(scope, Scope::Unindexed(_));
            }
            Ok::<_, Error>(found)
        });
        let searches = stream::iter(searches.collect::<Vec<_>>());
        searches.buffered(plans).try_concat().await
    }

    async fn best(&self, on: &Searching, hits: Vec<Hit>, given: Queries<'_>) -> Result<Vec<Hit>> {
        let vectors = given.vectors(on)?;
        let settings: Settings = on.settings.read()?;
        // Exact distances must not displace estimated ones before those are refined.
        let (exact, estimated): (Vec<Hit>, Vec<Hit>) = hits.into_iter().partition(|h| h.scanned);
        // Where few of a task's rows pass the filter, Lance returns them without a distance.
        let (mut unreached, mut estimated): (Vec<Hit>, Vec<Hit>) =
            (estimated.into_iter()).partition(|hit| hit.score() == f32::INFINITY);
        unreached.sort_by_key(|hit| hit.query);
        let reached = refined(on, settings.metric()?, unreached, vectors).await?;
        let is_in_range = |hit: &Hit| settings.range.contains(hit.score());
        estimated.extend(reached.into_iter().filter(is_in_range));
        let mut hits = top(estimated, settings.candidates(on), |distance| distance);
        if settings.refine_factor.is_some() || on.scans_rows {
            hits = refined(on, settings.metric()?, hits, vectors).await?;
        }
        hits.extend(exact);
        hits.retain(is_in_range);
        Ok(top(hits, on.limit, |distance| distance))
    }
}

/// The vectors in the column's type.
fn queries(on: &Searching, vectors: &[Vec<f64>]) -> Result<FixedSizeListArray> {
    let column = &on.target.column;
    let DataType::FixedSizeList(element, dimension) = &column.data_type else {
        return Err(Error::invalid(format!(
            "column {} holds multivectors, which only Lance itself can search",
            column.path
        )));
    };
    let element = element.data_type();
    let (fits, wanted): (fn(f64) -> bool, _) = match element {
        DataType::UInt8 => (|x| f64::from(x as u8) == x, "whole numbers from 0 to 255"),
        DataType::Float16 => (|x| half::f16::from_f64(x).is_finite(), "finite numbers"),
        DataType::Float32 => (|x| (x as f32).is_finite(), "finite numbers"),
        _ => (f64::is_finite, "finite numbers"),
    };
    for vector in vectors {
        if vector.len() != *dimension as usize {
            return Err(Error::invalid(format!(
                "a query vector has dimension {}, but column {} has {dimension}",
                vector.len(),
                column.path
            )));
        }
        if let Some(wrong) = vector.iter().find(|x| !fits(**x)) {
            return Err(Error::invalid(format!(
                "a query vector holds {wrong}, but column {} takes {wanted}",
                column.path
            )));
        }
    }
    let values = cast(&Float64Array::from(vectors.concat()), element)?;
    let item = Arc::new(Field::new_list_field(element.clone(), true));
    Ok(FixedSizeListArray::try_new(item, *dimension, values, None)?)
}

async fn search(
    on: &Searching,
    settings: &Settings,
    scope: &Scope,
    queries: &FixedSizeListArray,
) -> Result<Vec<Hit>> {
    let only = queries.value(0);
    let query: &dyn Array = if queries.len() == 1 {
        only.as_ref()
    } else {
        queries
    };
    let path = &on.target.column.path;
    let mut scanner;
    match scope {
        Scope::Segments(uuids) if queries.len() == 1 => {
            return probe(on, settings, uuids, only).await;
        }
        Scope::Segments(uuids) => {
            scanner = on.scanner(None, &[]).await?;
            scanner.nearest(path, query, settings.candidates(on))?;
            // This leaves out all other rows. `fast_search` would also leave out those that a
            // scalar index of the filter does not cover.
            scanner.with_index_segments(uuids.clone())?;
            if let Some(nprobes) = settings.nprobes {
                scanner.nprobes(nprobes);
            }
            if let Some(ef) = settings.ef {
                scanner.ef(ef);
            }
        }
        Scope::Unindexed(ids) => {
            scanner = on.scanner(Some(ids), &[on.target.column.id]).await?;
            scanner.nearest(path, query, on.limit)?.use_index(false);
            scanner.distance_metric(settings.metric()?);
        }
    }
    scanner.distance_range(settings.range.min, None);
    scanner.project(&[DIST_COL])?;
    let found = Box::pin(scanner.try_into_batch()).await?;
    hits_of(&found, DIST_COL, QUERY_INDEX_COL)
}

/// Searches segments for one vector, with the operators that a scanner would plan.
async fn probe(
    on: &Searching,
    settings: &Settings,
    uuids: &[Uuid],
    key: ArrayRef,
) -> Result<Vec<Hit>> {
    let query = LanceQuery {
        column: on.target.column.path.clone(),
        key,
        k: settings.candidates(on),
        minimum_nprobes: settings.nprobes.unwrap_or(1),
        maximum_nprobes: settings.nprobes,
        ef: settings.ef,
        metric_type: Some(settings.metric()?),
        lower_bound: settings.range.min,
        // The rest are the scanner's defaults.
        search_effort: 0.5,
        upper_bound: None,
        refine_factor: None,
        use_index: true,
        query_parallelism: DEFAULT_QUERY_PARALLELISM,
        dist_q_c: 0.0,
        approx_mode: Default::default(),
    };
    let (dataset, segments, limit) = (&on.target.dataset, on.segments_among(uuids), query.k);
    let nearest = ANNIvfPartitionExec::try_new(dataset.clone(), uuids.to_vec(), query.clone())?;
    let filter = on.prefilter(&segments).await?;
    let search =
        ANNIvfSubIndexExec::try_new(Arc::new(nearest), dataset.clone(), segments, query, filter)?;
    let found = execute(Arc::new(search))?;
    let hits = found.and_then(|batch| ready(hits_of(&batch, DIST_COL, "")));
    Ok(top(hits.try_concat().await?, limit, |distance| distance))
}

/// Gives hits, which ascend by query, the distances of the table's own vectors. Those whose vectors
/// have none drop out.
async fn refined(
    on: &Searching,
    metric: DistanceType,
    mut hits: Vec<Hit>,
    vectors: &[Vec<f64>],
) -> Result<Vec<Hit>> {
    if hits.is_empty() {
        return Ok(hits);
    }
    let queries = queries(on, vectors)?;
    let row_ids: Vec<u64> = hits.iter().map(|hit| hit.row_id).collect();
    let read = fetch::values(on, &[&on.target.column], &row_ids).await?;
    let vectors = read
        .first()
        .and_then(|(_, values)| values.as_fixed_size_list_opt());
    let vectors = vectors.ok_or_else(|| Error::internal("Lance did not read the vectors"))?;
    let mut first = 0;
    for hits in hits.chunk_by_mut(|a, b| a.query == b.query) {
        let query = Some(hits[0].query as usize).filter(|query| *query < queries.len());
        let query = query.ok_or_else(|| Error::invalid("a search result is malformed"))?;
        let own = vectors.slice(first, hits.len());
        let distances = metric.arrow_batch_func()(&queries.value(query), &own)?;
        for (hit, distance) in hits.iter_mut().zip(distances.iter()) {
            hit.score = distance.unwrap_or(f32::NAN).to_bits();
        }
        first += hits.len();
    }
    hits.retain(|hit| !hit.score().is_nan());
    Ok(hits)
}
