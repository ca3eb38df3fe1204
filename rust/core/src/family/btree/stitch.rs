//! The merge stage: checks that the partitions make one order, and copies their encoded pages.

use std::sync::Arc;

use futures::TryStreamExt;
use lance_file::concat::{
    EncodedFileInput, FileConcatOptions, FileConcatResult, FileConcatTarget, concat_files,
};
use lance_file::reader::FileReader;
use lance_index::scalar::IndexStore;
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};
use lance_io::utils::CachedFileSize;
use uuid::Uuid;

use super::codec::Codec;
use super::files::{self, LOOKUP, PAGES};
use super::partition::Summary;
use super::rows::KeyedRows;
use super::{edges, splice, tally};
use crate::error::{Error, Result};
use crate::family::{Target, Task};
use crate::fragments::read_each;
use crate::output::{Output, folder_of};

/// A partition with rows.
struct Part {
    number: usize,
    uuid: Uuid,
    size: u64,
    summary: Summary,
    edges: KeyedRows,
}

pub(super) async fn merge(
    task: Task<'_>,
    codec: &Codec,
    outputs: Vec<Output>,
    attempt: Uuid,
) -> Result<Output> {
    let (target, page_rows) = (task.target, super::page_rows(task)?);
    let numbered = (task.first_partition..).zip(outputs);
    let written = numbered.filter(|(_, output)| !output.files.is_empty());
    let parts = read_each(written.collect::<Vec<_>>(), |(number, output)| async move {
        Ok(Part {
            number,
            uuid: output.uuid,
            size: output.files[0].1,
            summary: output.note.read()?,
            edges: edges::read(target, codec, output.uuid).await?,
        })
    });
    let parts = parts.await?;
    check_order(codec, &parts)?;
    tally::check(task, parts.iter().map(|part| &part.summary.tally).collect()).await?;

    let pages_size = match copy_encoded(target, &parts, attempt).await? {
        Some(size) => size,
        None => copy_decoded(target, codec, &parts, attempt).await?,
    };
    let store = files::store(target, attempt)?;
    let recorded = parts.iter().map(|part| (&part.summary, &part.edges));
    let edges = match edges::join(codec, page_rows, recorded)? {
        Some(edges) => edges,
        None => edges::of_pages(&store, page_rows).await?,
    };
    let sum = |count: fn(&Summary) -> u64| parts.iter().map(|p| count(&p.summary) as usize).sum();
    let (rows, nulls) = (sum(|part| part.rows), sum(|part| part.nulls));
    let lookup_size = files::write_lookup(&store, edges, page_rows, rows, nulls).await?;
    let written = vec![(PAGES.into(), pages_size), (LOOKUP.into(), lookup_size)];
    files::output(target, attempt, written)
}

/// Each partition is in order by itself, so its first and last row say how it stands to the others.
fn check_order(codec: &Codec, parts: &[Part]) -> Result<()> {
    let ends = |Part { edges, .. }: &Part| (edges.position(0).0, edges.position(edges.len() - 1).0);
    let ends: Vec<_> = parts.iter().map(ends).collect();
    let Some(at) = (1..parts.len()).find(|at| ends[*at].0 < ends[at - 1].1) else {
        return Ok(());
    };
    let (earlier, later) = (&parts[at - 1], &parts[at]);
    Err(Error::invalid(format!(
        "partitions {} and {} overlap or are out of order: row 0 of partition {} is {}, which \
         sorts before {} in row {} of partition {}",
        earlier.number,
        later.number,
        later.number,
        codec.show(ends[at].0.as_deref()),
        codec.show(ends[at - 1].1.as_deref()),
        earlier.summary.rows.saturating_sub(1),
        earlier.number
    )))
}

/// The size of the stitched file, or `None` where Lance cannot join the pages as they are.
async fn copy_encoded(target: &Target, parts: &[Part], attempt: Uuid) -> Result<Option<u64>> {
    let store = target.dataset.object_store(None).await?;
    let path = |uuid| folder_of(&target.dataset, uuid).join(PAGES);
    let scheduler = &ScanScheduler::new(store.clone(), SchedulerConfig::max_bandwidth(&store));
    let files = read_each(parts, |part| async move {
        let size = CachedFileSize::new(part.size);
        Ok(scheduler.open_file(&path(part.uuid), &size).await?)
    });
    let files = files.await?;
    let Some(first) = files.first() else {
        return Ok(None);
    };
    if store.has_direct_local_paths() {
        let footers = read_each(&files, |file| async move {
            Ok(FileReader::read_all_metadata(file).await?)
        })
        .await?;
        let mut rows = footers.iter().zip(parts);
        if splice::are_alike(&footers) && rows.all(|(file, p)| file.num_rows == p.summary.rows) {
            let local = |uuid| files::local_pages(target, uuid);
            let paths = parts.iter().map(|part| local(part.uuid));
            return Ok(Some(
                splice::join(paths.collect(), &footers, &local(attempt)).await?,
            ));
        }
    }
    let metadata = FileReader::read_all_metadata(first).await?;
    let format = FileConcatTarget::new(metadata.version, Arc::clone(&metadata.file_schema));
    let input = |(file, part): (_, &Part)| {
        EncodedFileInput::new(file).with_expected_num_rows(part.summary.rows)
    };
    let inputs: Vec<_> = files.into_iter().zip(parts).map(input).collect();
    let stitched = path(attempt);
    let create = || store.create(&stitched);
    let concat = concat_files(&format, &inputs, create, FileConcatOptions::default());
    Ok(match Box::pin(concat).await? {
        FileConcatResult::Written(output) => Some(output.size_bytes),
        FileConcatResult::Reused(only, output) => {
            let from = path(parts[only].uuid);
            store.copy_bulk(&from, &store, &stitched).await?;
            Some(output.size_bytes)
        }
        FileConcatResult::Unsupported(reason) => {
            log::info!("decoding the partitions' pages to merge them: {reason}");
            None
        }
    })
}

async fn copy_decoded(
    target: &Target,
    codec: &Codec,
    parts: &[Part],
    attempt: Uuid,
) -> Result<u64> {
    const BATCH_ROWS: u64 = 1 << 13;
    let schema = files::pages_schema(codec.data_type());
    let store = files::store(target, attempt)?;
    let mut writer = store.new_index_file(PAGES, schema).await?;
    for part in parts {
        let pages = files::store(target, part.uuid)?
            .open_index_file(PAGES)
            .await?;
        let mut batches = pages.read_record_batch_stream(BATCH_ROWS, 2).await?;
        while let Some(batch) = batches.try_next().await? {
            writer.write_record_batch(batch).await?;
        }
    }
    Ok(writer.finish().await?.size_bytes)
}
