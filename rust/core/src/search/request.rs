//! What a user can search for.

use serde::{Deserialize, Serialize};

use crate::family::search::Query;

/// A search of one full-text or vector index.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub(crate) index: String,
    pub(crate) query: Query,
    pub(crate) limit: usize,
    pub(crate) select: Option<Vec<String>>,
    pub(crate) filter: Option<String>,
    pub(crate) options: Vec<(String, String)>,
}

impl Search {
    fn new(index: impl Into<String>, query: Query) -> Self {
        Self {
            index: index.into(),
            query,
            limit: 10,
            select: None,
            filter: None,
            options: Vec::new(),
        }
    }

    /// The rows that best match any of some words. No character in them has a special meaning.
    pub fn text(index: impl Into<String>, words: impl Into<String>) -> Self {
        Self::new(index, Query::Text(words.into()))
    }

    /// A match, phrase, boolean or boost query as JSON, such as `{"phrase": {"terms": "red fox"}}`.
    pub fn structured(index: impl Into<String>, json: impl Into<String>) -> Self {
        Self::new(index, Query::Structured(json.into()))
    }

    /// The rows nearest to a vector.
    pub fn vector(index: impl Into<String>, vector: impl IntoIterator<Item: Into<f64>>) -> Self {
        let vector = vector.into_iter().map(Into::into).collect();
        Self::new(index, Query::Vector(vector))
    }

    /// The rows nearest to each vector that is later given to
    /// [`join_neighbours`](crate::DistributedIndexBuilder::join_neighbours).
    pub fn neighbours(index: impl Into<String>) -> Self {
        Self::new(index, Query::Neighbours)
    }

    /// How many rows to return. The default is 10.
    pub fn limit(mut self, rows: usize) -> Self {
        self.limit = rows;
        self
    }

    /// The columns to return, among which `_rowid` may be. The default is all of the table's.
    pub fn select(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.select = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Searches only the rows that pass a filter in Lance's SQL.
    pub fn filter(mut self, filter: impl Into<String>) -> Self {
        self.filter = Some(filter.into());
        self
    }

    /// Sets an option such as `mode` or `nprobes`. Names take any letter case.
    pub fn option(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.options.push((name.into(), value.to_string()));
        self
    }
}
