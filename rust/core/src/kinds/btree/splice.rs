//! Makes one Lance file of a local file that holds several.
//!
//! Only a footer says where a file's pages are, and they need not lie in the order of their rows.

use std::sync::Arc;

use lance_encoding::decoder::PageInfo;
use lance_file::reader::{CachedFileMetadata, FileReader};
use lance_file::versions::create_lazy_writer;
use lance_io::scheduler::FileScheduler;

use super::pieces::Pieces;
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::format::index_file;
use crate::format::local_file::LocalFile;

/// Appends a footer for one part or more, which have these places and `rows`. Gives the file's
/// size, or `None` where their pages cannot be joined as they are.
pub(super) async fn join(
    file: LocalFile,
    places: &[Pieces],
    parts: &[FileScheduler],
    rows: &[u64],
) -> Result<Option<u64>> {
    let footers = read_each(parts, |part| async move {
        Ok(FileReader::read_all_metadata(part).await?)
    });
    let footers = footers.await?;
    if !footers.iter().map(|part| &part.num_rows).eq(rows) {
        return Err(Error::invalid(
            "a partition's file does not have the rows that its result counts",
        ));
    }
    if !are_alike(&footers) {
        return Ok(None);
    }
    let mut columns = Vec::new();
    for (nth, column) in footers[0].column_infos.iter().enumerate() {
        let Some(pages) = pages_of(nth, &footers, places) else {
            return Ok(None);
        };
        let mut column = column.as_ref().clone();
        column.page_infos = pages.into();
        columns.push(Arc::new(column));
    }
    let mut footer = create_lazy_writer(footers[0].version, Box::new(file), Default::default())?;
    index_file::align(&mut footer).await?;
    let schema = footers[0].file_schema.as_ref().clone();
    footer.initialize_with_external_columns(schema, &columns, rows.iter().sum())?;
    Ok(Some(footer.finish().await?.size_bytes))
}

/// Whether the files differ only in their pages.
fn are_alike(files: &[CachedFileMetadata]) -> bool {
    files.iter().all(|file| {
        let mut columns = file.column_infos.iter().zip(&files[0].column_infos);
        (file.version, &file.file_schema) == (files[0].version, &files[0].file_schema)
            && columns
                .all(|(a, b)| a.encoding == b.encoding && a.buffer_offsets_and_sizes.is_empty())
    })
}

/// A column's pages in all the parts, if each of their buffers is in one piece.
fn pages_of(
    column: usize,
    parts: &[CachedFileMetadata],
    places: &[Pieces],
) -> Option<Vec<PageInfo>> {
    let (mut pages, mut rows) = (Vec::new(), 0);
    for (part, pieces) in parts.iter().zip(places) {
        for page in part.column_infos.get(column)?.page_infos.iter() {
            let buffers = page.buffer_offsets_and_sizes.iter();
            let moved = buffers.map(|&(at, size)| Some((pieces.place(at, size)?, size)));
            pages.push(PageInfo {
                num_rows: page.num_rows,
                priority: page.priority + rows,
                encoding: page.encoding.clone(),
                buffer_offsets_and_sizes: moved.collect::<Option<_>>()?,
            });
        }
        rows += part.num_rows;
    }
    Some(pages)
}
