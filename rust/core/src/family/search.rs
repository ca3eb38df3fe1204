//! What a family implements to be searched.

use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Float32Type, Int32Type, UInt64Type};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{FutureExt, Stream, TryStreamExt};
use lance::dataset::scanner::Scanner;
use lance::io::exec::PreFilterSource;
use lance_core::ROW_ID;
use lance_indexer_macros::boxed_async;
use lance_select::{RowAddrMask, RowAddrTreeMap};
use lance_table::format::IndexMetadata;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::family::Family;
use crate::table::filter::{self, Filter};
use crate::table::values::row_ids;
use crate::table::{Target, fragments};

/// What to search for.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Query {
    Text(String),
    Structured(String),
    Vector(Vec<f64>),
    Neighbours,
}

impl Query {
    /// As a batch of one. A structured query is in the search's settings, and a join's come later.
    pub fn queries(&self) -> Queries<'_> {
        match self {
            Self::Text(text) => Queries::Texts(std::slice::from_ref(text)),
            Self::Vector(vector) => Queries::Vectors(std::slice::from_ref(vector)),
            _ => Queries::Texts(&[]),
        }
    }
}

/// Queries that are answered together.
#[derive(Debug, Clone, Copy)]
pub enum Queries<'a> {
    /// For a vector index.
    Vectors(&'a [Vec<f64>]),
    /// For a `minhash` index.
    Texts(&'a [String]),
}

impl<'a> Queries<'a> {
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Vectors(vectors) => vectors.len(),
            Self::Texts(texts) => texts.len(),
        }
    }

    pub(crate) fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub(crate) fn vectors(self, on: &Searching) -> Result<&'a [Vec<f64>]> {
        match self {
            Self::Vectors(vectors) => Ok(vectors),
            Self::Texts(_) => Err(Error::invalid(format!(
                "index '{}' is a vector index, so it takes a vector, not words",
                on.target.name
            ))),
        }
    }

    pub(crate) fn texts(self, on: &Searching) -> Result<&'a [String]> {
        match self {
            Self::Texts(texts) => Ok(texts),
            Self::Vectors(_) => Err(Error::invalid(format!(
                "index '{}' is a {} index, so it takes a text, not a vector",
                on.target.name, on.target.kind
            ))),
        }
    }
}

/// The rows that one task searches.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scope {
    Segments(Vec<Uuid>),
    /// Fragments that no sound segment covers.
    Unindexed(Vec<u32>),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Hit {
    /// Which of a join's queries it answers.
    pub query: u32,
    pub row_id: u64,
    /// As bits, since JSON has no infinity.
    pub score: u32,
    /// Whether its distance comes from the table, and so is no estimate.
    pub scanned: bool,
}

impl Hit {
    pub fn score(&self) -> f32 {
        f32::from_bits(self.score)
    }
}

/// The distances that a search returns, with both of its ends.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct DistanceRange {
    pub min: Option<f32>,
    pub max: Option<f32>,
}

impl DistanceRange {
    pub fn of(options: &mut Options) -> Result<Self> {
        let mut end = |name| {
            options.parsed(name, "a finite number", |text| {
                text.parse().ok().filter(|end: &f32| end.is_finite())
            })
        };
        match (end("min_distance")?, end("max_distance")?) {
            (Some(min), Some(max)) if min > max => Err(Error::invalid(format!(
                "option min_distance, {min}, is greater than max_distance, {max}"
            ))),
            (min, max) => Ok(Self { min, max }),
        }
    }

    pub fn contains(self, distance: f32) -> bool {
        self.min.is_none_or(|min| distance >= min) && self.max.is_none_or(|max| distance <= max)
    }
}

/// One search of one table version.
pub(crate) struct Searching {
    pub family: &'static dyn Family,
    pub target: Target,
    /// The sound segments, of which there may be none.
    pub segments: Vec<IndexMetadata>,
    /// The segment to read the index's options from. It is damaged only if all are.
    pub representative: IndexMetadata,
    /// What [`Searcher::prepare`] made.
    pub settings: Opaque,
    pub limit: usize,
    pub filter: Option<Filter>,
    /// Whether any task searches unindexed fragments.
    pub scans_rows: bool,
}

impl Searching {
    pub fn segments_among(&self, uuids: &[Uuid]) -> Vec<IndexMetadata> {
        let wanted = self.segments.iter().filter(|s| uuids.contains(&s.uuid));
        wanted.cloned().collect()
    }

    /// A scan for the row ids that pass the filter, before anything is ranked. The caller may have
    /// it read the fields `read` too.
    pub async fn scanner(&self, only: Option<&[u32]>, read: &[i32]) -> Result<Scanner> {
        let dataset = &self.target.dataset;
        let mut scanner = filter::scanner(dataset, only, read, self.filter.as_ref()).await?;
        scanner.empty_project()?.with_row_id().prefilter(true);
        Ok(scanner)
    }

    /// The live rows of some segments that pass the filter, if there is one.
    pub async fn passing(&self, segments: &[IndexMetadata]) -> Result<Option<Arc<RowAddrMask>>> {
        if self.filter.is_none() {
            return Ok(None);
        }
        let covered = fragments::covered(&self.target.dataset, segments);
        let scanner = self.scanner(Some(&covered), &[]).await?;
        let mut batches = scanner.try_into_stream().boxed().await?;
        let mut passing = RowAddrTreeMap::new();
        while let Some(batch) = batches.try_next().await? {
            passing.extend(row_ids(&batch).iter().copied());
        }
        Ok(Some(Arc::new(RowAddrMask::from_allowed(passing))))
    }

    /// The same, for one of Lance's operators to evaluate.
    pub async fn prefilter(&self, segments: &[IndexMetadata]) -> Result<PreFilterSource> {
        if self.filter.is_none() {
            return Ok(PreFilterSource::None);
        }
        let covered = fragments::covered(&self.target.dataset, segments);
        let passing = self.scanner(Some(&covered), &[]).await?;
        Ok(PreFilterSource::FilteredRowIds(
            passing.create_plan().await?,
        ))
    }
}

/// Runs Lance's operators as they are. Optimising a plan takes longer than most searches.
pub(crate) fn execute(
    plan: Arc<dyn ExecutionPlan>,
) -> Result<impl Stream<Item = Result<RecordBatch>>> {
    static CONTEXT: LazyLock<Arc<TaskContext>> = LazyLock::new(Arc::default);
    let into_error = |error| Error::from(lance::Error::from(error));
    Ok((execute_stream(plan, CONTEXT.clone()).map_err(into_error)?).map_err(into_error))
}

pub(crate) struct Prepared {
    pub settings: Opaque,
    /// Whether segments can be searched in separate tasks.
    pub spreads: bool,
    /// Whether unindexed fragments can.
    pub spreads_scans: bool,
    /// Whether separate tasks need each other's statistics.
    pub sums_statistics: bool,
}

#[boxed_async]
pub(crate) trait Searcher: Send + Sync {
    /// The name of the result's last column.
    fn score_column(&self) -> &'static str;

    /// Checks the query, and takes the search's options.
    async fn prepare(&self, on: &Searching, query: &Query, _: &mut Options) -> Result<Prepared>;

    /// Refuses queries of the wrong sort, even if there are none, and any that has no answer.
    fn check(&self, _: &Searching, _: Queries<'_>) -> Result<()> {
        Ok(())
    }

    /// What the other tasks need to know about a scope's rows.
    async fn statistics(&self, _: &Searching, _: &Scope) -> Result<Opaque> {
        Ok(Opaque::default())
    }

    /// The scope's candidates. `statistics` are those of all tasks, or none.
    async fn search(
        &self,
        on: &Searching,
        scope: &Scope,
        statistics: &[Opaque],
        queries: Queries<'_>,
    ) -> Result<Vec<Hit>>;

    /// The best of all tasks' candidates for each query, in order.
    async fn best(&self, on: &Searching, hits: Vec<Hit>, queries: Queries<'_>) -> Result<Vec<Hit>>;
}

/// The hits in one of Lance's results. `query_column` is there only in that of a batch.
pub(crate) fn hits_of(
    found: &RecordBatch,
    score_column: &str,
    query_column: &str,
) -> Result<Vec<Hit>> {
    let column = |name| found.column_by_name(name);
    let ids = column(ROW_ID).and_then(|ids| ids.as_primitive_opt::<UInt64Type>());
    let scores = column(score_column).and_then(|s| s.as_primitive_opt::<Float32Type>());
    let queries = column(query_column).and_then(|q| q.as_primitive_opt::<Int32Type>());
    let (Some(ids), Some(scores)) = (ids, scores) else {
        return Err(Error::internal(format!("Lance found {}", found.schema())));
    };
    let hit = |(row, (id, score)): (usize, (Option<u64>, Option<f32>))| {
        Some(Hit {
            query: queries.map_or(0, |queries| queries.value(row) as u32),
            row_id: id?,
            score: score?.to_bits(),
            scanned: false,
        })
    };
    Ok(ids.iter().zip(scores).enumerate().filter_map(hit).collect())
}

/// For each query, the `limit` hits of least `rank`. Ties go to the lower row id.
pub(crate) fn top(mut hits: Vec<Hit>, limit: usize, rank: fn(f32) -> f32) -> Vec<Hit> {
    hits.sort_unstable_by(|a, b| {
        let by_rank = || rank(a.score()).total_cmp(&rank(b.score()));
        (a.query.cmp(&b.query).then_with(by_rank)).then(a.row_id.cmp(&b.row_id))
    });
    let by_query = hits.chunk_by(|a, b| a.query == b.query);
    by_query
        .flat_map(|hits| hits.iter().take(limit))
        .copied()
        .collect()
}
