//! What happens before the first row: checking a job against its table, and creating the table.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use lance::Dataset;

use super::limits::{self, Limits};
use super::setup::{self, Setup};
use super::{fit, key};
use crate::base::error::{Error, ErrorKind, Result};
use crate::build::planning::plan;
use crate::build::request::IndexConfig;
use crate::health::listing::list;
use crate::job::Context;
use crate::kinds::Kind;
use crate::table::Table;
use crate::table::column::Column;

/// Refuses a job that would write `rows` and keep `indexes`, if it cannot work. Changes nothing.
pub async fn check(
    context: &Context,
    rows: SchemaRef,
    indexes: &[IndexConfig],
    setup: &Setup,
) -> Result<()> {
    let table = context.table();
    setup.version()?;
    let Some(dataset) = table.reporting(existing(table)).await? else {
        return dry_run(table, rows, indexes, setup).await;
    };
    let fits = async {
        key::check(&rows, Some(&dataset))?;
        let widened = setup.widened(&rows, &dataset)?;
        let schema = Schema::from(widened.as_ref().unwrap_or(dataset.schema()));
        fit::target(&rows, &schema)?;
        key::check_rows(&rows, &dataset).await?;
        Ok(Arc::new(schema))
    };
    let schema = table.reporting(fits).await?;
    if indexes.is_empty() {
        return Ok(());
    }
    dry_run(table, schema, indexes, &Setup::default()).await?;

    let present = list(context).await?;
    let same_as_present = async {
        for config in indexes {
            let Some(index) = present.iter().find(|index| index.name == config.name) else {
                continue;
            };
            let column = Column::find(dataset.schema(), &config.column)?;
            if index.column != column.path || index.index_type != Kind::named(&config.kind)?.name {
                return Err(Error::invalid(format!(
                    "index '{}' exists as {} on {}; drop it, or choose another name",
                    index.name, index.index_type, index.column
                )));
            }
        }
        Ok(())
    };
    table.reporting(same_as_present).await
}

/// As [`prepare`], with Lance's defaults and without adding a column.
pub async fn create_if_missing(context: &Context, rows: SchemaRef) -> Result<()> {
    prepare(context, rows, &Setup::default()).await.map(drop)
}

/// Creates an empty table for `rows` unless there is a table, which they must then fit. A table
/// without a key takes theirs. Gives the limits on the values of each column.
///
/// Any number of callers may race: one creates the table or adds a column, and none replaces it.
pub async fn prepare(context: &Context, rows: SchemaRef, setup: &Setup) -> Result<Vec<Limits>> {
    let table = context.table();
    let work = async {
        let found = existing(table).await?;
        key::check(&rows, found.as_deref())?;
        if found.is_none() {
            let version = setup.version()?;
            setup::check_storable(&rows, version.resolve())?;
            let created = table.create(rows.clone(), version, setup.stable_row_ids);
            if let Err(error) = created.await {
                existing(table).await?.ok_or(error)?;
            }
        }
        let dataset = setup.widen(table, &rows).await?;
        let limits = limits::of_columns(&rows, &dataset)?;
        key::record(table, &rows).await?;
        Ok(limits)
    };
    table.reporting(Box::pin(work)).await
}

/// The table's latest version, which this release must be able to write, if there is a table.
pub(super) async fn existing(table: &Table) -> Result<Option<Arc<Dataset>>> {
    match table.latest_writable().await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// Plans each index on an empty scratch table, so that the planner's own checks judge it.
async fn dry_run(
    table: &Table,
    schema: SchemaRef,
    indexes: &[IndexConfig],
    setup: &Setup,
) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let scratch = Context::new(folder.path().to_string_lossy().into());
    let work = async {
        prepare(&scratch, schema, setup).await?;
        for config in indexes {
            let place = format!("index '{}'", config.name);
            match Box::pin(plan(&scratch, config.clone().train(false))).await {
                Ok(plan) if plan.engine_sorts() => {
                    return Err(Error::invalid("sort = 'engine' is for batch builds").at(place));
                }
                Err(error) if error.kind() != ErrorKind::TooFewRows => return Err(error.at(place)),
                _ => {}
            }
        }
        Ok(())
    };
    let (scratch_uri, uri) = (scratch.table().uri()?, table.uri()?);
    work.await.map_err(|error: Error| {
        Error::new(error.kind(), error.to_string().replace(&scratch_uri, &uri))
    })
}
