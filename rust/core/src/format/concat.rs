//! Concatenates Lance files without decoding their pages.
//!
//! An encoded page does not depend on its position. So each file's pages are copied as one range of
//! bytes, and a new footer says where they went. Every byte of the new file is thus known before
//! any is copied, and one task or many can write it.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lance::Dataset;
use lance_encoding::decoder::{ColumnInfo, PageInfo};
use lance_file::reader::{CachedFileMetadata, FileReader};
use lance_file::versions::create_lazy_writer;
use lance_file::writer::FileWriter;
use lance_io::object_store::ObjectStore;
use lance_io::object_writer::WriteResult;
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};
use lance_io::traits::{Reader, Writer};
use lance_io::utils::CachedFileSize;
use object_store::path::Path;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::task::AbortOnDropHandle;

use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::format::index_file::BUFFER_BYTES;
use crate::format::output::{Output, folder_of};
use crate::table::Target;
use crate::table::uploads::Piece;

/// A store's block size is the read that costs about as much as a request. With this many in each
/// read, the requests cost little.
const BLOCKS_PER_READ: usize = 128;
const READ_BYTES: Range<usize> = 512 << 10..8 << 20;

/// The bytes up to which a segment is small: one task copies them sooner than a round of tasks starts.
pub(crate) fn small_segment_bytes(target: &Target) -> u64 {
    (target.memory_budget as u64 / 4).clamp(1 << 20, 64 << 20)
}

/// One of the files to concatenate.
#[derive(Clone)]
pub(crate) struct Input {
    pub path: Path,
    pub size: u64,
    pub rows: u64,
}

impl Input {
    /// A partition's file of that name, which must have so many rows.
    pub fn of(dataset: &Dataset, partition: &Output, name: &str, rows: u64) -> Result<Self> {
        let file = partition.files.iter().find(|(path, _)| path == name);
        let file = file.ok_or_else(|| Error::invalid(format!("a partition has no file {name}")))?;
        Ok(Self {
            path: folder_of(dataset, partition.uuid).join(name),
            size: file.1,
            rows,
        })
    }
}

/// A file of a segment that has the rows of other files, in their order.
pub(crate) struct Concatenation {
    pub name: String,
    /// One or more, of one format and with the same fields, of which none is a struct or a blob.
    pub inputs: Vec<Input>,
    /// Is added to the metadata of the first input's schema.
    pub metadata: Vec<(String, String)>,
    /// Lance numbers them from 1. Those of the inputs are left behind.
    pub global_buffers: Vec<Bytes>,
}

/// All the bytes of a [`Concatenation`].
pub(crate) struct Contents {
    pub name: String,
    pub pages: Vec<Piece>,
    pub footer: Bytes,
}

impl Concatenation {
    pub fn new(name: impl Into<String>, inputs: Vec<Input>) -> Self {
        Self {
            name: name.into(),
            inputs,
            metadata: Vec::new(),
            global_buffers: Vec::new(),
        }
    }

    /// The input that it is a plain copy of.
    pub fn original(&self) -> Option<&Input> {
        let adds_nothing = self.metadata.is_empty() && self.global_buffers.is_empty();
        (self.inputs.first()).filter(|_| self.inputs.len() == 1 && adds_nothing)
    }

    /// Gives a file its metadata and its global buffers.
    pub async fn describe(&self, file: &mut FileWriter) -> Result<()> {
        for (key, value) in &self.metadata {
            file.add_schema_metadata(key, value);
        }
        for buffer in &self.global_buffers {
            file.add_global_buffer(buffer.clone()).await?;
        }
        Ok(())
    }

    /// Reads and checks the inputs' footers.
    pub async fn lay_out(&self, dataset: &Dataset) -> Result<Contents> {
        let footers = read_footers(&dataset.object_store(None).await?, &self.inputs).await?;
        let first = (footers.first()).ok_or_else(|| Error::internal("nothing to concatenate"))?;
        let lengths: Vec<u64> = footers.iter().map(pages_length).collect();
        let columns = (0..first.column_infos.len()).map(|n| moved_column(n, &footers, &lengths));
        let columns: Vec<_> = columns.collect();

        let (sender, footer) = mpsc::channel();
        let sink = FooterSink {
            position: lengths.iter().sum::<u64>() as usize,
            sender,
        };
        let mut out = create_lazy_writer(first.version, Box::new(sink), Default::default())?;
        let rows = self.inputs.iter().map(|input| input.rows).sum();
        out.initialize_with_external_columns(first.file_schema.as_ref().clone(), &columns, rows)?;
        self.describe(&mut out).await?;
        out.finish().await?;

        let pages = self.inputs.iter().zip(lengths).map(|(input, end)| Piece {
            path: input.path.clone(),
            bytes: 0..end,
        });
        Ok(Contents {
            name: self.name.clone(),
            pages: pages.collect(),
            footer: footer.try_iter().collect::<Vec<_>>().concat().into(),
        })
    }
}

impl Contents {
    pub fn size(&self) -> u64 {
        self.pages.iter().map(Piece::size).sum::<u64>() + self.footer.len() as u64
    }

    /// Writes the file from this task. Later reads go on while earlier ones are written.
    pub async fn write(&self, target: &Target, to: &Path) -> Result<()> {
        let store = target.dataset.object_store(None).await?;
        let step = (store.block_size().saturating_mul(BLOCKS_PER_READ))
            .clamp(READ_BYTES.start, READ_BYTES.end);
        let at_once = (target.memory_budget / 2 / step).clamp(2, store.io_parallelism().max(2));
        let mut out = store.create(to).await?;
        let open = move |piece: Piece| {
            let store = store.clone();
            async move {
                let file: Arc<dyn Reader> = store.open(&piece.path).await?.into();
                let (start, end) = (piece.bytes.start as usize, piece.bytes.end as usize);
                let reads = (start..end).step_by(step).map(move |start| {
                    let read = file.get_range(start..end.min(start + step));
                    let read = AbortOnDropHandle::new(tokio::spawn(read));
                    Ok(async move { Ok::<_, Error>(read.await??) }.boxed())
                });
                Ok::<_, Error>(stream::iter(reads).boxed())
            }
        };
        let reads = stream::iter(self.pages.clone()).then(open).try_flatten();
        let mut chunks = reads.try_buffered(at_once).boxed();
        while let Some(chunk) = chunks.try_next().await? {
            out.write_all(&chunk).await?;
        }
        out.write_all(&self.footer).await?;
        match Writer::shutdown(out.as_mut()).await?.size as u64 == self.size() {
            true => Ok(()),
            false => Err(Error::internal("the copied pages are not where expected")),
        }
    }
}

/// Takes what Lance writes after the pages, and tells it the positions that those would give.
struct FooterSink {
    position: usize,
    sender: mpsc::Sender<Vec<u8>>,
}

impl AsyncWrite for FooterSink {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.position += bytes.len();
        let sent = self.sender.send(bytes.to_vec());
        Poll::Ready(sent.map(|()| bytes.len()).map_err(io::Error::other))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[async_trait]
impl Writer for FooterSink {
    async fn tell(&mut self) -> lance::Result<usize> {
        Ok(self.position)
    }

    async fn shutdown(&mut self) -> lance::Result<WriteResult> {
        Ok(WriteResult {
            size: self.position,
            e_tag: None,
        })
    }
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
