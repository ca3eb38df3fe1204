//! Works out from data files' metadata how many rows can be read and decoded at once.
//!
//! Lance's `batch_size_bytes` does not bound a scan: it takes a string for 64 bytes until a
//! fragment's first batch is decoded, and files of version 2.0 ignore it. Nor does its I/O buffer,
//! since a page of any size is read whole unless only some of its rows are asked for.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::datatypes::DataType;
use lance::Dataset;
use lance::dataset::fragment::FileFragment;
use lance_arrow::DataTypeExt;
use lance_core::datatypes::Schema;
use lance_encoding::decoder::{ColumnInfo, PageEncoding, PageInfo};
use lance_encoding::format::metadata::CompressiveEncoding;
use lance_encoding::format::metadata::compressive_encoding::Compression;
use lance_encoding::format::metadata::page_layout::Layout;
use lance_encoding::format::pb::array_encoding::ArrayEncoding;
use lance_file::version::ConcreteFileVersion;
use lance_io::scheduler::{FileScheduler, ScanScheduler, SchedulerConfig};
use lance_table::format::DataFile;

use crate::base::error::Result;

/// The rows decoded at once where the average width may hide values of some tens of KB.
const UNEVEN_ROWS: usize = 256;
/// The same where values are compressed one by one, as Lance does once one of them passes 32 KiB.
/// The stored size then says nothing about the decoded one.
const COMPRESSED_ROWS: usize = 16;
/// The same for a dictionary page, whose keys are unpacked this many at a time anyway.
const DICTIONARY_ROWS: usize = 1024;
/// The most that LZ4 can shrink a dictionary.
const LZ4_RATIO: u64 = 255;

/// What some fields of one fragment take, decoded and stored.
pub(super) struct RowSizes {
    pub rows: u64,
    /// The decoded bytes of an average row, where rows are widest.
    width: u64,
    /// The bytes of all rows: as stored, unless their width is fixed.
    pub bytes: u64,
    /// The most rows to decode at once, whatever their average width.
    most_rows: usize,
    /// The rows at which a new read begins.
    cuts: BTreeSet<u64>,
}

impl RowSizes {
    /// Reads are planned to fetch about `read_bytes` each.
    pub async fn of(fragment: &FileFragment, fields: &Schema, read_bytes: u64) -> Result<Self> {
        let rows = fragment.physical_rows().await? as u64;
        let mut sizes = Self {
            rows,
            width: 0,
            bytes: 0,
            most_rows: usize::MAX,
            cuts: BTreeSet::new(),
        };
        let types = fields.fields.iter().map(|field| field.data_type());
        if let Some(width) = types.map(|t| fixed_width(&t)).sum::<Option<u64>>() {
            (sizes.width, sizes.bytes) = (width, width * rows);
            let per_read = (read_bytes / width.max(1)).max(1);
            sizes.cuts.extend((0..rows).step_by(per_read as usize));
            return Ok(sizes);
        }
        if !fragment.metadata().overlays.is_empty() {
            sizes.most_rows = UNEVEN_ROWS;
        }
        let ids = fields.field_ids();
        for file in &fragment.metadata().files {
            if !file.fields.iter().any(|id| ids.contains(id)) {
                continue;
            }
            if file.file_version()? == ConcreteFileVersion::V1 {
                sizes.most_rows = sizes.most_rows.min(UNEVEN_ROWS);
                continue;
            }
            let place = format!("data file {}", file.path);
            let added = sizes.add_file(fragment, file, &ids, read_bytes).await;
            added.map_err(|error| error.at(place))?;
        }
        Ok(sizes)
    }

    async fn add_file(
        &mut self,
        fragment: &FileFragment,
        file: &DataFile,
        ids: &[i32],
        read_bytes: u64,
    ) -> Result<()> {
        let opened = open(fragment.dataset(), file, read_bytes).await?;
        let metadata = fragment.get_file_metadata(&opened).await?;
        for (id, index) in file.fields.iter().zip(file.column_indices.iter()) {
            let index = usize::try_from(*index).ok().filter(|_| ids.contains(id));
            if let Some(column) = index.and_then(|index| metadata.column_infos.get(index)) {
                self.add_column(column, &opened, read_bytes).await?;
            }
        }
        Ok(())
    }

    async fn add_column(
        &mut self,
        column: &ColumnInfo,
        file: &FileScheduler,
        read_bytes: u64,
    ) -> Result<()> {
        // In version 2.0, the pages below a list count its items.
        let entries: u64 = column.page_infos.iter().map(|page| page.num_rows).sum();
        let per_row = entries.max(1) as f64 / self.rows.max(1) as f64;
        let (mut widest, mut entry, mut unread) = (0, 0, 0);
        for page in column.page_infos.iter().filter(|page| page.num_rows > 0) {
            let (width, most_rows) = decoded(page);
            widest = widest.max(width);
            self.bytes += stored_bytes(page);
            self.most_rows = self.most_rows.min(most_rows);
            for (entries, bytes) in stored(page, file, read_bytes).await? {
                if unread > 0 && unread + bytes > read_bytes {
                    self.cuts.insert((entry as f64 / per_row).round() as u64);
                    unread = 0;
                }
                entry += entries;
                unread += bytes;
            }
            // A read begins by decompressing the dictionaries of all its pages.
            unread += dictionary_bytes(page).unwrap_or(0);
        }
        self.width += (widest as f64 * per_row).ceil() as u64;
        Ok(())
    }

    /// How many rows to decode at once for batches of about `batch_bytes`.
    pub fn batch_rows(&self, batch_bytes: usize) -> usize {
        (batch_bytes / self.width.max(1) as usize).clamp(1, self.most_rows)
    }

    /// The fragment's rows, deleted ones too, in ranges to read one by one.
    pub fn reads(&self) -> Vec<Range<u32>> {
        let inner = self.cuts.iter().filter(|cut| (1..self.rows).contains(*cut));
        let mut start = 0;
        (inner.chain([&self.rows]))
            .map(|&end| std::mem::replace(&mut start, end as u32)..end as u32)
            .filter(|range| !range.is_empty())
            .collect()
    }
}

fn fixed_width(data_type: &DataType) -> Option<u64> {
    match data_type {
        // The rows of a dictionary array share its values.
        DataType::Null | DataType::Boolean | DataType::Dictionary(..) => Some(8),
        DataType::Struct(fields) => fields.iter().map(|f| fixed_width(f.data_type())).sum(),
        other => other.byte_width_opt().map(|width| width as u64),
    }
}

async fn open(dataset: &Dataset, file: &DataFile, read_bytes: u64) -> Result<FileScheduler> {
    let bases = &dataset.manifest().base_paths;
    let folder = match file.base_id.and_then(|id| bases.get(&id)) {
        None => dataset.data_dir(),
        Some(base) => match base.extract_path(dataset.session().store_registry())? {
            root if base.is_dataset_root => root.join("data"),
            folder => folder,
        },
    };
    let store = dataset.object_store(file.base_id).await?;
    let scheduler = ScanScheduler::new(store, SchedulerConfig::new(read_bytes));
    let path = folder.join(file.path.as_str());
    Ok(scheduler.open_file(&path, &file.file_size_bytes).await?)
}

fn stored_bytes(page: &PageInfo) -> u64 {
    let buffers = page.buffer_offsets_and_sizes.iter();
    buffers.map(|(_, size)| size).sum()
}

fn is_compressed(encoding: &Option<CompressiveEncoding>) -> bool {
    let compression = encoding.as_ref().and_then(|e| e.compression.as_ref());
    matches!(compression, Some(Compression::General(_)))
}

/// The most that a mini-block page's dictionary can take in memory, if it has one.
fn dictionary_bytes(page: &PageInfo) -> Option<u64> {
    /// After the chunks' metadata and the chunks.
    const BUFFER: usize = 2;
    let PageEncoding::Structural(encoding) = &page.encoding else {
        return None;
    };
    let Some(Layout::MiniBlockLayout(blocks)) = &encoding.layout else {
        return None;
    };
    blocks.dictionary.as_ref()?;
    let ratio = if is_compressed(&blocks.dictionary) {
        LZ4_RATIO
    } else {
        1
    };
    Some(page.buffer_offsets_and_sizes.get(BUFFER)?.1 * ratio)
}

/// The decoded width of a page's average row, and the most rows for which that can be trusted.
fn decoded(page: &PageInfo) -> (u64, usize) {
    let buffers = &page.buffer_offsets_and_sizes;
    let average = stored_bytes(page).div_ceil(page.num_rows);
    let layout = match &page.encoding {
        PageEncoding::Structural(page) => page.layout.as_ref(),
        PageEncoding::Legacy(array) => {
            return match (&array.array_encoding, buffers.last()) {
                (Some(ArrayEncoding::Dictionary(_)), Some((_, values))) => (*values, usize::MAX),
                // A batch is a slice of pages that are in memory already.
                _ => (average, usize::MAX),
            };
        }
        PageEncoding::Planar(_) => None,
    };
    match layout {
        Some(Layout::MiniBlockLayout(blocks)) => {
            let items = blocks.num_items.div_ceil(page.num_rows);
            let (item, most_rows) = match dictionary_bytes(page) {
                Some(bytes) => (
                    bytes.div_ceil(blocks.num_dictionary_items.max(1)),
                    DICTIONARY_ROWS,
                ),
                // Lance keeps only values under 256 bytes in mini-blocks.
                None => (8, usize::MAX),
            };
            match blocks.repetition_index_depth {
                0 => (average.max(item), most_rows),
                _ => (average.max(items * item), UNEVEN_ROWS),
            }
        }
        Some(Layout::FullZipLayout(zipped)) if is_compressed(&zipped.value_compression) => {
            (average, COMPRESSED_ROWS)
        }
        Some(Layout::ConstantLayout(_)) => (stored_bytes(page), usize::MAX),
        Some(Layout::BlobLayout(_)) => (average, COMPRESSED_ROWS),
        _ => (average, UNEVEN_ROWS),
    }
}

/// A page as pieces of rows and stored bytes, each a small part of `read_bytes` if it can be.
async fn stored(page: &PageInfo, file: &FileScheduler, read_bytes: u64) -> Result<Vec<(u64, u64)>> {
    let (rows, bytes) = (page.num_rows, stored_bytes(page));
    let piece_bytes = (read_bytes / 8).max(1);
    if bytes > read_bytes
        && let PageEncoding::Structural(encoding) = &page.encoding
        && let Some(Layout::FullZipLayout(_)) = encoding.layout
        && let [_, (at, size)] = page.buffer_offsets_and_sizes[..]
        && let width @ (1 | 2 | 4 | 8) = size / (rows + 1)
    {
        // The repetition index says where each row begins, however uneven the rows are.
        let index = file.submit_single(at..at + size, 0).await?;
        let ends = index.chunks_exact(width as usize).skip(1).map(|bytes| {
            let digits = bytes.iter().rev();
            digits.fold(0, |end, byte| end << 8 | u64::from(*byte))
        });
        let (mut pieces, mut first, mut start) = (Vec::new(), 0, 0);
        for (row, end) in (1..=rows).zip(ends) {
            let bytes = end.saturating_sub(start);
            if bytes >= piece_bytes || row == rows {
                pieces.push((row - first, bytes));
                (first, start) = (row, end);
            }
        }
        return Ok(pieces);
    }
    let count = bytes.div_ceil(piece_bytes).clamp(1, rows);
    let piece = |nth| (rows * (nth + 1) / count - rows * nth / count, bytes / count);
    Ok((0..count).map(piece).collect())
}
