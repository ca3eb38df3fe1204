//! Stitches files on a local file system.
//!
//! Lance's `concat_files` takes about four times as long there. A file's pages come first, and only
//! its footer says where they are, so each partition's pages go over in one piece.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lance_encoding::decoder::PageInfo;
use lance_file::reader::CachedFileMetadata;
use lance_file::versions::create_lazy_writer;
use lance_indexer_kernels::Stop;

use crate::cores::Cores;
use crate::error::Result;
use crate::family::index_file::{self, BUFFER_BYTES};
use crate::local_copy::Destination;
use crate::local_file::LocalFile;
use crate::page_cache::{self, LARGE_BYTES};

/// Whether the files differ only in their pages.
pub(super) fn are_alike(files: &[CachedFileMetadata]) -> bool {
    files.iter().all(|file| {
        let mut columns = file.column_infos.iter().zip(&files[0].column_infos);
        (file.version, &file.file_schema) == (files[0].version, &files[0].file_schema)
            && columns
                .all(|(a, b)| a.encoding == b.encoding && a.buffer_offsets_and_sizes.is_empty())
    })
}

/// Joins one file or more that are alike, and gives the new file's size.
pub(super) async fn join(
    paths: Vec<PathBuf>,
    files: &[CachedFileMetadata],
    joined: &Path,
    cores: &Cores,
) -> Result<u64> {
    let out = LocalFile::create(joined)?.file;
    let mut pages: Vec<Vec<_>> = files[0].column_infos.iter().map(|_| Vec::new()).collect();
    let (mut end, mut rows) = (0_u64, 0);
    let mut ranges = Vec::new();
    for file in files {
        let start = end.next_multiple_of(BUFFER_BYTES);
        end = start;
        for (pages, column) in pages.iter_mut().zip(&file.column_infos) {
            for page in column.page_infos.iter() {
                let buffers = page.buffer_offsets_and_sizes.iter();
                let moved: Arc<[_]> = buffers.map(|(at, size)| (start + at, *size)).collect();
                end = moved.iter().fold(end, |end, (at, size)| end.max(at + size));
                pages.push(PageInfo {
                    num_rows: page.num_rows,
                    priority: page.priority + rows,
                    encoding: page.encoding.clone(),
                    buffer_offsets_and_sizes: moved,
                });
            }
        }
        rows += file.num_rows;
        ranges.push(start..end);
    }
    let (whole, sources) = (
        out.clone(),
        paths.into_iter().zip(ranges).collect::<Vec<_>>(),
    );
    let copy = move |stop: Stop<'_>| copy(&sources, &whole, end, stop);
    cores.start()?.run(copy).await?;

    let columns = files[0].column_infos.iter().zip(pages);
    let columns: Vec<_> = columns
        .map(|(column, pages)| {
            let mut column = column.as_ref().clone();
            column.page_infos = pages.into();
            Arc::new(column)
        })
        .collect();
    let tail = Box::new(LocalFile { file: out, end });
    let mut footer = create_lazy_writer(files[0].version, tail, Default::default())?;
    index_file::align(&mut footer).await?;
    footer.initialize_with_external_columns(
        files[0].file_schema.as_ref().clone(),
        &columns,
        rows,
    )?;
    Ok(footer.finish().await?.size_bytes)
}

/// Fills each range of the joined file, which has `size` bytes of pages, from its partition.
fn copy(sources: &[(PathBuf, Range<u64>)], joined: &File, size: u64, stop: Stop<'_>) -> Result<()> {
    let is_large = size >= LARGE_BYTES;
    let joined = Destination::new(joined, size, is_large);
    for (nth, (path, range)) in sources.iter().enumerate() {
        if is_large && let Some((next, range)) = sources.get(nth + 1) {
            page_cache::prefetch(vec![(File::open(next)?, 0..range.end - range.start)]);
        }
        joined.fill(range.clone(), &File::open(path)?, stop)?;
    }
    Ok(())
}
