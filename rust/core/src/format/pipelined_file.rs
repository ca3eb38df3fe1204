//! Writes the file that Lance's writer would, and encodes several of its pages at once.
//!
//! Lance's writer waits for each page before it takes more rows, so it uses one core.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use lance_core::datatypes::Schema;
use lance_encoding::decoder::{ColumnInfo, PageInfo};
use lance_encoding::encoder::{
    BatchEncoder, EncodeTask, EncodedPage, EncodingOptions, FieldEncoder, OutOfLineBuffers,
};
use lance_encoding::repdef::RepDefBuilder;
use lance_file::version::ConcreteFileVersion;
use lance_file::versions::{create_lazy_writer, v2_0, v2_1, v2_2, v2_3};
use lance_file::writer::FileWriter;
use uuid::Uuid;

use crate::base::error::{Error, Result};
use crate::format::index_file;
use crate::table::Target;

/// A page that waits is held as rows, joined and encoded, and pages have this share of the budget.
const BUDGET_PER_PAGE_BYTE: usize = 3 * 4;

/// For columns whose pages have all their bytes, which is all but blobs.
pub(crate) struct PipelinedFile {
    schema: Schema,
    options: EncodingOptions,
    encoders: Vec<Box<dyn FieldEncoder>>,
    /// Being encoded, in the order of the file.
    waiting: VecDeque<EncodeTask>,
    most_waiting: usize,
    out: FileWriter,
    pages: Vec<Vec<PageInfo>>,
    rows: u64,
}

impl PipelinedFile {
    pub async fn create(target: &Target, folder: Uuid, name: &str, schema: Schema) -> Result<Self> {
        let sink = index_file::sink(target, folder, name).await?;
        let options = EncodingOptions::default();
        let version = index_file::version(target);
        let strategy = match version {
            ConcreteFileVersion::V1 | ConcreteFileVersion::V2_0 => v2_0::encoding_strategy(),
            ConcreteFileVersion::V2_1 => v2_1::encoding_strategy(Default::default()),
            ConcreteFileVersion::V2_2 => v2_2::encoding_strategy(Default::default()),
            ConcreteFileVersion::V2_3 => v2_3::encoding_strategy(Default::default()),
        };
        let encoder = BatchEncoder::try_new(&schema, strategy.as_ref(), &options)?;
        let page_budget = BUDGET_PER_PAGE_BYTE * options.cache_bytes_per_column as usize;
        Ok(Self {
            schema,
            options,
            pages: (0..encoder.num_columns()).map(|_| Vec::new()).collect(),
            encoders: encoder.field_encoders,
            waiting: VecDeque::new(),
            most_waiting: target.cores.count.min(target.memory_budget / page_budget),
            out: create_lazy_writer(version, sink, Default::default())?,
            rows: 0,
        })
    }

    /// Takes columns by name, and holds them until a page is full, so none may be a small slice.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (count, mut outside) = (batch.num_rows() as u64, self.no_buffers());
        for (field, encoder) in self.schema.fields.iter().zip(&mut self.encoders) {
            let column = batch.column_by_name(&field.name).filter(|column| {
                column.data_type().equals_datatype(&field.data_type())
                    && (field.nullable || column.null_count() == 0)
            });
            let column = column.ok_or_else(|| {
                Error::internal(format!("no column of {} fits {field}", batch.schema()))
            })?;
            let (column, levels) = (column.clone(), RepDefBuilder::default());
            let pages = encoder.maybe_encode(column, &mut outside, levels, self.rows, count)?;
            self.waiting.extend(pages);
        }
        require_in_pages(outside.take_buffers().is_empty())?;
        self.rows += count;
        self.write_until(self.most_waiting).await
    }

    /// Writes the last pages. The writer that it gives takes metadata, and must be finished.
    pub async fn end_rows(mut self) -> Result<FileWriter> {
        let (mut outside, mut columns) = (self.no_buffers(), Vec::new());
        for encoder in &mut self.encoders {
            self.waiting.extend(encoder.flush(&mut outside)?);
        }
        self.write_until(0).await?;
        for mut encoder in std::mem::take(&mut self.encoders) {
            for column in encoder.finish(&mut outside).await? {
                require_in_pages(column.column_buffers.is_empty())?;
                for page in column.final_pages {
                    self.write_page(page).await?;
                }
                columns.push(Arc::new(ColumnInfo {
                    index: columns.len() as u32,
                    page_infos: std::mem::take(&mut self.pages[columns.len()]).into(),
                    buffer_offsets_and_sizes: Arc::new([]),
                    encoding: column.encoding,
                }));
            }
        }
        require_in_pages(outside.take_buffers().is_empty())?;
        (self.out).initialize_with_external_columns(self.schema, &columns, self.rows)?;
        Ok(self.out)
    }

    fn no_buffers(&self) -> OutOfLineBuffers {
        OutOfLineBuffers::new(0, self.options.buffer_alignment)
    }

    async fn write_until(&mut self, left: usize) -> Result<()> {
        while self.waiting.len() > left
            && let Some(page) = self.waiting.pop_front()
        {
            self.write_page(page.await?).await?;
        }
        Ok(())
    }

    async fn write_page(&mut self, page: EncodedPage) -> Result<()> {
        let mut places = Vec::new();
        for buffer in page.data {
            places.push(self.out.write_external_buffer(&buffer).await?);
            index_file::align(&mut self.out).await?;
        }
        self.pages[page.column_idx as usize].push(PageInfo {
            num_rows: page.num_rows,
            priority: page.row_number,
            encoding: page.description,
            buffer_offsets_and_sizes: places.into(),
        });
        Ok(())
    }
}

fn require_in_pages(are_in_pages: bool) -> Result<()> {
    match are_in_pages {
        true => Ok(()),
        false => Err(Error::internal("Lance put some bytes outside their pages")),
    }
}
