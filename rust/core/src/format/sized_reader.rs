//! Reads a committed index file in batches that are bounded in bytes.
//!
//! A file does not say how large its values are once decoded. But Lance ends a page after some MiB
//! of decoded values, or after the one batch that passes them. So no read crosses a page's end, and
//! within a page, reads start small and grow as far as the rows so far have been narrow.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use lance_arrow::DataTypeExt;
use lance_file::reader::FileReader;
use lance_index::scalar::IndexReader;
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};
use lance_io::utils::CachedFileSize;
use lance_table::format::IndexMetadata;

use crate::base::error::Result;
use crate::table::{Target, values};

const FIRST_ROWS: usize = 4;
const GROWTH: usize = 64;
const MOST_ROWS: usize = 1 << 16;

pub(crate) struct SizedReader {
    file: Arc<dyn IndexReader>,
    /// Those left to read.
    rows: Range<usize>,
    /// The rows at which a page of variable-width values ends.
    page_ends: BTreeSet<usize>,
    batch_bytes: usize,
    next_rows: usize,
}

impl SizedReader {
    /// `file` is the segment's file of that name, and has flat columns.
    pub async fn new(
        target: &Target,
        segment: &IndexMetadata,
        name: &str,
        file: Arc<dyn IndexReader>,
        rows: Range<usize>,
    ) -> Result<Self> {
        let fields = file.schema().fields.iter();
        let is_variable = |field: &lance_core::datatypes::Field| {
            let data_type = field.data_type();
            data_type.byte_width_opt().is_none() && data_type != arrow::datatypes::DataType::Boolean
        };
        let columns: Vec<bool> = fields.map(is_variable).collect();
        Ok(Self {
            page_ends: match columns.contains(&true) {
                true => page_ends(target, segment, name, &columns).await?,
                false => BTreeSet::new(),
            },
            file,
            rows,
            batch_bytes: values::batch_bytes(target).max(4 << 20),
            next_rows: FIRST_ROWS,
        })
    }

    /// One row or more, until all are read.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let start = self.rows.start;
        if self.rows.is_empty() {
            return Ok(None);
        }
        let page_end = self.page_ends.range(start + 1..).next().copied();
        let end = (start + self.next_rows).min(self.rows.end);
        let end = end.min(page_end.unwrap_or(end));
        let batch = self.file.read_range(start..end, None).await?;
        let mut bytes = 0;
        for column in batch.columns() {
            bytes += column.to_data().get_slice_memory_size()?;
        }
        let fitting = self.batch_bytes / bytes.div_ceil(end - start).max(1);
        self.next_rows = match page_end == Some(end) {
            true => FIRST_ROWS.min(fitting),
            false => (GROWTH * (end - start)).min(fitting),
        }
        .clamp(1, MOST_ROWS);
        self.rows.start = end;
        Ok(Some(batch))
    }
}

/// Of the chosen columns. A file of version 1 has no pages.
async fn page_ends(
    target: &Target,
    segment: &IndexMetadata,
    name: &str,
    chosen: &[bool],
) -> Result<BTreeSet<usize>> {
    let dataset = &target.dataset;
    let bases = &dataset.manifest().base_paths;
    let indices = match segment.base_id.and_then(|id| bases.get(&id)) {
        None => dataset.indices_dir(),
        Some(base) => match base.extract_path(dataset.session().store_registry())? {
            root if base.is_dataset_root => root.join("_indices"),
            folder => folder,
        },
    };
    let path = indices.join(segment.uuid.to_string()).join(name);
    let store = dataset.object_store(segment.base_id).await?;
    let config = SchedulerConfig::max_bandwidth(&store);
    let (scheduler, size) = (ScanScheduler::new(store, config), CachedFileSize::unknown());
    let file = scheduler.open_file(&path, &size).await?;
    let footer = match FileReader::read_all_metadata(&file).await {
        Err(lance::Error::VersionConflict { .. }) => return Ok(BTreeSet::new()),
        footer => footer?,
    };
    let mut ends = BTreeSet::new();
    for (column, _) in (footer.column_infos.iter().zip(chosen)).filter(|(_, chosen)| **chosen) {
        let mut end = 0;
        ends.extend(column.page_infos.iter().map(|page| {
            end += page.num_rows as usize;
            end
        }));
    }
    Ok(ends)
}
