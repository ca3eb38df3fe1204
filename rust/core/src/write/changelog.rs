//! What a writer keeps of its upserts and deletes, and what it leaves for their commit.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use futures::FutureExt;
use lance::Dataset;
use lance_table::format::Fragment;
use roaring::{RoaringBitmap, RoaringTreemap};
use serde::{Deserialize, Serialize};

use super::fit;
use super::last_changes::LastChanges;
use crate::base::document::base64_bytes;
use crate::base::error::{Error, ErrorKind, Result};
use crate::format::output::remove_files;
use crate::job::Context;
use crate::lookup;
use crate::table::fragments;
use crate::table::snapshots::Snapshot;

/// What a part needs besides its fragments, which hold the upserted keys in the order of their
/// changes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Changes {
    /// The ids of the key's fields.
    pub key: Vec<i32>,
    /// The keys whose last change is a deletion, as an Arrow IPC stream.
    #[serde(with = "base64_bytes")]
    deleted: Vec<u8>,
    /// The version in which the keys were looked up, unless a cleanup got in the way.
    pub searched: Option<Snapshot>,
    /// The addresses of their rows there, as a Roaring tree map.
    #[serde(with = "base64_bytes")]
    found: Vec<u8>,
}

impl Changes {
    pub fn deleted_keys(&self) -> Result<Vec<RecordBatch>> {
        let batches = StreamReader::try_new(self.deleted.as_slice(), None)?;
        Ok(batches.collect::<Result<_, _>>()?)
    }

    pub fn found(&self) -> Result<RoaringTreemap> {
        Ok(RoaringTreemap::deserialize_from(self.found.as_slice())?)
    }
}

/// The changes that one writer has taken so far.
pub(super) struct Changelog {
    dataset: Arc<Dataset>,
    key: Vec<i32>,
    last: LastChanges,
    rows_taken: u64,
    rows_written: u64,
}

impl Changelog {
    /// `key` has ids of fields of `dataset`.
    pub fn new(dataset: Arc<Dataset>, key: Vec<i32>) -> Result<Self> {
        let columns = Schema::from(&dataset.schema().project_by_ids(&key, true));
        Ok(Self {
            last: LastChanges::new(Arc::new(columns))?,
            rows_taken: 0,
            rows_written: 0,
            dataset,
            key,
        })
    }

    /// Takes rows in the table's types, and gives those that nothing has superseded yet.
    pub fn upsert(&mut self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (keys, taken) = (self.key_columns(rows)?, self.rows_taken);
        // Even numbers are left for the deletions between the rows.
        let order = |nth: usize| 2 * (taken + nth as u64) + 1;
        let written = &mut self.rows_written;
        let next_row = |_| Some(std::mem::replace(written, *written + 1));
        let are_last = self.last.record(keys.columns(), order, next_row)?;
        self.rows_taken += rows.num_rows() as u64;
        Ok(filter_record_batch(rows, &are_last)?)
    }

    pub fn delete(&mut self, keys: &RecordBatch, rows_before: &[u64]) -> Result<()> {
        if keys.num_rows() != rows_before.len() {
            return Err(Error::invalid(
                "each deleted key needs its place in the rows",
            ));
        }
        let keys = fit::conform(&self.key_columns(keys)?, self.last.schema())?;
        let order = |nth: usize| rows_before[nth].saturating_mul(2);
        self.last.record(keys.columns(), order, |_| None).map(drop)
    }

    fn key_columns(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let column = |name: &String| -> Result<(String, ArrayRef)> {
            match rows.column_by_name(name) {
                None => Err(Error::invalid(format!(
                    "the key's column {name} is missing"
                ))),
                Some(values) if values.null_count() > 0 => {
                    Err(Error::invalid(format!("the key's column {name} is null")))
                }
                Some(values) => Ok((name.clone(), values.clone())),
            }
        };
        let columns = self.last.schema().fields().iter();
        let columns = columns.map(|field| column(field.name()));
        Ok(RecordBatch::try_from_iter(
            columns.collect::<Result<Vec<_>>>()?,
        )?)
    }

    /// Looks the keys up in the table's latest version.
    pub async fn changes(&self, context: &Context) -> Result<Changes> {
        let table = context.table();
        let (keys, latest) = (self.last.keys()?, table.snapshot(None).await?);
        let rows = find(context, &latest, &keys, None).await;
        let (searched, rows) = match table.stale_if_gone(latest.version_id(), rows).await {
            Err(error) if error.kind() == ErrorKind::Stale => (None, RoaringTreemap::new()),
            rows => (Some(Snapshot::of(&latest)), rows?),
        };
        let mut found = Vec::new();
        rows.serialize_into(&mut found)?;
        let mut deleted = StreamWriter::try_new(Vec::new(), self.last.schema())?;
        for keys in self.last.deleted_keys()? {
            deleted.write(&keys)?;
        }
        Ok(Changes {
            key: self.key.clone(),
            deleted: deleted.into_inner()?,
            searched,
            found,
        })
    }

    /// Removes those of the `written` fragments whose rows have all been superseded. No version
    /// would ever name their files.
    pub async fn drop_superseded(&self, written: &mut Vec<Fragment>) -> Result<()> {
        let (live, mut start, mut paths) = (self.last.live_rows(), 0, Vec::new());
        let live_below = |row: u64| row.checked_sub(1).map_or(0, |last| live.rank(last));
        written.retain(|fragment| {
            let end = start + fragments::size(fragment);
            let is_live = live_below(end) > live_below(start);
            let unused = fragment.files.iter().filter(|_| !is_live);
            paths.extend(unused.map(|file| self.dataset.data_dir().join(file.path.as_str())));
            start = end;
            is_live
        });
        if paths.is_empty() {
            return Ok(());
        }
        remove_files(&*self.dataset.object_store(None).await?, paths).await
    }
}

/// The addresses of the live rows that have one of `keys`.
pub(super) async fn find(
    context: &Context,
    dataset: &Arc<Dataset>,
    keys: &[RecordBatch],
    within: Option<&RoaringBitmap>,
) -> Result<RoaringTreemap> {
    let mut found = RoaringTreemap::new();
    for keys in keys {
        let matches = lookup::find(context, dataset, keys, within).boxed().await?;
        found.extend(matches.addresses);
    }
    Ok(found)
}
