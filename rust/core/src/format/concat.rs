//! Concatenates Lance files of flat columns, without decoding their pages.
//!
//! An encoded page does not depend on its position. So each file's pages are copied as one range of
//! bytes, and a new footer says where they went. Lance's `concat_files` has one read in flight and
//! none while it writes, and takes several times as long.

use std::ops::Range;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lance_encoding::decoder::{ColumnInfo, PageInfo};
use lance_file::reader::{CachedFileMetadata, FileReader};
use lance_file::versions::create_lazy_writer;
use lance_file::writer::FileWriter;
use lance_io::object_store::ObjectStore;
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};
use lance_io::traits::Reader;
use lance_io::utils::CachedFileSize;
use object_store::path::Path;
use tokio_util::task::AbortOnDropHandle;

use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::format::copy::copy;
use crate::format::index_file::BUFFER_BYTES;
use crate::table::Target;

/// A store's block size is the read that costs about as much as a request. With this many in each
/// read, the requests cost little.
const BLOCKS_PER_READ: usize = 128;
const READ_BYTES: Range<usize> = 512 << 10..8 << 20;

/// One of the files to concatenate.
#[derive(Clone)]
pub(crate) struct Input {
    pub path: Path,
    pub size: u64,
    pub rows: u64,
}

/// Writes the rows of one input or more, in their order. Gives the new file's size.
pub(crate) async fn concat(target: &Target, inputs: &[Input], to: &Path) -> Result<u64> {
    let store = target.dataset.object_store(None).await?;
    let footers = read_footers(&store, inputs).await?;
    if let [only] = inputs {
        copy(&store, &only.path, to).await?;
        return Ok(only.size);
    }
    let (first, sink) = (&footers[0], store.create(to).await?);
    let mut out = create_lazy_writer(first.version, sink, Default::default())?;
    let lengths: Vec<u64> = footers.iter().map(pages_length).collect();
    let sources = inputs.iter().cloned().zip(lengths.clone()).collect();
    copy_starts(store, sources, target.memory_budget, &mut out).await?;
    if out.tell().await? != lengths.iter().sum::<u64>() {
        return Err(Error::internal("the copied pages are not where expected"));
    }
    let columns = (0..first.column_infos.len()).map(|nth| moved_column(nth, &footers, &lengths));
    let columns: Vec<_> = columns.collect();
    let rows = inputs.iter().map(|input| input.rows).sum();
    out.initialize_with_external_columns(first.file_schema.as_ref().clone(), &columns, rows)?;
    Ok(out.finish().await?.size_bytes)
}

async fn read_footers(
    store: &Arc<ObjectStore>,
    inputs: &[Input],
) -> Result<Vec<CachedFileMetadata>> {
    let scheduler = &ScanScheduler::new(store.clone(), SchedulerConfig::max_bandwidth(store));
    let footers = read_each(inputs, |input| async move {
        let size = CachedFileSize::new(input.size);
        let file = scheduler.open_file(&input.path, &size).await?;
        Ok(FileReader::read_all_metadata(&file).await?)
    });
    let footers = footers.await?;
    for (input, footer) in inputs.iter().zip(&footers) {
        let fault = if footer.num_rows != input.rows {
            "does not have the rows that its result counts"
        } else if !differ_only_in_pages(footer, &footers[0]) {
            "has another format than the first partition's"
        } else {
            continue;
        };
        return Err(Error::invalid(format!("the file {} {fault}", input.path)));
    }
    Ok(footers)
}

fn differ_only_in_pages(file: &CachedFileMetadata, other: &CachedFileMetadata) -> bool {
    let mut columns = file.column_infos.iter().zip(&other.column_infos);
    (file.version, &file.file_schema) == (other.version, &other.file_schema)
        && file.column_infos.len() == other.column_infos.len()
        && columns.all(|(a, b)| a.encoding == b.encoding && a.buffer_offsets_and_sizes.is_empty())
}

/// The length of the file's start that holds its pages, with the padding that aligns the next file.
fn pages_length(footer: &CachedFileMetadata) -> u64 {
    let columns = footer.column_infos.iter();
    let pages = columns.flat_map(|column| column.page_infos.iter());
    let buffers = pages.flat_map(|page| page.buffer_offsets_and_sizes.iter());
    let end = buffers.map(|(offset, size)| offset + size).max();
    end.unwrap_or(0).next_multiple_of(BUFFER_BYTES)
}

/// Appends the first so many bytes of each file. Later reads go on while earlier ones are written.
async fn copy_starts(
    store: Arc<ObjectStore>,
    sources: Vec<(Input, u64)>,
    memory_budget: usize,
    out: &mut FileWriter,
) -> Result<()> {
    // Lance would pad between reads of any other size.
    let step = (store.block_size().saturating_mul(BLOCKS_PER_READ))
        .clamp(READ_BYTES.start, READ_BYTES.end)
        .next_multiple_of(BUFFER_BYTES as usize);
    let at_once = (memory_budget / 2 / step).clamp(2, store.io_parallelism().max(2));
    let open = move |(input, length): (Input, u64)| {
        let store = store.clone();
        async move {
            let file = store.open_with_size(&input.path, input.size as usize);
            let (file, end): (Arc<dyn Reader>, _) = (file.await?.into(), length as usize);
            let reads = (0..end).step_by(step).map(move |start| {
                let read = file.get_range(start..end.min(start + step));
                let read = AbortOnDropHandle::new(tokio::spawn(read));
                Ok(async move { Ok::<_, Error>(read.await??) }.boxed())
            });
            Ok::<_, Error>(stream::iter(reads).boxed())
        }
    };
    let reads = stream::iter(sources).then(open).try_flatten();
    let mut chunks = reads.try_buffered(at_once).boxed();
    while let Some(chunk) = chunks.try_next().await? {
        out.write_external_buffer(&chunk).await?;
    }
    Ok(())
}

/// One column of all the files, with its pages at their new offsets and row numbers.
fn moved_column(nth: usize, files: &[CachedFileMetadata], lengths: &[u64]) -> Arc<ColumnInfo> {
    let (mut pages, mut start, mut rows) = (Vec::new(), 0, 0);
    for (file, length) in files.iter().zip(lengths) {
        pages.extend(file.column_infos[nth].page_infos.iter().map(|page| {
            let buffers = page.buffer_offsets_and_sizes.iter();
            PageInfo {
                num_rows: page.num_rows,
                priority: page.priority + rows,
                encoding: page.encoding.clone(),
                buffer_offsets_and_sizes: buffers.map(|(at, size)| (start + at, *size)).collect(),
            }
        }));
        start += length;
        rows += file.num_rows;
    }
    let mut column = files[0].column_infos[nth].as_ref().clone();
    column.page_infos = pages.into();
    Arc::new(column)
}
