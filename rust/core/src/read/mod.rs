//! Reads a table's rows for an SQL engine, in tasks, with filters answered by indexes.
//!
//! This serves the project's connectors, and may change in any release.

mod portable;
mod predicate;
mod pruning;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Expr;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lance::Dataset;
use lance::dataset::scanner::Scanner;
use serde::{Deserialize, Serialize};

pub use self::portable::portable;
pub use self::predicate::{Comparison, Literal, Predicate};
use crate::base::concurrent::read_each;
use crate::base::document::document;
use crate::base::error::{Error, Result};
use crate::job::Context;
use crate::table::fragments;
use crate::table::snapshots::Snapshot;

/// A task reads whole fragments, and about this many rows where that leaves every worker a task.
const TASK_ROWS: u64 = 4 << 20;
const BATCH_ROWS: usize = 8192;

/// One version of a table, which every part of a query reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableVersion {
    table: String,
    snapshot: Snapshot,
}

document!(TableVersion, "table version");

/// What to read.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// Top-level names, exactly as the schema has them. With none, only counts can be read.
    pub columns: Vec<String>,
    /// Rows must pass them all. [`can_push`] must have accepted each.
    pub filters: Vec<Predicate>,
    /// The engine wants this many rows at most. Each task stops there, and the engine cuts the rest.
    pub limit: Option<u64>,
}

/// A read, cut into tasks.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReadPlan {
    version: TableVersion,
    read: Read,
    /// The fragments of each task.
    pub tasks: Vec<Vec<u32>>,
    /// The names of the indexes that serve the filters.
    pub indexes: Vec<String>,
    /// The live rows of the tasks' fragments.
    pub rows: u64,
    /// The number of fragments in the table.
    pub table_fragments: usize,
}

document!(ReadPlan, "read plan");

/// Pins the latest version.
pub async fn pin(context: &Context) -> Result<TableVersion> {
    let pin = async {
        Ok(TableVersion {
            snapshot: Snapshot::of(context.table().snapshot(None).await?.as_ref()),
            table: context.table().uri()?,
        })
    };
    context.table().reporting(pin).await
}

/// The schema of some top-level columns, or of all, in portable types.
pub async fn read_schema(
    context: &Context,
    version: &TableVersion,
    columns: Option<&[String]>,
) -> Result<SchemaRef> {
    let find = async {
        let dataset = open_version(context, version).await?;
        let mut scanner = dataset.scan();
        if let Some(columns) = columns {
            project(&dataset, &mut scanner, columns)?;
        }
        // Lance turns some stored types into others only in the stream.
        let stream = scanner.limit(Some(0), None)?.try_into_stream().await?;
        let schema = lance_io::stream::RecordBatchStream::schema(&stream);
        Ok(in_order(&RecordBatch::new_empty(schema), columns)?.schema())
    };
    context.table().reporting(find).await
}

/// For each filter, whether Lance selects exactly the rows that SQL does.
pub async fn can_push(
    context: &Context,
    version: &TableVersion,
    filters: &[Predicate],
) -> Result<Vec<bool>> {
    let dataset = context
        .table()
        .reporting(open_version(context, version))
        .await?;
    let can_push = |filter: &Predicate| filter.to_expr(dataset.schema()).is_some();
    Ok(filters.iter().map(can_push).collect())
}

/// Plans tasks for the fragments that can have matching rows.
pub async fn plan_read(context: &Context, version: &TableVersion, read: Read) -> Result<ReadPlan> {
    let plan = async {
        let dataset = open_version(context, version).await?;
        let pruning = match filter(&dataset, &read)? {
            Some(filter) => pruning::prune(&dataset, filter).await?,
            None => pruning::Pruning::default(),
        };
        let (mut ids, mut rows) = (Vec::new(), 0);
        let enough = read.limit.filter(|_| read.filters.is_empty());
        for fragment in dataset.fragments().iter() {
            if enough.is_some_and(|enough| rows >= enough) {
                break;
            }
            if !pruning.excluded.contains(fragment.id as u32) {
                ids.push(fragment.id as u32);
                rows += fragments::size(fragment);
            }
        }
        let count = context.workers.max(rows.div_ceil(TASK_ROWS) as usize);
        Ok(ReadPlan {
            version: version.clone(),
            read,
            tasks: fragments::balanced_runs(&dataset, &ids, count)?,
            indexes: pruning.indexes.into_iter().collect(),
            rows,
            table_fragments: dataset.count_fragments(),
        })
    };
    context.table().reporting(plan).await
}

/// One task's rows, in portable types.
pub async fn read_rows(
    context: &Context,
    plan: &ReadPlan,
    task: usize,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let start = async {
        let (dataset, mut scanner) = task_scanner(context, plan, task).await?;
        project(&dataset, &mut scanner, &plan.read.columns)?;
        let limit = plan.read.limit.and_then(|limit| i64::try_from(limit).ok());
        let scanner = scanner.batch_size(BATCH_ROWS).limit(limit, None)?;
        let batches = scanner.try_into_stream().await?.map_err(Error::from);
        let (context, columns) = (context.clone(), plan.read.columns.clone());
        let batches = batches.map(move |batch| in_order(&batch?, Some(&columns)));
        Ok(batches
            .map_err(move |error| context.table().report(error))
            .boxed())
    };
    context.table().reporting(start).await
}

/// The number of one task's rows, up to the limit.
pub async fn count_rows(context: &Context, plan: &ReadPlan, task: usize) -> Result<u64> {
    let count = async {
        let (dataset, mut scanner) = task_scanner(context, plan, task).await?;
        let rows = if plan.read.filters.is_empty() {
            let fragments = fragments::open(&dataset, &plan.tasks[task])?;
            let counts = read_each(fragments, |fragment| async move {
                Ok(Box::pin(fragment.count_rows(None)).await? as u64)
            });
            counts.await?.iter().sum()
        } else {
            let passing = scanner
                .empty_project()?
                .with_row_id()
                .try_into_stream()
                .await?;
            let add = |sum, batch: RecordBatch| async move { Ok(sum + batch.num_rows() as u64) };
            passing.try_fold(0, add).await?
        };
        Ok(rows.min(plan.read.limit.unwrap_or(u64::MAX)))
    };
    context.table().reporting(count).await
}

async fn open_version(context: &Context, version: &TableVersion) -> Result<Arc<Dataset>> {
    context.table().check_is(&version.table)?;
    context.table().snapshot(Some(version.snapshot)).await
}

async fn task_scanner(
    context: &Context,
    plan: &ReadPlan,
    task: usize,
) -> Result<(Arc<Dataset>, Scanner)> {
    let ids = plan.tasks.get(task);
    let ids = ids.ok_or_else(|| Error::invalid(format!("the read has no task {task}")))?;
    let dataset = open_version(context, &plan.version).await?;
    let mut scanner = dataset.scan();
    scanner.with_fragments(fragments::select(&dataset, ids)?);
    if let Some(filter) = filter(&dataset, &plan.read)? {
        scanner.filter_expr(filter);
    }
    Ok((dataset, scanner))
}

fn filter(dataset: &Dataset, read: &Read) -> Result<Option<Expr>> {
    let filters = read.filters.iter().map(|f| f.to_expr(dataset.schema()));
    let filters = filters.collect::<Option<Vec<_>>>();
    let filters = filters.ok_or_else(|| Error::invalid("a filter cannot be pushed to Lance"))?;
    Ok(filters.into_iter().reduce(Expr::and))
}

fn project(dataset: &Dataset, scanner: &mut Scanner, columns: &[String]) -> Result<()> {
    let schema = dataset.schema();
    let id = |name: &String| {
        let field = schema.fields.iter().find(|field| field.name == *name);
        let id = field.map(|field| field.id);
        id.ok_or_else(|| Error::invalid(format!("no column '{name}'")))
    };
    let ids = columns.iter().map(id).collect::<Result<Vec<_>>>()?;
    if ids.is_empty() {
        return Err(Error::invalid("a read of no columns can only be counted"));
    }
    scanner.project_with_schema(&schema.project_by_ids(&ids, true))?;
    Ok(())
}

/// The batch in portable types, with its columns in the order asked for.
fn in_order(batch: &RecordBatch, columns: Option<&[String]>) -> Result<RecordBatch> {
    let Some(columns) = columns else {
        return portable(batch);
    };
    let places = columns.iter().map(|name| batch.schema_ref().index_of(name));
    portable(&batch.project(&places.collect::<Result<Vec<_>, _>>()?)?)
}
