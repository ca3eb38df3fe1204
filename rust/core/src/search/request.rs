//! What a user can search for.

use std::collections::BTreeSet;
use std::iter::once;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::family::search::Query;

/// A search of one index, of several full-text indexes, or of those and a vector index.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Search {
    pub(crate) index: String,
    pub(crate) query: Query,
    pub(crate) limit: usize,
    pub(crate) select: Option<Vec<String>>,
    pub(crate) filter: Option<String>,
    pub(crate) options: Vec<(String, String)>,
    #[serde(default)]
    pub(crate) offset: usize,
    /// More full-text indexes for the same query.
    #[serde(default)]
    pub(crate) also_in: Vec<String>,
    #[serde(default)]
    pub(crate) and_vector: Option<VectorQuery>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct VectorQuery {
    index: String,
    vector: Vec<f64>,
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
            offset: 0,
            also_in: Vec::new(),
            and_vector: None,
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

    /// The rows nearest to each vector or text that is later given to
    /// [`join`](crate::DistributedIndexBuilder::join).
    pub fn neighbours(index: impl Into<String>) -> Self {
        Self::new(index, Query::Neighbours)
    }

    /// Puts a text or structured query to one more full-text index. A row gets the best of its
    /// scores, each times its index's number in the option `boosts`.
    pub fn also_in(mut self, index: impl Into<String>) -> Self {
        self.also_in.push(index.into());
        self
    }

    /// Makes a text or structured search hybrid: its best rows are fused with those nearest to a
    /// vector, as the option `fusion` says.
    pub fn and_vector(
        mut self,
        index: impl Into<String>,
        vector: impl IntoIterator<Item: Into<f64>>,
    ) -> Self {
        self.and_vector = Some(VectorQuery {
            index: index.into(),
            vector: vector.into_iter().map(Into::into).collect(),
        });
        self
    }

    /// How many of the best rows to pass over. The default is none.
    pub fn offset(mut self, rows: usize) -> Self {
        self.offset = rows;
        self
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

    /// Refuses what is wrong whatever the table has.
    pub(super) fn check(&self) -> Result<()> {
        if self.limit == 0 {
            return Err(Error::invalid("a search's limit must be at least 1"));
        }
        limits::SEARCH_ROWS.check(self.limit, "the search")?;
        limits::SEARCH_ROWS.check(self.end(), "the search with its offset")?;
        limits::INDEXES.check(self.text_indexes(), "the search")?;
        if self.offset > 0 && matches!(self.query, Query::Neighbours) {
            return Err(Error::invalid("a join takes no offset"));
        }
        if self.is_fused() && !matches!(self.query, Query::Text(_) | Query::Structured(_)) {
            return Err(Error::invalid(
                "only a text or structured query can be put to several indexes",
            ));
        }
        let mut seen = BTreeSet::from([&self.index]);
        match self.also_in.iter().find(|index| !seen.insert(*index)) {
            Some(index) => Err(Error::invalid(format!("index '{index}' is given twice"))),
            None => Ok(()),
        }
    }

    /// The rank of the last row that is wanted.
    pub(super) fn end(&self) -> usize {
        self.offset.saturating_add(self.limit)
    }

    pub(super) fn is_fused(&self) -> bool {
        !self.also_in.is_empty() || self.and_vector.is_some()
    }

    /// How many indexes get `query`. The vector index of a hybrid search comes after them.
    pub(super) fn text_indexes(&self) -> usize {
        1 + self.also_in.len()
    }

    /// One of the search's indexes, and what it is asked.
    pub(super) fn question(&self, number: usize) -> Result<(&str, Query)> {
        let mut texts = once(&self.index).chain(&self.also_in);
        match (texts.nth(number), &self.and_vector) {
            (Some(index), _) => Ok((index, self.query.clone())),
            (None, Some(near)) => Ok((&near.index, Query::Vector(near.vector.clone()))),
            (None, None) => Err(Error::invalid("the search plan is malformed")),
        }
    }
}
