//! What happens before the first row: checking a job against its table, and creating the table.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use lance::Dataset;

use super::fit;
use crate::base::error::{Error, ErrorKind, Result};
use crate::build::planning::plan;
use crate::build::request::IndexConfig;
use crate::health::listing::list;
use crate::job::Context;
use crate::kinds::Kind;
use crate::table::Table;
use crate::table::column::Column;

/// Refuses a job that would write `rows` and keep `indexes`, if it cannot work. Changes nothing.
pub async fn check(context: &Context, rows: SchemaRef, indexes: &[IndexConfig]) -> Result<()> {
    let table = context.table();
    let Some(dataset) = table.reporting(existing(table)).await? else {
        return dry_run(table, rows, indexes).await;
    };
    let schema = Arc::new(Schema::from(dataset.schema()));
    let fits = async { fit::target(&rows, &schema) };
    table.reporting(fits).await?;
    if indexes.is_empty() {
        return Ok(());
    }
    dry_run(table, schema, indexes).await?;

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

/// Creates an empty table for `rows` unless there is a table, which they must then fit.
///
/// Any number of callers may race: one creates the table, and none replaces it.
pub async fn create_if_missing(context: &Context, rows: SchemaRef) -> Result<()> {
    let table = context.table();
    let work = async {
        let dataset = match existing(table).await? {
            Some(dataset) => dataset,
            None => match table.create(rows.clone()).await {
                Ok(dataset) => Arc::new(dataset),
                Err(error) => existing(table).await?.ok_or(error)?,
            },
        };
        fit::target(&rows, &Schema::from(dataset.schema())).map(drop)
    };
    table.reporting(work).await
}

/// The table's latest version, which this release must be able to write, if there is a table.
pub(super) async fn existing(table: &Table) -> Result<Option<Arc<Dataset>>> {
    match table.latest_writable().await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

/// Plans each index on an empty scratch table, so that the planner's own checks judge it.
async fn dry_run(table: &Table, schema: SchemaRef, indexes: &[IndexConfig]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let scratch = Context::new(folder.path().to_string_lossy().into());
    let work = async {
        create_if_missing(&scratch, schema).await?;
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
