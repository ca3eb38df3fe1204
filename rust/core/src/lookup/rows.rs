//! Reads the selected columns of the rows that a lookup found, in batches of bounded size.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::PhysicalExpr;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use lance::Dataset;
use lance::io::exec::Planner;
use lance_arrow::json::convert_lance_json_to_arrow;
use lance_core::ROW_ID;

use super::hits::Hit;
use super::take::Take;
use crate::base::error::{Error, Result};
use crate::family::fetch::{self, Selected};

const KEY: &str = "_key";
/// Nothing tells how wide the rows are before some are read.
const FIRST_ROWS: usize = 256;
const MOST_ROWS: usize = 1 << 14;
const BATCH_BYTES: usize = 16 << 20;

/// The rows of a [`Lookup`](crate::Lookup). They are read as the stream is.
#[non_exhaustive]
pub struct Rows {
    /// That of every batch.
    pub schema: SchemaRef,
    /// None of them is empty.
    pub batches: BoxStream<'static, Result<RecordBatch>>,
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Rows");
        fields.field("schema", &self.schema).finish_non_exhaustive()
    }
}

pub(super) struct Fetch {
    pub dataset: Arc<Dataset>,
    selected: Vec<Selected>,
    columns: Take,
    with_key: bool,
    /// The columns of a filter that the rows have still to pass, and the filter.
    filter: Option<(Take, Arc<dyn PhysicalExpr>)>,
    rows_left: usize,
    next_rows: usize,
}

impl Fetch {
    pub fn new(dataset: &Arc<Dataset>, select: Option<&[String]>, limit: usize) -> Result<Self> {
        let selected = fetch::select(dataset, select)?;
        let columns = selected.iter().filter_map(Selected::column);
        let fields = Vec::from_iter(columns.map(|column| column.id));
        Ok(Self {
            dataset: dataset.clone(),
            columns: Take::new(dataset, &fields, fields.len() < selected.len()),
            selected,
            with_key: false,
            filter: None,
            rows_left: limit,
            next_rows: FIRST_ROWS,
        })
    }

    /// Has the rows start with the place of their key, and leaves out those that fail a filter.
    pub fn of_keys(mut self, filter: Option<Expr>) -> Result<Self> {
        self.with_key = true;
        if let Some(filter) = filter {
            let named = filter.column_refs();
            let is_named = |name: &str| named.iter().any(|column| column.name == name);
            let fields = self.dataset.schema().fields.iter();
            let fields = Vec::from_iter(fields.filter(|f| is_named(&f.name)).map(|f| f.id));
            let columns = Take::new(&self.dataset, &fields, is_named(ROW_ID));
            let test = Planner::new(columns.no_rows().schema()).create_physical_expr(&filter);
            self.filter = Some((columns, test.map_err(wrong_filter)?));
        }
        Ok(self)
    }

    /// The rows of `hits`, in their order. Most lookups have one batch, so that is read at once: it
    /// is then this call that fails or takes long.
    pub async fn rows(self, hits: BoxStream<'static, Result<Vec<Hit>>>) -> Result<Rows> {
        if self.selected.is_empty() && !self.with_key {
            return Err(Error::invalid("a lookup by filter must select a column"));
        }
        let schema = (self.batch(&[], &[], &self.columns.no_rows())?).schema();
        let start = (self, hits.fuse(), VecDeque::<Hit>::new());
        let batches = stream::try_unfold(start, |(mut fetch, mut hits, mut waiting)| {
            let next = async move {
                while fetch.rows_left > 0 {
                    // Rows of many fragments are read side by side.
                    while waiting.len() < fetch.next_rows.min(fetch.rows_left)
                        && let Some(more) = hits.try_next().await?
                    {
                        waiting.extend(more);
                    }
                    let some = Vec::from_iter(waiting.drain(..fetch.next_rows.min(waiting.len())));
                    if some.is_empty() {
                        break;
                    }
                    if let Some(batch) = fetch.read(some).await? {
                        return Ok(Some((batch, (fetch, hits, waiting))));
                    }
                }
                Ok::<_, Error>(None)
            };
            next.boxed()
        });
        let mut rest = batches.boxed();
        let batches = match rest.try_next().await? {
            Some(first) => stream::iter([Ok(first)]).chain(rest).boxed(),
            None => stream::empty().boxed(),
        };
        Ok(Rows { schema, batches })
    }

    /// `None` if none of the rows passes the filter.
    async fn read(&mut self, mut hits: Vec<Hit>) -> Result<Option<RecordBatch>> {
        if let Some((columns, test)) = &self.filter {
            let addresses = distinct_addresses(&hits);
            let rows = columns.rows(&addresses).await?;
            let passes = (test.evaluate(&rows)).and_then(|it| it.into_array(addresses.len()));
            let passes = passes.map_err(|error| wrong_filter(error.into()))?;
            hits.retain(|(address, _)| {
                let (passes, at) = (passes.as_boolean_opt(), place(&addresses, *address));
                passes.is_some_and(|passes| passes.is_valid(at) && passes.value(at))
            });
        }
        hits.truncate(self.rows_left);
        if hits.is_empty() {
            return Ok(None);
        }
        self.rows_left -= hits.len();
        let addresses = distinct_addresses(&hits);
        let rows = self.columns.rows(&addresses).await?;
        let batch = self.batch(&hits, &addresses, &rows)?;
        let row_bytes = batch.get_array_memory_size().div_ceil(hits.len());
        self.next_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, MOST_ROWS);
        Ok(Some(batch))
    }

    /// `rows` are those at `addresses`.
    fn batch(&self, hits: &[Hit], addresses: &[u64], rows: &RecordBatch) -> Result<RecordBatch> {
        let places = hits.iter().map(|hit| place(addresses, hit.0) as u32);
        let (order, rows) = (
            UInt32Array::from_iter_values(places),
            convert_lance_json_to_arrow(rows)?,
        );
        let (mut fields, mut columns) = (Vec::new(), Vec::<ArrayRef>::new());
        if self.with_key {
            fields.push(Field::new(KEY, DataType::Int32, false));
            let keys = hits.iter().map(|(_, key)| *key as i32);
            columns.push(Arc::new(Int32Array::from_iter_values(keys)));
        }
        for selected in &self.selected {
            let (field, values) = match selected.column() {
                None => (Field::new(ROW_ID, DataType::UInt64, false), &rows[ROW_ID]),
                Some(column) => {
                    let (field, values) = column.values_in(&rows)?;
                    let field = Field::clone(field).with_name(column.names.join("."));
                    (field.with_nullable(true), values)
                }
            };
            fields.push(field);
            columns.push(take(values, &order, None)?);
        }
        Ok(RecordBatch::try_new(
            Arc::new(Schema::new(fields)),
            columns,
        )?)
    }
}

fn distinct_addresses(hits: &[Hit]) -> Vec<u64> {
    let mut addresses = Vec::from_iter(hits.iter().map(|(address, _)| *address));
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}

fn place(addresses: &[u64], address: u64) -> usize {
    addresses.partition_point(|other| *other < address)
}

fn wrong_filter(error: lance::Error) -> Error {
    Error::invalid(format!("the filter is wrong: {}", Error::from(error)))
}
