//! Builds and merges an `fm` index, whose segment is a set of numbered, self-contained files.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use futures::StreamExt;
use lance_index::scalar::{CreatedIndex, IndexStore};
use object_store::path::Path;
use uuid::Uuid;

use super::input::{Input, ids};
use crate::base::error::{Error, Result};
use crate::family::accounting::Held;
use crate::format::copy::{Transfer, copy_into};
use crate::format::output::{Output, folder_of};
use crate::table::Target;

/// About what Lance holds while it sorts the suffixes of a text, for each byte.
const MEMORY_PER_BYTE: usize = 24;
const FILE_ENDING: &str = "_fm.lance";

fn file_name(number: usize) -> String {
    format!("part_{number}{FILE_ENDING}")
}

/// Lance indexes as much text at once as it has threads for, so it is given chunks.
pub(super) async fn build(mut input: Input<'_>, attempt: Uuid) -> Result<CreatedIndex> {
    let target = input.target;
    let checked = (input.batches).map(move |batch| batch.and_then(|batch| servable(target, batch)));
    input.batches = checked.boxed();
    let most_bytes = (target.memory_budget / MEMORY_PER_BYTE).max(4 << 20);
    let store = target.dataset.object_store(None).await?;
    let (mut chunks, mut files, mut last) = (input.chunks(), Vec::new(), None);
    loop {
        let mut bytes = 0;
        let mut is_last = |batch: &RecordBatch| {
            bytes += batch
                .column(0)
                .to_data()
                .get_slice_memory_size()
                .unwrap_or(0);
            bytes >= most_bytes
        };
        let Some(mut chunk) = chunks.next(&mut is_last).await? else {
            break;
        };
        for mut file in std::mem::take(&mut chunk.created.files) {
            let contents = chunk
                .objects
                .read_one_all(&Path::from(file.path.as_str()))
                .await?;
            file.path = file_name(files.len());
            let path = folder_of(&target.dataset, attempt).join(file.path.as_str());
            store.put(&path, &contents).await?;
            files.push(file);
        }
        last = Some(chunk.created);
    }
    let created = last.ok_or_else(|| Error::internal("no fm file was written"))?;
    Ok(CreatedIndex { files, ..created })
}

/// Refuses the values over which no `fm` index answers as a scan does. Lance takes its answer for
/// exact, though the index has no place for nulls and stores a NUL character as a space.
fn servable(target: &Target, batch: RecordBatch) -> Result<RecordBatch> {
    let values = batch.column(0);
    let has_nul = |row: usize| match values.data_type() {
        DataType::Utf8 => values.as_string::<i32>().value(row).contains('\0'),
        DataType::LargeUtf8 => values.as_string::<i64>().value(row).contains('\0'),
        // No filter reaches an index on bytes.
        _ => false,
    };
    let Some(row) = (0..values.len()).find(|row| values.is_null(*row) || has_nul(*row)) else {
        return Ok(batch);
    };
    let (found, effect) = match values.is_null(row) {
        true => ("a null", "NOT contains(...) would return the null rows"),
        false => ("a NUL character", "contains(...) would take it for a space"),
    };
    let address = ids(&batch)[row];
    Err(Error::invalid(format!(
        "column {} has {found} at row {} of fragment {}, and with an fm index {effect}; \
         use an ngram index, which serves contains(...) too",
        target.column.path,
        address as u32,
        address >> 32
    )))
}

/// Copies all partitions' files into one folder. Lance's merge would index the text all over again.
pub(super) async fn merge(
    target: &Target,
    parts: &[Output],
    attempt: Uuid,
) -> Result<Vec<(String, u64)>> {
    let (mut files, mut transfers) = (Vec::new(), Vec::new());
    for part in parts {
        for (path, size) in &part.files {
            let to = file_name(files.len());
            files.push((to.clone(), *size));
            transfers.push(Transfer {
                folder: part.uuid,
                from: path.clone(),
                to,
            });
        }
    }
    copy_into(&target.dataset, attempt, transfers).await?;
    Ok(files)
}

/// Each file lists its rows' addresses in its metadata, as little-endian bytes in hexadecimal.
pub(super) async fn held(store: &dyn IndexStore) -> Result<Held> {
    let mut held = Held {
        are_addresses: true,
        ..Held::default()
    };
    let address = |digits: &[u8]| {
        let number = u64::from_str_radix(std::str::from_utf8(digits).ok()?, 16);
        number.ok().map(u64::swap_bytes)
    };
    for file in store.list_files_with_sizes().await? {
        if file.path.ends_with(FILE_ENDING) {
            let reader = store.open_index_file(&file.path).await?;
            let listed = reader.schema().metadata.get("row_ids");
            let rows: Option<Vec<u64>> =
                listed.and_then(|hex| hex.as_bytes().chunks(16).map(address).collect());
            let damaged = || Error::internal(format!("{} does not list its rows", file.path));
            held.add(&rows.ok_or_else(damaged)?);
        }
    }
    Ok(held)
}
