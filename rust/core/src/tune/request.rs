//! What a user can ask of `tune`, and its answer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};

const MOST_NEIGHBOURS: usize = 1000;
const MOST_QUERIES: usize = 1000;

/// A request to [`tune`](crate::DistributedIndexBuilder::tune) the searches of a vector index.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tuning {
    pub(super) name: String,
    pub(super) recall: f64,
    limit: Option<i64>,
    queries: Option<i64>,
}

impl Tuning {
    /// For an index to find this share of the true neighbours, above 0 and at most 1.
    pub fn new(name: impl Into<String>, recall: f64) -> Self {
        Self {
            name: name.into(),
            recall,
            limit: None,
            queries: None,
        }
    }

    /// The limit of the searches to tune. The default is 10.
    pub fn limit(mut self, rows: u32) -> Self {
        self.limit = Some(rows.into());
        self
    }

    /// How many of the table's vectors to measure with. The default is 200.
    pub fn queries(mut self, count: u32) -> Self {
        self.queries = Some(count.into());
        self
    }

    /// The limit, and the number of queries.
    pub(super) fn checked(&self) -> Result<(usize, usize)> {
        if !(self.recall > 0.0 && self.recall <= 1.0) {
            return Err(Error::invalid(format!(
                "the recall must be above 0 and at most 1, such as 0.95, not {}",
                self.recall
            )));
        }
        let within = |what: &str, given: i64, most: usize| {
            let count = usize::try_from(given).ok();
            (count.filter(|count| (1..=most).contains(count))).ok_or_else(|| {
                Error::invalid(format!("{what} must be from 1 to {most}, not {given}"))
            })
        };
        Ok((
            within("the limit", self.limit.unwrap_or(10), MOST_NEIGHBOURS)?,
            within("queries", self.queries.unwrap_or(200), MOST_QUERIES)?,
        ))
    }
}

/// The search options that `tune` chose, and what they measured.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Tuned {
    /// The index's name.
    pub name: String,
    /// The table version that was measured.
    pub version: u64,
    /// Whether the options reach the recall. If none do, they are the best that were tried.
    pub reached: bool,
    /// `nprobes`, with `refine_factor` and `ef` where they are needed.
    pub options: BTreeMap<String, usize>,
    /// The share of the true neighbours that a search with those options finds.
    pub recall: f64,
    /// The limit of the searches.
    pub limit: usize,
    /// The number of queries that were measured.
    pub queries: usize,
}
