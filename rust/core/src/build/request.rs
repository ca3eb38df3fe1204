//! What a user can ask to have planned.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A new index.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IndexConfig {
    pub(crate) name: String,
    pub(crate) column: String,
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) options: Vec<(String, String)>,
    pub(crate) replace: bool,
    pub(crate) train: bool,
    pub(crate) uuid: Option<Uuid>,
}

impl IndexConfig {
    /// An index called `name` on `column`, of a type such as `btree`, `fts` or `ivf_pq`.
    ///
    /// Columns are written as Lance writes them: `position.lat`, or `` `local name` ``.
    pub fn new(
        name: impl Into<String>,
        column: impl Into<String>,
        index_type: impl Into<String>,
    ) -> Self {
        Self {
            name: name.into(),
            column: column.into(),
            kind: index_type.into(),
            options: Vec::new(),
            replace: false,
            train: true,
            uuid: None,
        }
    }

    /// Sets an option of the index type or of the build. Names take any letter case.
    pub fn option(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.options.push((name.into(), value.to_string()));
        self
    }

    /// Whether to replace an index of the same name. It answers until the new one is committed.
    pub fn replace(mut self, replace: bool) -> Self {
        self.replace = replace;
        self
    }

    /// With `false`, commits an empty index that a refresh fills later.
    pub fn train(mut self, train: bool) -> Self {
        self.train = train;
        self
    }

    /// The UUID of the index's one segment.
    pub fn index_uuid(mut self, uuid: Uuid) -> Self {
        self.uuid = Some(uuid);
        self
    }
}

/// Work on an index that exists, whoever built it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upkeep {
    pub(crate) name: String,
    pub(crate) options: Vec<(String, String)>,
}

impl Upkeep {
    /// Work on the index called `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            options: Vec::new(),
        }
    }

    /// Sets an option of the build. Names take any letter case.
    pub fn option(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.options.push((name.into(), value.to_string()));
        self
    }
}

/// Anything that becomes a [`Plan`](crate::Plan).
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Request {
    /// Builds a new index.
    Create(IndexConfig),
    /// Indexes the uncovered fragments, and rebuilds segments that hold superseded rows.
    Refresh(Upkeep),
    /// Refreshes, and joins segments of about the same size. With the option `retrain`, rebuilds
    /// the whole index with a new model.
    Optimize(Upkeep),
}

impl Request {
    pub(crate) fn index_name(&self) -> &str {
        match self {
            Self::Create(config) => &config.name,
            Self::Refresh(index) | Self::Optimize(index) => &index.name,
        }
    }
}

impl From<IndexConfig> for Request {
    fn from(config: IndexConfig) -> Self {
        Self::Create(config)
    }
}
