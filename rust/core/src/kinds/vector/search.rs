//! Vector search, with the results that Lance gives on one node.
//!
//! Lance picks its candidates from all segments before it refines them, so tasks return unrefined
//! candidates, and the exact distances come last.

use std::sync::Arc;

use arrow::array::{Array, AsArray, FixedSizeListArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use lance_index::vector::DIST_COL;
use lance_indexer_macros::boxed_async;
use lance_linalg::distance::DistanceType;
use serde::{Deserialize, Serialize};

use super::probes::Probes;
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::family::fetch;
use crate::family::search::{
    DistanceRange, Hit, Prepared, Queries, Query, Scope, Searcher, Searching, top,
};

/// How many coordinates of the table's vectors are read at once, to give candidates their distances.
const REFINED_AT_ONCE: usize = 16 << 20;

pub(crate) struct Nearest;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    metric: String,
    pub nprobes: Option<usize>,
    #[serde(default)]
    pub fill_limit: bool,
    refine_factor: Option<usize>,
    pub ef: Option<usize>,
    /// Lance is given only its lower end. With the upper one it would drop candidates by their
    /// estimates, and probe every partition for rows that are not there.
    #[serde(default)]
    pub range: DistanceRange,
}

impl Settings {
    pub fn metric(&self) -> Result<DistanceType> {
        Ok(DistanceType::try_from(self.metric.as_str())?)
    }

    pub fn candidates(&self, on: &Searching) -> usize {
        on.limit.saturating_mul(self.refine_factor.unwrap_or(1))
    }

    /// Lance then probes partitions until it has enough rows.
    pub fn without_nprobes(&self) -> Self {
        Self {
            nprobes: None,
            ..self.clone()
        }
    }

    fn check(&self, on: &Searching, given: Queries<'_>) -> Result<()> {
        let vectors = given.vectors(on)?;
        queries(on, vectors)?;
        // Lance would divide by the length, and then find nothing.
        let square = |vector: &Vec<f64>| vector.iter().map(|x| (x * x) as f32).sum::<f32>();
        if self.metric()? == DistanceType::Cosine && !vectors.iter().map(square).all(f32::is_normal)
        {
            return Err(Error::invalid(format!(
                "a query vector's length is zero or out of range, so index '{}' cannot rank rows \
                 by their cosine with it",
                on.target.name
            )));
        }
        Ok(())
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
        let metric = on
            .family
            .options_of(&on.target, &on.representative)
            .await?
            .remove("metric");
        let most = limits::SEARCH_ROWS.most;
        let settings = Settings {
            metric: metric.unwrap_or_else(|| DistanceType::L2.to_string()),
            nprobes: options.number("nprobes", 1..=u32::MAX as usize)?,
            fill_limit: options.flag("fill_limit")? == Some(true),
            refine_factor: options.number("refine_factor", 1..=most)?,
            ef: options.number("ef", 1..=most)?,
            range: DistanceRange::of(options)?,
        };
        let names = "one of l2, cosine, dot, hamming";
        let asked = options.parsed("metric", names, |name| DistanceType::try_from(name).ok())?;
        let own = settings.metric()?;
        if let Some(asked) = asked.filter(|asked| *asked != own) {
            return Err(Error::invalid(format!(
                "index '{}' ranks by the metric {own}, not by {asked}",
                on.target.name
            )));
        }
        match query {
            Query::Neighbours => settings.check(on, Queries::Vectors(&[]))?,
            query => settings.check(on, query.queries())?,
        }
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
        on.settings.read::<Settings>()?.check(on, given)
    }

    async fn search(
        &self,
        on: &Searching,
        scope: &Scope,
        _: &[Opaque],
        given: Queries<'_>,
    ) -> Result<Vec<Hit>> {
        let settings = on.settings.read()?;
        let probes = Probes::new(on, &settings, given.vectors(on)?)?;
        match scope {
            Scope::Segments(uuids) => probes.of_segments(uuids).await,
            Scope::Unindexed(ids) => probes.of_fragments(ids).await,
        }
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
        hits.retain(|hit| !hit.score().is_nan() && is_in_range(hit));
        Ok(top(hits, on.limit, |distance| distance))
    }
}

/// The vectors in the column's type.
pub(super) fn queries(on: &Searching, vectors: &[Vec<f64>]) -> Result<FixedSizeListArray> {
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
    for hits in hits.chunks_mut(REFINED_AT_ONCE.div_ceil(queries.value_length() as usize)) {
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
    }
    hits.retain(|hit| !hit.score().is_nan());
    Ok(hits)
}
