//! Reads a table's rows for an SQL engine, in tasks, with filters answered by indexes.
//!
//! This serves the project's connectors, and may change in any release.

mod portable;
mod predicate;
mod pruning;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lance::Dataset;
use lance::dataset::scanner::Scanner;
use lance::io::exec::Planner;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

pub use self::portable::portable;
use self::predicate::Size;
pub use self::predicate::{Comparison, Literal, Predicate};
use crate::base::concurrent::read_each;
use crate::base::document::document;
use crate::base::error::{Error, Result};
use crate::health::filters::damaged_indexes;
use crate::job::Context;
use crate::kinds;
pub use crate::search::search_columns;
use crate::table::filter::{self, Filter};
use crate::table::fragments;
use crate::table::snapshots::Snapshot;

/// A task reads whole fragments, and about this many rows where that leaves every worker a task.
const TASK_ROWS: u64 = 4 << 20;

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
    /// The indexes that would serve the filters, and have a damaged segment.
    #[serde(default)]
    damaged_indexes: BTreeSet<String>,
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
            project(&dataset, &mut scanner, &field_ids(&dataset, columns)?)?;
        }
        // Lance turns some stored types into others only in the stream.
        let stream = scanner.limit(Some(0), None)?.try_into_stream().await?;
        let schema = lance_io::stream::RecordBatchStream::schema(&stream);
        Ok(in_order(&RecordBatch::new_empty(schema), columns)?.schema())
    };
    context.table().reporting(find).await
}

/// For each filter, whether Lance selects exactly the rows that SQL does, and whether it is within
/// the limits together with those accepted before it.
pub async fn can_push(
    context: &Context,
    version: &TableVersion,
    filters: &[Predicate],
) -> Result<Vec<bool>> {
    let dataset = context
        .table()
        .reporting(open_version(context, version))
        .await?;
    let mut accepted = Size::default();
    let can_push = |filter: &Predicate| match accepted.with(filter) {
        Ok(size) if filter.to_expr(dataset.schema()).is_some() => {
            accepted = size;
            true
        }
        _ => false,
    };
    Ok(filters.iter().map(can_push).collect())
}

/// Plans tasks for the fragments that can have matching rows.
pub async fn plan_read(context: &Context, version: &TableVersion, read: Read) -> Result<ReadPlan> {
    let plan = async {
        read.filters.iter().try_fold(Size::default(), Size::with)?;
        let dataset = open_version(context, version).await?;
        let (mut damaged, mut indexes) = (BTreeSet::new(), BTreeSet::new());
        let mut filter = filter_of(&dataset, &read, &damaged).await?;
        if let Some(unchecked) = &filter {
            damaged = damaged_indexes(context, &dataset, unchecked).await?;
        }
        if !damaged.is_empty() {
            filter = filter_of(&dataset, &read, &damaged).await?;
        }
        let mut excluded = RoaringBitmap::new();
        if let Some(filter) = &filter {
            excluded = pruning::excluded(&dataset, filter).await?;
            indexes = filter.indexes();
        }
        let (mut ids, mut rows) = (Vec::new(), 0);
        let enough = read.limit.filter(|_| read.filters.is_empty());
        for fragment in dataset.fragments().iter() {
            if enough.is_some_and(|enough| rows >= enough) {
                break;
            }
            if !excluded.contains(fragment.id as u32) {
                ids.push(fragment.id as u32);
                rows += fragments::size(fragment);
            }
        }
        let count = context.workers.max(rows.div_ceil(TASK_ROWS) as usize);
        Ok(ReadPlan {
            version: version.clone(),
            read,
            damaged_indexes: damaged,
            tasks: fragments::balanced_runs(&dataset, &ids, count)?,
            indexes: indexes.into_iter().collect(),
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
        let dataset = open_version(context, &plan.version).await?;
        let fields = field_ids(&dataset, &plan.read.columns)?;
        let mut scanner = task_scanner(&dataset, plan, task, &fields).await?;
        project(&dataset, &mut scanner, &fields)?;
        let limit = plan.read.limit.and_then(|limit| i64::try_from(limit).ok());
        let scanner = scanner.limit(limit, None)?;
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
        let dataset = open_version(context, &plan.version).await?;
        let mut scanner = task_scanner(&dataset, plan, task, &[]).await?;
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
    dataset: &Arc<Dataset>,
    plan: &ReadPlan,
    task: usize,
    fields: &[i32],
) -> Result<Scanner> {
    let ids = plan.tasks.get(task);
    let ids = ids.ok_or_else(|| Error::invalid(format!("the read has no task {task}")))?;
    let filter = filter_of(dataset, &plan.read, &plan.damaged_indexes).await?;
    filter::scanner(dataset, Some(ids), fields, filter.as_ref()).await
}

async fn filter_of(
    dataset: &Dataset,
    read: &Read,
    damaged: &BTreeSet<String>,
) -> Result<Option<Filter>> {
    if read.filters.is_empty() {
        return Ok(None);
    }
    let all = predicate::all_of(&read.filters, dataset.schema());
    let all = all.ok_or_else(|| Error::invalid("a filter cannot be pushed to Lance"))?;
    let all = Planner::new(Arc::new(dataset.schema().into())).optimize_expr(all)?;
    Ok(Some(kinds::filters::guard(dataset, all, damaged).await?))
}

fn field_ids(dataset: &Dataset, columns: &[String]) -> Result<Vec<i32>> {
    if columns.is_empty() {
        return Err(Error::invalid("a read of no columns can only be counted"));
    }
    let fields = &dataset.schema().fields;
    let id = |name: &String| {
        let id = fields.iter().find(|f| f.name == *name).map(|f| f.id);
        id.ok_or_else(|| Error::invalid(format!("no column '{name}'")))
    };
    columns.iter().map(id).collect()
}

fn project(dataset: &Dataset, scanner: &mut Scanner, fields: &[i32]) -> Result<()> {
    scanner.project_with_schema(&dataset.schema().project_by_ids(fields, true))?;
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
