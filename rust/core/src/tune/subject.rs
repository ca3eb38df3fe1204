//! The index and the queries that are measured, and the measuring of one trial.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use lance::Dataset;
use serde::{Deserialize, Serialize};

use super::trials::{Recalls, Trial};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::options::Options;
use crate::family::search::{Queries, Query, Scope};
use crate::job::Context;
use crate::kinds::Kind;
use crate::kinds::vector::brute_force::{Neighbours, OwnQueries};
use crate::kinds::vector::held_out;
use crate::search::ranking::Ranker;
use crate::search::segments;
use crate::table::snapshots::Snapshot;

#[derive(Serialize, Deserialize)]
pub(super) struct Subject {
    pub table: String,
    pub snapshot: Snapshot,
    pub name: String,
    pub limit: usize,
    pub queries: OwnQueries,
}

/// What a search should find for one query.
#[derive(Serialize, Deserialize)]
pub(super) struct Truth {
    query: usize,
    own_row: u64,
    /// There are more than the limit where rows tie for the last place.
    neighbours: HashSet<u64>,
}

impl Subject {
    /// Leaves out a query that has no other row to find, or countless equally good ones.
    pub fn truths(&self, all: &[Neighbours]) -> Result<Vec<Truth>> {
        let truth = |(query, found): (usize, &Neighbours)| {
            let own_row = *self.queries.row_ids.get(query)?;
            let others = found.without(own_row).row_ids();
            Some(Truth {
                query,
                own_row,
                neighbours: HashSet::from_iter(others.filter(|rows| !rows.is_empty())?),
            })
        };
        let truths = Vec::from_iter(all.iter().enumerate().filter_map(truth));
        if truths.is_empty() {
            return Err(Error::invalid(format!(
                "index '{}' has too few distinct vectors to measure a recall",
                self.name
            )));
        }
        Ok(truths)
    }

    /// For each of the trial's refine factors.
    pub async fn measure(
        &self,
        Ranker { searcher, mut on }: Ranker,
        trial: Trial,
        truths: &[Truth],
    ) -> Result<Vec<Recalls>> {
        let factors = trial.refine_factors(self.limit);
        // The query's own row takes one more place, unless it is held out of the search.
        on.limit = self.limit * factors[factors.len() - 1] + usize::from(trial.ef.is_none());
        let options = [("nprobes", Some(trial.nprobes)), ("ef", trial.ef)];
        let options = options.map(|(name, value)| Some((name.to_string(), value?.to_string())));
        let mut options = Options::new(options.into_iter().flatten())?;
        let prepared = searcher.prepare(&on, &Query::Neighbours, &mut options);
        on.settings = prepared.await?.settings;
        let scope = Scope::Segments(on.segments.iter().map(|segment| segment.uuid).collect());

        let all = self.queries.vectors.rows()?;
        let vector = |truth: &Truth| {
            let values = cast(&all.value(truth.query), &DataType::Float64)?;
            Ok(values.as_primitive::<Float64Type>().values().to_vec())
        };
        let mut recalls = vec![Recalls::default(); factors.len()];
        for truths in truths.chunks(limits::SEARCH_ROWS.most / on.limit) {
            let vectors = truths.iter().map(vector).collect::<Result<Vec<_>>>()?;
            let queries = Queries::Vectors(&vectors);
            let own_rows = Vec::from_iter(truths.iter().map(|truth| truth.own_row));
            let hits = match trial.ef {
                Some(_) => held_out::search_graphs(&on, &vectors, &own_rows).await?,
                None => searcher.search(&on, &scope, &[], queries).await?,
            };
            let mut candidates = vec![Vec::new(); truths.len()];
            for hit in searcher.best(&on, hits, queries).await? {
                candidates[hit.query as usize].push(hit.row_id);
            }
            for (truth, mut candidates) in truths.iter().zip(candidates) {
                candidates.retain(|row| *row != truth.own_row);
                let wanted = truth.neighbours.len().min(self.limit);
                for (recalls, factor) in recalls.iter_mut().zip(&factors) {
                    let refined = candidates.iter().take(self.limit * factor);
                    let found = refined.filter(|row| truth.neighbours.contains(row));
                    recalls.add(Recalls::of(found.count().min(wanted), wanted));
                }
            }
        }
        Ok(recalls)
    }
}

/// The part of a vector index that searches use. They scan the other rows, and miss none of those.
pub(super) async fn sound_segments(
    context: &Context,
    dataset: &Arc<Dataset>,
    name: &str,
) -> Result<Ranker> {
    let all = segments::of(dataset, name).await?;
    if let Some(kind) = Kind::of(&all[0]).filter(|kind| !kind.name.starts_with("ivf")) {
        return Err(Error::invalid(format!(
            "index '{name}' is a {} index, and only a vector index can be tuned",
            kind.name
        )));
    }
    let damaged = segments::damaged(context, dataset, &all).await?;
    Ranker::new(context, dataset, &all, &damaged, 1)
}
