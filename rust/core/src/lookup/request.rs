//! What a user can look up, and how that is answered.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use datafusion::logical_expr::Expr;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lance::Dataset;
use lance_core::{ROW_ADDR, ROW_ID};

use super::rows::{Fetch, Rows};
use super::{Finding, evaluated};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits;
use crate::job::Context;
use crate::table::{filter, sql};

const MOST_ATTEMPTS: usize = 5;

/// The rows that hold some keys or pass a filter, found through the table's scalar indexes.
#[derive(Debug, Clone)]
pub struct Lookup {
    keys: Option<RecordBatch>,
    filters: Vec<String>,
    select: Option<Vec<String>>,
    limit: usize,
    allow_scan: bool,
}

impl Lookup {
    fn new(keys: Option<RecordBatch>) -> Self {
        Self {
            keys,
            filters: Vec::new(),
            select: None,
            limit: usize::MAX,
            allow_scan: false,
        }
    }

    /// The rows that hold the keys, whose columns are named as top-level columns of the table.
    ///
    /// A null, or a value that its column cannot hold, finds nothing. The rows start with `_key`,
    /// the place of their key, and ascend by that.
    pub fn keys(keys: RecordBatch) -> Self {
        Self::new(Some(keys))
    }

    /// The rows that pass a filter in Lance's SQL.
    pub fn matching(filter: impl Into<String>) -> Self {
        Self::new(None).filter(filter)
    }

    /// Adds a filter in Lance's SQL, which the rows must pass too.
    pub fn filter(mut self, filter: impl Into<String>) -> Self {
        self.filters.push(filter.into());
        self
    }

    /// The columns to return, among which `_rowid` may be. The default is all of the table's.
    pub fn select(mut self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.select = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// The most rows to return. The default is all.
    pub fn limit(mut self, rows: usize) -> Self {
        self.limit = rows;
        self
    }

    /// Whether to read the whole table if no index serves the lookup. The default is to refuse.
    pub fn allow_scan(mut self, allowed: bool) -> Self {
        self.allow_scan = allowed;
        self
    }

    /// Runs it on the chosen version, and again if a cleanup removes that before the first rows.
    pub(crate) async fn run(self, context: &Context) -> Result<Rows> {
        let run = async {
            for _ in 1..MOST_ATTEMPTS {
                match self.attempt(context).boxed().await {
                    Err(error) if error.kind() == ErrorKind::Stale => {}
                    outcome => return outcome,
                }
            }
            self.attempt(context).boxed().await
        };
        context.table().reporting(run).await
    }

    async fn attempt(&self, context: &Context) -> Result<Rows> {
        limits::FILTER_DEPTH.check(self.filters.len(), "the filter")?;
        let texts: Result<Vec<_>> = self.filters.iter().map(|it| sql::checked(it)).collect();
        let (texts, dataset) = (texts?, context.table().snapshot(None).await?);
        let filters: Result<Vec<_>> = texts.iter().map(|it| sql::parse(&dataset, it)).collect();
        let filter = filters?.into_iter().reduce(Expr::and);
        self.run_on(context, &dataset, filter).await
    }

    /// `filter` is simplified, and stands for its own filters.
    pub(crate) async fn run_on(
        &self,
        context: &Context,
        dataset: &Arc<Dataset>,
        filter: Option<Expr>,
    ) -> Result<Rows> {
        let fetch = Fetch::new(dataset, self.select.as_deref(), self.limit)?;
        let rows = match (&self.keys, filter) {
            (Some(keys), filter) => self.by_keys(context, fetch, keys, filter).boxed().await,
            (None, Some(filter)) => self.by_filter(context, fetch, filter).boxed().await,
            (None, None) => Err(Error::invalid("a lookup needs keys or a filter")),
        };
        let version = dataset.version_id();
        let Rows { schema, batches } = context.table().stale_if_gone(version, rows).await?;
        let context = context.clone();
        let batches = batches.or_else(move |error| {
            let context = context.clone();
            async move {
                let table = context.table();
                (table.reporting(table.stale_if_gone(version, Err(error)))).await
            }
            .boxed()
        });
        let batches = batches.boxed();
        Ok(Rows { schema, batches })
    }

    async fn by_keys(
        &self,
        context: &Context,
        fetch: Fetch,
        keys: &RecordBatch,
        filter: Option<Expr>,
    ) -> Result<Rows> {
        limits::LOOKUP_KEYS.check(keys.num_rows(), "the lookup")?;
        let dataset = fetch.dataset.clone();
        let fetch = fetch.of_keys(filter)?;
        let finding = Finding::new(context, &dataset, keys).await?;
        if finding.segments.is_empty() && !self.allow_scan {
            let paths = Vec::from_iter(finding.wanted.columns.iter().map(|it| it.path.as_str()));
            return Err(no_index(&format!("finds column {}", paths.join(" or "))));
        }
        let found = finding.matches(None).await?;
        let mut hits = Vec::from_iter(found.addresses.into_iter().zip(found.keys));
        hits.sort_unstable_by_key(|(address, key)| (*key, *address));
        fetch.rows(stream::iter([Ok(hits)]).boxed()).await
    }

    async fn by_filter(&self, context: &Context, fetch: Fetch, filter: Expr) -> Result<Rows> {
        let dataset = &fetch.dataset;
        let reads_columns = filter.column_refs().iter().any(|it| it.name != ROW_ID);
        let unchecked = evaluated::guarded(dataset, filter).await?;
        if unchecked.1.index_query.is_none() && reads_columns && !self.allow_scan {
            return Err(no_index("serves the filter"));
        }
        let filter = evaluated::trusted(context, dataset, unchecked).await?;
        let mut scanner = filter::scanner(dataset, None, &[], Some(&filter)).await?;
        scanner.empty_project()?.with_row_address();
        let batches = scanner.try_into_stream().await?.map_err(Error::from);
        let hits = batches.map_ok(|rows| {
            let addresses = rows[ROW_ADDR].as_primitive::<UInt64Type>().values();
            Vec::from_iter(addresses.iter().map(|address| (*address, 0)))
        });
        fetch.rows(hits.boxed()).await
    }
}

fn no_index(that: &str) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("no index {that}, so a lookup would read the whole table; create a btree index"),
    )
}
