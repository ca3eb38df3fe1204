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

use lance_encoding::decoder::PageInfo;
use lance_file::reader::CachedFileMetadata;
use lance_file::versions::create_lazy_writer;
use tokio::task::spawn_blocking;

use crate::error::Result;
use crate::family::index_file::{self, BUFFER_BYTES};
use crate::local_file::LocalFile;
use crate::page_cache::{self, LARGE_BYTES};

/// Aligned writes of this size stay in the processor's cache, and beat `copy_file_range` on ext4.
const WRITE_BYTES: u64 = 512 << 10;
/// A cancel waits for this much.
const STEP_BYTES: u64 = 64 << 20;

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
) -> Result<u64> {
    let out = LocalFile::create(joined)?.file;
    let mut pages: Vec<Vec<_>> = files[0].column_infos.iter().map(|_| Vec::new()).collect();
    let is_large = files.iter().map(|file| file.num_data_bytes).sum::<u64>() >= LARGE_BYTES;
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
    for (nth, (path, range)) in paths.iter().zip(ranges).enumerate() {
        if is_large && let Some(next) = paths.get(nth + 1) {
            page_cache::prefetch(vec![(File::open(next)?, 0..files[nth + 1].num_data_bytes)]);
        }
        copy(Arc::new(File::open(path)?), &out, range, is_large).await?;
    }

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

/// Fills a range of one file from the start of another. A file takes one write at a time, so a
/// second thread would mostly spin. Filling a mapping on it saves a quarter of the time, for nearly
/// twice the CPU.
async fn copy(from: Arc<File>, to: &Arc<File>, range: Range<u64>, is_large: bool) -> Result<()> {
    for mut at in range.clone().step_by(STEP_BYTES as usize) {
        let (from, to, end) = (from.clone(), to.clone(), range.end.min(at + STEP_BYTES));
        let step = move || {
            let read = at - range.start..end - range.start;
            let mut buffer = vec![0; WRITE_BYTES.min(end - at) as usize];
            while at < end {
                let next = (at + 1).next_multiple_of(WRITE_BYTES).min(end);
                let bytes = &mut buffer[..(next - at) as usize];
                from.read_exact_at(bytes, at - range.start)?;
                to.write_all_at(bytes, at)?;
                at = next;
            }
            if is_large {
                page_cache::forget(&from, read);
            }
            io::Result::Ok(())
        };
        spawn_blocking(step).await??;
    }
    Ok(())
}
