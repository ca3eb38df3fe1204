//! Reads the rows that hold some keys, for an engine's lookup join.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch};
use lance_core::datatypes::format_field_path;
use serde::Deserialize;

use super::predicate::Size;
use super::{Predicate, TableVersion, open_version, plan};
use crate::base::error::{Error, Result};
use crate::job::Context;
use crate::lookup::request::Lookup;
use crate::lookup::rows::Rows;

/// What to read of the rows that keys find. Columns are top-level names.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyedRead {
    /// The key's columns. One of them must have an index.
    pub keys: Vec<String>,
    /// What follows `_key` in the rows.
    pub columns: Vec<String>,
    /// Rows must pass them all. [`can_push`](super::can_push) must have accepted each.
    pub filters: Vec<Predicate>,
}

/// The rows in the table's own types. `keys` has the values of each key column. Without it, the read is
/// only checked.
pub async fn read_by_keys(
    context: &Context,
    version: &TableVersion,
    read: &KeyedRead,
    keys: Option<Vec<ArrayRef>>,
) -> Result<Rows> {
    let start = async {
        read.filters.iter().try_fold(Size::default(), Size::with)?;
        let count = read.keys.len();
        let keys = keys.unwrap_or_else(|| vec![Arc::new(NullArray::new(0)) as ArrayRef; count]);
        if count == 0 || keys.len() != count {
            let given = keys.len();
            return Err(Error::invalid(format!(
                "a key of {count} columns cannot be looked up by {given}"
            )));
        }
        let dataset = open_version(context, version).await?;
        let filter = plan::exact(&dataset, &read.filters)?;
        let paths = (read.columns.iter()).map(|name| format_field_path(&[name.as_str()]));
        let keys = RecordBatch::try_from_iter(read.keys.iter().zip(keys))?;
        let lookup = Lookup::keys(keys).select(paths);
        lookup.run_on(context, &dataset, filter).await
    };
    context.table().reporting(start).await
}
