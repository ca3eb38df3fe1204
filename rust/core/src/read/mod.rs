//! Reads a table's rows for an SQL engine, in tasks, with filters answered by indexes.
//!
//! This serves the project's connectors, and may change in any release.

mod by_keys;
mod comparison;
mod join;
mod json;
mod like;
mod plan;
mod portable;
mod predicate;
mod pruning;
mod translation;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lance::Dataset;
use lance::dataset::scanner::Scanner;
use lance_core::ROW_ID;
use serde::{Deserialize, Serialize};

pub use self::by_keys::{KeyedRead, read_by_keys};
pub use self::join::{JoinPlan, VectorIndex, join, plan_join, vector_index};
pub use self::plan::ReadPlan;
pub use self::portable::portable;
use self::predicate::Size;
pub use self::predicate::{Comparison, Literal, Predicate};
use self::translation::Translator;
use crate::base::concurrent::read_each;
use crate::base::document::document;
use crate::base::error::{Error, Result};
use crate::job::Context;
pub use crate::search::search_columns;
use crate::table::fragments;
use crate::table::snapshots::Snapshot;

/// One version of a table, which every part of a query reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableVersion {
    table: String,
    snapshot: Snapshot,
}

document!(TableVersion, "table version");

/// What to read.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    /// Top-level names, exactly as the schema has them, or `_rowid`, which comes as a signed
    /// integer. With none, only counts can be read.
    pub columns: Vec<String>,
    /// Rows must pass them all. [`can_push`] must have accepted each.
    pub filters: Vec<Predicate>,
    /// Filters that the engine applies itself. Rows are left out only as far as an index shows
    /// that they fail one. Any predicate will do, of any size.
    #[serde(default)]
    pub hints: Vec<Predicate>,
    /// The engine wants this many rows at most. Each task stops there, and the engine cuts the rest.
    pub limit: Option<u64>,
    /// Leaves the rows in the table's own types, and not in portable ones.
    #[serde(default)]
    pub own_types: bool,
}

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
    let own = own_schema(context, version, columns).await?;
    Ok(portable(&RecordBatch::new_empty(own))?.schema())
}

/// The same in the table's own types.
pub async fn own_schema(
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
        Ok(match columns {
            Some(columns) => in_order(&RecordBatch::new_empty(schema), columns)?.schema(),
            None => schema,
        })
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
    let (mut accepted, exact) = (Size::default(), Translator::exact(dataset.schema()));
    let can_push = |filter: &Predicate| match accepted.with(filter) {
        Ok(size) if exact.all_of(std::slice::from_ref(filter)).is_some() => {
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
        let dataset = open_version(context, version).await?;
        Box::pin(ReadPlan::new(context, &dataset, version, read)).await
    };
    context.table().reporting(plan).await
}

/// One task's rows, in the same order each time.
pub async fn read_rows(
    context: &Context,
    plan: &ReadPlan,
    task: usize,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let start = async {
        let dataset = open_version(context, &plan.version).await?;
        let fields = field_ids(&dataset, &plan.read.columns)?;
        let mut scanner = Box::pin(plan.scanner(&dataset, task, &fields)).await?;
        project(&dataset, &mut scanner, &plan.read.columns)?;
        let limit = plan.read.limit.and_then(|limit| i64::try_from(limit).ok());
        let scanner = scanner.limit(limit, None)?;
        let batches = scanner.try_into_stream().await?.map_err(Error::from);
        let (context, columns) = (context.clone(), plan.read.columns.clone());
        let own_types = plan.read.own_types;
        let batches = batches.map(move |batch| {
            let rows = in_order(&batch?, &columns)?;
            if own_types { Ok(rows) } else { portable(&rows) }
        });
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
        let rows = if plan.read.filters.is_empty() && plan.read.hints.is_empty() {
            let fragments = fragments::open(&dataset, plan.fragments_of(task)?)?;
            let counts = read_each(fragments, |fragment| async move {
                Ok(Box::pin(fragment.count_rows(None)).await? as u64)
            });
            counts.await?.iter().sum()
        } else {
            let mut scanner = Box::pin(plan.scanner(&dataset, task, &[])).await?;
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

/// The stored ones among some columns.
fn field_ids(dataset: &Dataset, columns: &[String]) -> Result<Vec<i32>> {
    if columns.is_empty() {
        return Err(Error::invalid("a read of no columns can only be counted"));
    }
    let fields = &dataset.schema().fields;
    let id = |name: &String| {
        let id = fields.iter().find(|f| f.name == *name).map(|f| f.id);
        id.ok_or_else(|| Error::invalid(format!("no column '{name}'")))
    };
    columns
        .iter()
        .filter(|name| *name != ROW_ID)
        .map(id)
        .collect()
}

fn project(dataset: &Dataset, scanner: &mut Scanner, columns: &[String]) -> Result<()> {
    let fields = field_ids(dataset, columns)?;
    scanner.project_with_schema(&dataset.schema().project_by_ids(&fields, true))?;
    if columns.iter().any(|name| name == ROW_ID) {
        scanner.with_row_id();
    }
    Ok(())
}

/// The batch with its columns in the order asked for, and its row ids signed.
fn in_order(batch: &RecordBatch, columns: &[String]) -> Result<RecordBatch> {
    let exact = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for name in columns {
        let place = batch.schema_ref().index_of(name)?;
        if name == ROW_ID {
            fields.push(Field::new(ROW_ID, DataType::Int64, false));
            arrays.push(cast_with_options(
                batch.column(place),
                &DataType::Int64,
                &exact,
            )?);
        } else {
            fields.push(batch.schema_ref().field(place).clone());
            arrays.push(batch.column(place).clone());
        }
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}
