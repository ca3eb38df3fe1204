//! Fragments that are written and not yet committed.

use std::collections::HashSet;

use lance::Dataset;
use lance_core::datatypes::{Field, Schema};
use lance_table::format::Fragment;
use serde::{Deserialize, Serialize};

use super::changelog::Changes;
use crate::base::document;
use crate::base::error::{Error, ErrorKind, Result};

/// What one writer wrote between two commits. Savepoints keep it, in its encoded form.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Written {
    /// The table's latest version when writing began.
    pub(super) read_version: u64,
    /// The written columns, with all fields below them.
    fields: Vec<StoredField>,
    pub(super) fragments: Vec<Fragment>,
    /// There are none if the rows have no key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) changes: Option<Changes>,
}

const APPEND: &str = "append";
/// A document of its own, so that a release which only appends refuses it.
const UPSERT: &str = "upsert";

/// Data files name fields by id alone, and an overwrite gives the same ids to other fields.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct StoredField {
    id: i32,
    name: String,
    logical_type: String,
    nullable: bool,
}

impl StoredField {
    fn of(field: &Field) -> Self {
        Self {
            id: field.id,
            name: field.name.clone(),
            logical_type: field.logical_type.to_string(),
            nullable: field.nullable,
        }
    }

    fn is_compatible_with(&self, field: &Field) -> bool {
        self.name == field.name
            && self.logical_type == field.logical_type.to_string()
            && (field.nullable || !self.nullable)
    }
}

impl Written {
    pub(super) fn new(dataset: &Dataset, columns: &[&str], fragments: Vec<Fragment>) -> Self {
        let mut schema = dataset.schema().clone();
        schema.fields.retain(|f| columns.contains(&f.name.as_str()));
        Self {
            read_version: dataset.manifest.version,
            fields: schema.fields_pre_order().map(StoredField::of).collect(),
            fragments,
            changes: None,
        }
    }

    /// Its bytes, to store or to send to another process. They hold no credentials.
    pub fn encode(&self) -> Result<Vec<u8>> {
        document::encode(self.changes.as_ref().map_or(APPEND, |_| UPSERT), self)
    }

    /// Reads what `encode` wrote. Refuses what is truncated, edited or of a newer version.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let is_upsert = document::is(UPSERT, bytes);
        document::decode(if is_upsert { UPSERT } else { APPEND }, bytes)
    }

    /// The size of the data files.
    pub fn size_bytes(&self) -> u64 {
        let files = self.fragments.iter().flat_map(|fragment| &fragment.files);
        let sizes = files.filter_map(|file| file.file_size_bytes.get());
        sizes.map(u64::from).sum()
    }

    /// Refuses a schema under which the files would be read as other values than were written.
    pub(super) fn check_schema(&self, schema: &Schema) -> Result<()> {
        let ids: HashSet<i32> = self.fields.iter().map(|field| field.id).collect();
        let compatible = |ours: &StoredField| {
            let theirs = schema.field_by_id(ours.id);
            theirs.is_some_and(|theirs| ours.is_compatible_with(theirs))
        };
        let changed = self.fields.iter().find(|field| !compatible(field));
        let required = |field: &&Field| !field.nullable && !ids.contains(&field.id);
        let name = changed.map(|field| &field.name);
        match name.or_else(|| schema.fields.iter().find(required).map(|field| &field.name)) {
            None => Ok(()),
            Some(name) => Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "column {name} has changed since version {}, for which uncommitted rows were \
                     written; undo the change to let them in",
                    self.read_version
                ),
            )),
        }
    }
}
