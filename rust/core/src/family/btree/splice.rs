//! Stitches files on a local file system.
//!
//! Lance's `concat_files` takes about four times as long there. A file's pages come first, and only
//! its footer says where they are, so each partition's pages go over in one piece.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lance_encoding::decoder::PageInfo;
use lance_file::reader::CachedFileMetadata;
use lance_file::versions::create_lazy_writer;
use tokio::task::spawn_blocking;

use crate::error::Result;
use crate::local_file::LocalFile;
use crate::page_cache::{self, LARGE_BYTES};

/// Lance aligns its buffers to this.
const BUFFER_BYTES: u64 = 64;
/// Aligned writes of this size stay in the processor's cache, and beat `copy_file_range` on ext4.
const WRITE_BYTES: u64 = 512 << 10;
/// One thread copies this much at a time.
const STEP_BYTES: u64 = 8 << 20;
/// A file takes one write at a time, so more threads than this would only wait.
const MOST_THREADS: usize = 3;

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
    cores: usize,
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
    // All at once: allocating reads from the disk, which the copy will keep busy.
    let whole = out.clone();
    spawn_blocking(move || page_cache::reserve(&whole, 0..end)).await?;
    copy(&paths, &ranges, &out, cores.min(MOST_THREADS)).await?;

    let columns = files[0].column_infos.iter().zip(pages);
    let columns: Vec<_> = columns
        .map(|(column, pages)| {
            let mut column = column.as_ref().clone();
            column.page_infos = pages.into();
            Arc::new(column)
        })
        .collect();
    let mut footer = create_lazy_writer(
        files[0].version,
        Box::new(LocalFile { file: out, end }),
        Default::default(),
    )?;
    footer.write_external_buffer(&[]).await?;
    footer.initialize_with_external_columns(
        files[0].file_schema.as_ref().clone(),
        &columns,
        rows,
    )?;
    Ok(footer.finish().await?.size_bytes)
}

/// Fills ranges of one file, each from the start of another.
async fn copy(
    paths: &[PathBuf],
    ranges: &[Range<u64>],
    to: &Arc<File>,
    threads: usize,
) -> Result<()> {
    let is_large = ranges.last().is_some_and(|last| last.end >= LARGE_BYTES);
    let steps = ranges.iter().cloned().enumerate().flat_map(|(nth, range)| {
        let starts = range.clone().step_by(STEP_BYTES as usize);
        starts.map(move |at| (nth, at..range.end.min(at + STEP_BYTES)))
    });
    let copies = stream::iter(steps.collect::<Vec<_>>()).map(|(nth, step)| async move {
        let skipped = step.start - ranges[nth].start;
        if is_large
            && skipped == 0
            && let Some(next) = ranges.get(nth + 1)
        {
            page_cache::prefetch(vec![(
                File::open(&paths[nth + 1])?,
                0..next.end - next.start,
            )]);
        }
        let (from, to) = (File::open(&paths[nth])?, to.clone());
        let copy = move || {
            copy_step(&from, skipped, &to, step.clone())?;
            if is_large {
                page_cache::forget(&from, skipped..skipped + step.end - step.start);
            }
            io::Result::Ok(())
        };
        Ok(spawn_blocking(copy).await??)
    });
    copies.buffer_unordered(threads).try_collect().await
}

fn copy_step(from: &File, skipped: u64, to: &File, range: Range<u64>) -> io::Result<()> {
    let mut buffer = vec![0; WRITE_BYTES.min(range.end - range.start) as usize];
    let mut at = range.start;
    while at < range.end {
        let next = (at + 1).next_multiple_of(WRITE_BYTES).min(range.end);
        let bytes = &mut buffer[..(next - at) as usize];
        from.read_exact_at(bytes, skipped + at - range.start)?;
        to.write_all_at(bytes, at)?;
        at = next;
    }
    Ok(())
}
