//! What a sink knows of its table besides the schema: its size, and the options stored with it.

use std::collections::{BTreeMap, HashMap};

use lance::dataset::transaction::{Operation, Transaction, UpdateMap};
use serde::Serialize;

use super::key;
use crate::base::error::Result;
use crate::job::Context;
use crate::table::commit::{until_known, until_won};

/// A table's latest version.
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    /// Its number.
    pub version: u64,
    /// Its live rows.
    pub rows: usize,
    /// Its fragments.
    pub fragments: usize,
    /// The deleted rows that they still hold.
    pub deleted_rows: usize,
    /// The columns of its primary key, if it has one.
    pub key: Vec<String>,
    /// The table's metadata.
    pub metadata: HashMap<String, String>,
}

/// Describes the table's latest version.
pub async fn summary(context: &Context) -> Result<Summary> {
    let table = context.table();
    let work = async {
        let dataset = table.latest().await?;
        Ok(Summary {
            version: dataset.version_id(),
            rows: dataset.count_rows(None).await?,
            fragments: dataset.count_fragments(),
            deleted_rows: dataset.count_deleted_rows().await?,
            key: key::of_table(dataset.schema())?,
            metadata: dataset.manifest.table_metadata.clone(),
        })
    };
    table.reporting(work).await
}

/// Sets keys of the table's metadata, and removes those without a value. Other keys stay, and no
/// version is made if nothing changes.
///
/// The future must not be dropped half way.
pub async fn update_metadata(
    context: &Context,
    updates: &BTreeMap<String, Option<String>>,
) -> Result<()> {
    let table = context.table();
    let attempt = || async {
        let latest = table.latest_writable().await?;
        let stored = &latest.manifest.table_metadata;
        if (updates.iter()).all(|(key, value)| stored.get(key) == value.as_ref()) {
            return Ok(Some(()));
        }
        let update = Operation::UpdateConfig {
            config_updates: None,
            table_metadata_updates: Some(UpdateMap {
                update_entries: updates.clone().into_iter().map(Into::into).collect(),
                replace: false,
            }),
            schema_metadata_updates: None,
            field_metadata_updates: HashMap::new(),
        };
        let transaction = Transaction::new(latest.version_id(), update, None);
        Ok(table.commit_onto(latest, transaction).await?.map(drop))
    };
    table.reporting(until_known(|| until_won(attempt))).await
}
