//! How a job may shape its table: the form of a new one, and the columns that it adds.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use lance::Dataset;
use lance::dataset::transaction::{Operation, Transaction};
use lance_core::datatypes::Schema as LanceSchema;
use lance_file::version::{ConcreteFileVersion, LanceFileVersion};
use serde::Deserialize;

use super::fit;
use crate::base::error::{Error, Result};
use crate::table::Table;
use crate::table::commit::{until_known, until_won};

/// What a job asks of its table besides its columns.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setup {
    /// Whether a new table has stable row ids.
    pub stable_row_ids: bool,
    /// The file version of a new table, if not Lance's default.
    pub file_version: Option<String>,
    /// Whether nullable columns that the table lacks are added to it.
    pub add_columns: bool,
}

impl Setup {
    /// The legacy format loses nulls, and an unstable one may not be readable later.
    pub(super) fn version(&self) -> Result<LanceFileVersion> {
        match self.file_version.as_deref() {
            None => Ok(LanceFileVersion::default()),
            Some("2.0") => Ok(LanceFileVersion::V2_0),
            Some("2.1") => Ok(LanceFileVersion::V2_1),
            Some("2.2") => Ok(LanceFileVersion::V2_2),
            Some(other) => Err(Error::invalid(format!(
                "the file version of a new table must be 2.0, 2.1 or 2.2, not '{other}'"
            ))),
        }
    }

    /// The table's schema with the columns that only `rows` have, if there are any.
    pub(super) fn widened(&self, rows: &Schema, dataset: &Dataset) -> Result<Option<LanceSchema>> {
        let table = Schema::from(dataset.schema());
        let mut added = Vec::new();
        for field in rows.fields() {
            let name = field.name();
            let Err(unknown) = fit::member(table.fields(), name, name) else {
                continue;
            };
            let same_name = |theirs: &Arc<Field>| theirs.name().eq_ignore_ascii_case(name);
            let remedy = if table.fields().iter().any(same_name) {
                "Columns match by exact name"
            } else if !field.is_nullable() {
                "Only a nullable column can be added"
            } else if file_version(dataset) == ConcreteFileVersion::V1 {
                "No column can be added to a table of legacy files"
            } else if !self.add_columns {
                "To add it, set 'sink.add-columns' = 'true', or call LanceSink.addColumns(true)"
            } else {
                added.push(field.clone());
                continue;
            };
            return Err(Error::invalid(format!("{unknown}. {remedy}")));
        }
        if added.is_empty() {
            return Ok(None);
        }
        let added = Schema::new(added);
        check_storable(&added, file_version(dataset))?;
        let mut schema = dataset.schema().merge(&added)?;
        schema.try_set_field_id(Some(dataset.manifest.max_field_id()))?;
        schema.validate()?;
        // A job that cannot run must leave no column behind.
        fit::target(rows, &Schema::from(&schema))?;
        Ok(Some(schema))
    }

    /// Adds the columns that only `rows` have, unless another caller is first. No file is written:
    /// Lance reads nulls from a fragment that lacks a column, also if it is committed later.
    pub(super) async fn widen(&self, table: &Table, rows: &Schema) -> Result<Arc<Dataset>> {
        let attempt = || async {
            let latest = table.latest_writable().await?;
            let Some(schema) = self.widened(rows, &latest)? else {
                return Ok(Some(latest));
            };
            let merge = Operation::Merge {
                fragments: latest.manifest.fragments.to_vec(),
                schema,
                preserves_nullability: true,
            };
            let transaction = Transaction::new(latest.version_id(), merge, None);
            Ok(table.commit_onto(latest, transaction).await?.map(Arc::new))
        };
        until_known(|| until_won(attempt)).await
    }
}

pub(super) fn file_version(dataset: &Dataset) -> ConcreteFileVersion {
    dataset.manifest.data_storage_format.lance_file_format()
}

/// Refuses columns that Lance would take into a schema, and then fail to write.
pub(super) fn check_storable(columns: &Schema, version: ConcreteFileVersion) -> Result<()> {
    use ConcreteFileVersion::{V2_0, V2_1};
    let fields = columns.fields().iter();
    match fields.map(AsRef::as_ref).find(|field| has_map(field)) {
        Some(field) if matches!(version, V2_0 | V2_1) => Err(Error::invalid(format!(
            "column {} has a map, which needs file version 2.2, and the table's is {}",
            field.name(),
            version.to_manifest_string()
        ))),
        _ => Ok(()),
    }
}

fn has_map(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Map(..))
        || fit::children(field).iter().any(|child| has_map(child))
}
