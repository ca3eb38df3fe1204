//! Reads the selected columns of the rows that won.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use lance::Dataset;
use lance::dataset::ProjectionRequest;
use lance_core::ROW_ID;
use lance_core::datatypes::{Schema, format_field_path};

use crate::base::error::{Error, Result};
use crate::family::search::Searching;
use crate::table::column::Column;

/// A column of the result: one of the table's, or else the row id.
pub(crate) struct Selected(Option<Column>);

impl Selected {
    /// `None` for the row id.
    pub fn column(&self) -> Option<&Column> {
        self.0.as_ref()
    }
}

pub(crate) fn select(dataset: &Dataset, paths: Option<&[String]>) -> Result<Vec<Selected>> {
    let schema = dataset.schema();
    let all = schema
        .fields
        .iter()
        .map(|field| format_field_path(&[&field.name]));
    let paths = paths.map_or_else(|| all.collect(), <[String]>::to_vec);
    let find = |path: &String| {
        if path == ROW_ID {
            return Ok(Selected(None));
        }
        match Column::find(schema, path)? {
            column if column.repeated => Err(Error::invalid(format!(
                "column {} lies within a list; select the list",
                column.path
            ))),
            column => Ok(Selected(Some(column))),
        }
    };
    paths.iter().map(find).collect()
}

/// The selected columns of the rows with these ids, in their order. An id may come twice.
pub(crate) async fn columns(
    on: &Searching,
    selected: &[Selected],
    row_ids: &[u64],
) -> Result<Vec<(Field, ArrayRef)>> {
    let columns: Vec<&Column> = selected.iter().filter_map(|s| s.0.as_ref()).collect();
    let mut values = values(on, &columns, row_ids).await?.into_iter();
    let named = selected.iter().filter_map(|selected| match &selected.0 {
        None => {
            let ids = Arc::new(UInt64Array::from(row_ids.to_vec())) as ArrayRef;
            Some((Field::new(ROW_ID, DataType::UInt64, false), ids))
        }
        Some(column) => {
            let (field, values) = values.next()?;
            let field = field.with_name(column.names.join("."));
            Some((field.with_nullable(true), values))
        }
    });
    Ok(named.collect())
}

pub(crate) async fn values(
    on: &Searching,
    columns: &[&Column],
    row_ids: &[u64],
) -> Result<Vec<(Field, ArrayRef)>> {
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    let dataset = &on.target.dataset;
    let ids: Vec<i32> = columns.iter().map(|column| column.id).collect();
    let projection: Schema = dataset.schema().project_by_ids(&ids, true);
    let mut distinct = row_ids.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    let rows = dataset.take_rows(&distinct, ProjectionRequest::from_schema(projection));
    let rows = Box::pin(rows).await?;
    if rows.num_rows() != distinct.len() {
        return Err(Error::internal(
            "the index returned rows that the table does not have; verify and refresh it",
        ));
    }
    let place = |id| distinct.partition_point(|other| other < id) as u64;
    let order = UInt64Array::from_iter_values(row_ids.iter().map(place));
    let pick = |column: &&Column| {
        let (field, values) = column.values_in(&rows)?;
        let values = match order.is_empty() {
            true => new_empty_array(values.data_type()),
            false => take(values, &order, None)?,
        };
        Ok((field.as_ref().clone(), values))
    };
    columns.iter().map(pick).collect()
}
