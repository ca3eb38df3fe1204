//! What a plan records of the table, so that a commit can tell whether it still holds.

use lance::Dataset;
use lance_table::format::{DataFile, Fragment};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::base::document::base64_bytes;
use crate::base::error::{Error, ErrorKind, Result};
use crate::table::column::Column;
use crate::table::fragments;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ColumnStamp {
    id: i32,
    pub path: String,
    /// Lance's logical types of the field and all below it.
    types: Vec<String>,
    stable_row_ids: bool,
}

impl ColumnStamp {
    pub fn of(dataset: &Dataset, column: &Column) -> Self {
        let fields = own_ids(column).iter();
        let fields = fields.filter_map(|id| dataset.schema().field_by_id(*id));
        Self {
            id: column.id,
            path: column.path.clone(),
            types: fields.map(|field| field.logical_type.to_string()).collect(),
            stable_row_ids: dataset.manifest().uses_stable_row_ids(),
        }
    }

    /// The stamped column in another version. It may have been renamed.
    pub fn find_in(&self, dataset: &Dataset) -> Result<Column> {
        let path = &self.path;
        let same = Column::by_id(dataset.schema(), self.id)
            .map(|column| (Self::of(dataset, &column), column))
            .filter(|(now, _)| now.types == self.types);
        match same {
            Some((now, column)) if now.stable_row_ids == self.stable_row_ids => Ok(column),
            Some(_) => Err(Error::stale("the table changed its kind of row ids")),
            None if Column::find(dataset.schema(), path).is_ok() => Err(Error::stale(format!(
                "column {path} was cast, or dropped and added again"
            ))),
            None => Err(Error::new(
                ErrorKind::Conflict,
                format!("column {path} was dropped"),
            )),
        }
    }
}

/// The ids of the column's field and all below it.
fn own_ids(column: &Column) -> &[i32] {
    &column.stored_under[column.names.len() - 1..]
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct FragmentStamp {
    pub id: u32,
    /// Live rows.
    pub rows: u64,
    /// A digest of the data files and overlays that hold the column.
    pub values: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletions: Option<Deletions>,
}

/// The deleted rows themselves, because a cleanup may remove their file before the commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Deletions {
    file: (u64, u64),
    #[serde(with = "base64_bytes")]
    offsets: Vec<u8>,
}

impl FragmentStamp {
    pub async fn of(dataset: &Dataset, column: &Column, fragment: Fragment) -> Result<Self> {
        Self::new(dataset, values_digest(&fragment, column), fragment).await
    }

    /// For [`FragmentStamp::has_files_of`].
    pub async fn of_all_columns(dataset: &Dataset, fragment: Fragment) -> Result<Self> {
        Self::new(dataset, files_digest(&fragment), fragment).await
    }

    async fn new(dataset: &Dataset, values: u64, fragment: Fragment) -> Result<Self> {
        let mut deleted = fragments::deleted_rows(dataset, &fragment).await?;
        deleted.optimize();
        let mut offsets = Vec::new();
        deleted.serialize_into(&mut offsets)?;
        Ok(Self {
            id: fragment.id as u32,
            rows: fragments::size(&fragment),
            values,
            deletions: deletion_file(&fragment).map(|file| Deletions { file, offsets }),
        })
    }

    pub fn has_values_of(&self, fragment: &Fragment, column: &Column) -> bool {
        self.values == values_digest(fragment, column)
    }

    pub fn has_files_of(&self, fragment: &Fragment) -> bool {
        self.values == files_digest(fragment)
    }

    pub fn has_deletions_of(&self, fragment: &Fragment) -> bool {
        self.deletions.as_ref().map(|deletions| deletions.file) == deletion_file(fragment)
    }

    pub fn deleted_rows(&self) -> Result<RoaringBitmap> {
        let Some(deletions) = &self.deletions else {
            return Ok(RoaringBitmap::new());
        };
        RoaringBitmap::deserialize_from(deletions.offsets.as_slice())
            .map_err(|error| Error::invalid(format!("the plan is malformed: {error}")))
    }
}

fn deletion_file(fragment: &Fragment) -> Option<(u64, u64)> {
    let file = fragment.deletion_file.as_ref()?;
    Some((file.read_version, file.id))
}

/// A table that takes up stable row ids gives its fragments some, and leaves their files.
fn files_digest(fragment: &Fragment) -> u64 {
    let files = fragment.referenced_lance_files();
    let places = files.map(|file| format!("{:?} {:?} {}", file.fields, file.base_id, file.path));
    let mut lines = Vec::from_iter(places);
    lines.push(fragment.row_id_meta.is_some().to_string());
    xxh3_64(lines.join("\n").as_bytes())
}

/// Data files are never changed in place, so the same files mean the same values.
pub(crate) fn values_digest(fragment: &Fragment, column: &Column) -> u64 {
    let places = |file: &DataFile, ids: &[i32]| -> Vec<String> {
        let fields = file.fields.iter().enumerate();
        fields
            .filter(|(_, id)| ids.contains(id))
            .map(|(at, id)| {
                let base = file.base_id.map_or(-1, i64::from);
                let index = file.column_indices.get(at).copied().unwrap_or(-1);
                format!("{id} {base} {index} {}", file.path)
            })
            .collect()
    };
    let stored = |ids: &[i32]| -> Vec<String> {
        let files = fragment.files.iter();
        files.flat_map(|file| places(file, ids)).collect()
    };
    // A struct above counts only where it is stored whole: a field added to it changes nothing.
    let mut lines = stored(own_ids(column));
    if lines.is_empty() {
        lines = stored(&column.stored_under);
    }
    if lines.is_empty() {
        // No file holds the column, so it is all null. Any file tells the fragment from another.
        lines.extend(fragment.files.first().map(|file| file.path.clone()));
    }
    lines.sort();
    for overlay in &fragment.overlays {
        lines.extend(places(&overlay.data_file, &column.stored_under));
    }
    xxh3_64(lines.join("\n").as_bytes())
}
