//! The merge stage: checks that the partitions have every posting, and has their files joined.

use bytes::Bytes;
use lance::dataset::index::LanceIndexStoreExt;
use lance_index::scalar::IndexStore;
use lance_index::scalar::lance_format::LanceIndexStore;
use uuid::Uuid;

use super::KEYS_READ_AT_ONCE;
use super::partition::{Summary, check_read};
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::Merged;
use crate::format::concat::{Concatenation, Input};
use crate::format::output::Output;
use crate::format::row_sets::{Layout, NULL_LISTS_BUFFER};
use crate::table::Target;

/// `parts` are ranges of keys, one or more.
pub(in crate::kinds::scalar) async fn merge(
    target: &Target,
    layout: Layout,
    parts: &[Output],
    attempt: Uuid,
) -> Result<Merged> {
    let summaries = parts.iter().map(|part| part.note.read());
    let summaries: Vec<Summary> = summaries.collect::<Result<_>>()?;
    check_order(&summaries)?;
    check_postings(&summaries)?;
    let mut output = match parts {
        [] => return Err(Error::internal("a merge needs at least one partition")),
        [only] => return Ok(only.clone().into()),
        [first, ..] => first.clone(),
    };
    check_reads(target, &summaries)?;

    let (dataset, name) = (&target.dataset, layout.file());
    let mut null_lists = None;
    if layout == Layout::LabelList {
        // Their key is the least.
        let first = LanceIndexStore::from_dataset_for_new(dataset, &output.uuid)?;
        let first = first.open_index_file(name).await?;
        null_lists = Some(first.read_global_buffer(NULL_LISTS_BUFFER).await?);
    }
    (output.uuid, output.files, output.note) = (attempt, Vec::new(), Opaque::default());
    let keys = summaries.iter().map(|summary| summary.keys).sum();
    if keys == 0 {
        let store = LanceIndexStore::from_dataset_for_new(dataset, &attempt)?;
        let file = store.new_index_file(name, layout.schema(&target.column.data_type));
        let null_lists: Bytes = null_lists.unwrap_or_default();
        let created = layout.finish(file.await?, 0, null_lists).await?;
        let files = created.files.into_iter();
        output.files = files.map(|file| (file.path, file.size_bytes)).collect();
        return Ok(output.into());
    }
    let written = parts.iter().zip(&summaries).filter(|(_, it)| it.keys > 0);
    let inputs = written.map(|(part, it)| Input::of(dataset, part, name, it.keys as u64));
    let mut file = Concatenation::new(name, inputs.collect::<Result<_>>()?);
    file.metadata = layout.metadata(keys);
    file.global_buffers.extend(null_lists);
    Ok(Merged {
        output,
        concatenations: vec![file],
    })
}

fn check_order(summaries: &[Summary]) -> Result<()> {
    let written = summaries.iter().filter(|summary| summary.keys > 0);
    match written.is_sorted_by(|a, b| a.last_key < b.first_key) {
        true => Ok(()),
        false => Err(Error::invalid(
            "the partitions' keys overlap or are out of order, so the segment is not committed",
        )),
    }
}

/// Partitions may come from different runs of the splits, which must have sent the same.
fn check_postings(summaries: &[Summary]) -> Result<()> {
    let held: u64 = summaries.iter().map(|summary| summary.postings).sum();
    match summaries.iter().find(|it| it.all_postings != held) {
        None => Ok(()),
        Some(other) => Err(Error::invalid(format!(
            "the partitions have {held} pairs of a key and a row, but the splits found {}, so the \
             segment is not committed",
            other.all_postings
        ))),
    }
}

/// One of Lance's reads may take keys of several partitions.
fn check_reads(target: &Target, summaries: &[Summary]) -> Result<()> {
    let (mut room, mut bytes) = (0, 0);
    for summary in summaries {
        let mut left = summary.keys;
        while left > 0 {
            if room == 0 {
                (room, bytes) = (KEYS_READ_AT_ONCE, 0);
            }
            let keys = left.min(room);
            bytes += summary.widest_read.min(keys * summary.widest_key);
            check_read(target, bytes)?;
            (left, room) = (left - keys, room - keys);
        }
    }
    Ok(())
}
