//! The merge stage: checks that the partitions make one order, and joins their encoded pages.

use std::sync::Arc;

use futures::TryStreamExt;
use lance_core::cache::LanceCache;
use lance_encoding::decoder::FilterExpression;
use lance_file::concat::{
    EncodedFileInput, FileConcatOptions, FileConcatResult, FileConcatTarget, concat_files,
};
use lance_file::reader::FileReader;
use lance_index::scalar::IndexStore;
use lance_io::ReadBatchParams;
use lance_io::scheduler::{FileScheduler, ScanScheduler, SchedulerConfig};
use lance_io::traits::Reader;
use lance_io::utils::CachedFileSize;
use uuid::Uuid;

use super::codec::Codec;
use super::files::{self, LOOKUP, PAGES};
use super::gather::gather;
use super::partition::Summary;
use super::rows::KeyedRows;
use super::{edges, splice, tally};
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::family::Task;
use crate::format::output::{Output, folder_of};
use crate::table::Target;

/// A partition with rows.
struct Part {
    number: usize,
    output: Output,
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
            summary: output.note.read()?,
            edges: edges::read(target, codec, output.uuid).await?,
            output,
        })
    });
    let parts = parts.await?;
    check_order(codec, &parts)?;
    tally::check(task, parts.iter().map(|part| &part.summary.tally).collect()).await?;

    let pages_size = join_pages(task, codec, &parts, attempt).await?;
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

/// Gives the stitched file's size.
async fn join_pages(task: Task<'_>, codec: &Codec, parts: &[Part], attempt: Uuid) -> Result<u64> {
    let target = task.target;
    if parts.is_empty() {
        return copy_decoded(target, codec, Vec::new(), attempt).await;
    }
    let store = target.dataset.object_store(None).await?;
    let path = |uuid| folder_of(&target.dataset, uuid).join(PAGES);
    let scheduler = &ScanScheduler::new(store.clone(), SchedulerConfig::max_bandwidth(&store));
    let (files, size): (Vec<_>, _);
    if store.has_direct_local_paths() {
        let outputs: Vec<_> = parts.iter().map(|part| &part.output).collect();
        let (file, places) = gather(task, &outputs, attempt).await?;
        let reader: Arc<dyn Reader> = store.open(&path(attempt)).await?.into();
        let readers = places.iter().map(|pieces| pieces.reader(reader.clone()));
        files = readers.map(|part| scheduler.open_reader(part)).collect();
        let rows: Vec<_> = parts.iter().map(|part| part.summary.rows).collect();
        size = splice::join(file, &places, &files, &rows).await?;
        if size.is_none() {
            store.delete(&path(attempt)).await?;
        }
    } else {
        let open = read_each(parts, |Part { output, .. }| async move {
            let size = CachedFileSize::new(output.files[0].1);
            Ok(scheduler.open_file(&path(output.uuid), &size).await?)
        });
        files = open.await?;
        size = copy_encoded(target, parts, &files, attempt).await?;
    }
    match size {
        Some(size) => Ok(size),
        None => copy_decoded(target, codec, files, attempt).await,
    }
}

/// `None` where Lance cannot join the pages as they are.
async fn copy_encoded(
    target: &Target,
    parts: &[Part],
    files: &[FileScheduler],
    attempt: Uuid,
) -> Result<Option<u64>> {
    let store = target.dataset.object_store(None).await?;
    let metadata = FileReader::read_all_metadata(&files[0]).await?;
    let format = FileConcatTarget::new(metadata.version, Arc::clone(&metadata.file_schema));
    let input = |(file, part): (_, &Part)| {
        EncodedFileInput::new(file).with_expected_num_rows(part.summary.rows)
    };
    let inputs: Vec<_> = files.iter().cloned().zip(parts).map(input).collect();
    let stitched = folder_of(&target.dataset, attempt).join(PAGES);
    let create = || store.create(&stitched);
    let concat = concat_files(&format, &inputs, create, FileConcatOptions::default());
    Ok(match Box::pin(concat).await? {
        FileConcatResult::Written(output) => Some(output.size_bytes),
        FileConcatResult::Reused(only, output) => {
            let from = files[only].reader().path();
            store.copy_bulk(from, &store, &stitched).await?;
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
    files: Vec<FileScheduler>,
    attempt: Uuid,
) -> Result<u64> {
    const BATCH_ROWS: u32 = 1 << 13;
    let schema = files::pages_schema(codec.data_type());
    let store = files::store(target, attempt)?;
    let mut writer = store.new_index_file(PAGES, schema).await?;
    let cache = LanceCache::no_cache();
    for file in files {
        let pages = FileReader::try_open(file, None, Arc::default(), &cache, Default::default());
        let (rows, filter) = (ReadBatchParams::RangeFull, FilterExpression::no_filter());
        let pages = pages.await?;
        let mut batches = pages.read_stream(rows, BATCH_ROWS, 2, filter).await?;
        while let Some(batch) = batches.try_next().await? {
            writer.write_record_batch(batch).await?;
        }
    }
    Ok(writer.finish().await?.size_bytes)
}
