//! Reads an indexed column from the table, and row ids from an index's files.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::concat_batches;
use arrow::datatypes::{Field, Schema as ArrowSchema, SchemaRef, UInt64Type};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lance::Dataset;
use lance::dataset::fragment::{BaseSchedulers, FileFragment, FragReadConfig, FragmentReader};
use lance_arrow::DataTypeExt;
use lance_arrow::deepcopy::deep_copy_batch_sliced;
use lance_core::datatypes::Schema;
use lance_core::{ROW_ADDR, ROW_ADDR_FIELD, ROW_ID, ROW_ID_FIELD};
use lance_index::scalar::IndexStore;
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};
use lance_table::format::Fragment;
use roaring::RoaringTreemap;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::base::concurrent::read_each;
use crate::base::error::{Error, ErrorKind, Result};
use crate::table::column::Column;
use crate::table::row_sizes::RowSizes;
use crate::table::shared_scan::Share;
use crate::table::{RowRange, Target, fragments};

const BATCH_ROWS: usize = 8192;

/// The name that the column has in scanned batches. Lance's trainers expect this one.
pub(crate) const VALUE: &str = lance_index::scalar::registry::VALUE_COLUMN_NAME;

/// A read of one column, straight from fragments, in batches that are bounded in bytes.
///
/// It gives live rows in the order of the fragments and of their offsets, and no batch spans two
/// fragments. It holds about four batches and [`read_ahead_bytes`].
pub(crate) struct Scan {
    dataset: Arc<Dataset>,
    fragments: Vec<(u32, Rows)>,
    column: Column,
    with_row_id: bool,
    with_row_address: bool,
    batch_bytes: usize,
    batch_rows: usize,
    read_ahead_bytes: u64,
    share: Option<Arc<Share>>,
}

impl Scan {
    /// The target's column in some fragments or a range of their rows, as [`VALUE`].
    pub fn new(target: &Target, rows: impl Into<RowRange>) -> Self {
        let rows = rows.into();
        let pieces = rows.pieces().map(|(id, range)| (id, Rows::Range(range)));
        Self {
            dataset: target.dataset.clone(),
            fragments: pieces.collect(),
            column: target.column.clone(),
            with_row_id: false,
            with_row_address: false,
            batch_bytes: batch_bytes(target),
            batch_rows: BATCH_ROWS,
            read_ahead_bytes: read_ahead_bytes(target),
            share: target.share.clone().filter(|share| share.has_rows(&rows)),
        }
    }

    /// Only the rows at some ascending offsets of each fragment. Offsets count deleted rows.
    pub fn of_rows(target: &Target, rows: Vec<(u32, Vec<u32>)>) -> Self {
        let fragments = rows
            .into_iter()
            .map(|(id, offsets)| (id, Rows::Offsets(offsets)));
        Self {
            fragments: fragments.collect(),
            ..Self::new(target, RowRange::default())
        }
    }

    /// Reads another column than the target's.
    pub fn column(mut self, column: &Column) -> Self {
        self.column = column.clone();
        self
    }

    pub fn with_row_id(mut self) -> Self {
        self.with_row_id = true;
        self
    }

    pub fn with_row_address(mut self) -> Self {
        self.with_row_address = true;
        self
    }

    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.batch_bytes = bytes;
        self
    }

    pub fn batch_rows(mut self, rows: usize) -> Self {
        self.batch_rows = rows.max(1);
        self
    }

    /// The value keeps its field's metadata. JSON comes in Lance's binary form.
    pub fn schema(&self) -> SchemaRef {
        let value = Field::new(VALUE, self.column.data_type.clone(), true);
        let stored = self.dataset.schema().field_by_id(self.column.id);
        let metadata = stored.map(|field| Field::from(field).metadata().clone());
        let mut fields = vec![value.with_metadata(metadata.unwrap_or_default())];
        fields.extend(self.with_row_id.then(|| ROW_ID_FIELD.clone()));
        fields.extend(self.with_row_address.then(|| ROW_ADDR_FIELD.clone()));
        Arc::new(ArrowSchema::new(fields))
    }

    pub fn stream(mut self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        const OPENED_AHEAD: usize = 4;
        let (column, bytes, rows) = (self.column.id, self.batch_bytes, self.batch_rows);
        if let Some(share) = self.share.take()
            && let Some(batches) = share.take(column, self.schema(), bytes, rows)
        {
            return Ok(batches);
        }
        let (ids, offsets): (Vec<u32>, Vec<_>) =
            std::mem::take(&mut self.fragments).into_iter().unzip();
        let fragments = fragments::open(&self.dataset, &ids)?;
        let scan = Arc::new(self);
        let reads = stream::iter(fragments.into_iter().zip(offsets))
            .map(move |(fragment, offsets)| scan.clone().open(fragment, offsets).boxed())
            .buffered(OPENED_AHEAD)
            .map_ok(|reads| stream::iter(reads).map(Ok::<_, Error>))
            .try_flatten();
        // As tasks, so that the next rows are fetched while these are decoded.
        let started = reads.map_ok(|read: Read| {
            let place = read.source.place.clone();
            let starting = AbortOnDropHandle::new(tokio::spawn(read.start().boxed()));
            async move { starting.await.map_err(|error| unreadable(error, &place))? }
        });
        let batches = started.try_buffered(READS_AT_ONCE).try_flatten();
        Ok(ahead(batches.boxed(), 1))
    }

    /// The fields to read for the column: a packed struct is only read whole.
    fn projection(&self) -> Schema {
        let (schema, column) = (self.dataset.schema(), &self.column);
        let mut ancestry = column.stored_under[..column.names.len()].iter();
        let is_packed = |id: &&i32| {
            schema
                .field_by_id(**id)
                .is_some_and(|f| f.is_packed_struct())
        };
        schema.project_by_ids(&[*ancestry.find(is_packed).unwrap_or(&column.id)], true)
    }

    async fn open(self: Arc<Self>, fragment: FileFragment, offsets: Rows) -> Result<Vec<Read>> {
        let (projection, metadata) = (self.projection(), fragment.metadata());
        let mut files = metadata.files.iter();
        let is_stored = files.any(|file| file.fields.contains(&self.column.id));
        // Counting addresses is several times faster than having Lance make them.
        let is_range = matches!(offsets, Rows::Range(_));
        let can_count = is_range && metadata.deletion_file.is_none() && is_stored;
        let store = self.dataset.object_store(None).await?;
        let scheduler = ScanScheduler::new(store, SchedulerConfig::new(self.read_ahead_bytes));
        let config = FragReadConfig::default()
            .with_row_address(!can_count)
            .with_row_id(self.with_row_id && self.dataset.manifest().uses_stable_row_ids())
            .with_scan_scheduler(scheduler)
            .with_base_schedulers(BaseSchedulers::new(self.read_ahead_bytes));
        let read_bytes = self.read_ahead_bytes / READS_AT_ONCE as u64;
        let sizes = RowSizes::of(&fragment, &projection, read_bytes).boxed();
        let (sizes, reader) = futures::join!(sizes, fragment.open(&projection, config).boxed());
        let files = metadata.files.iter().map(|file| file.path.as_str());
        let place = format!("data file {}", files.collect::<Vec<_>>().join(" or "));
        let sizes = sizes.map_err(|error| error.with_kind(ErrorKind::Storage))?;
        let source = Arc::new(Source {
            reader: reader.map_err(|error| unreadable(error, &place))?,
            place,
            first_address: metadata.id << 32,
            decoded_rows: sizes.batch_rows(self.batch_bytes).min(self.batch_rows),
            schema: self.schema(),
            scan: self,
        });
        let ranges = sizes.reads();
        let rows: Vec<Rows> = match offsets {
            Rows::Range(own) => (ranges.into_iter())
                .map(|range| range.start.max(own.start)..range.end.min(own.end))
                .filter(|range| !range.is_empty())
                .map(Rows::Range)
                .collect(),
            Rows::Offsets(offsets) => {
                // The last range is only what is left over.
                let full = ranges.iter().rev().skip(1).map(Range::len);
                let chunks = offsets.chunks(full.min().unwrap_or(usize::MAX));
                chunks.map(|chunk| Rows::Offsets(chunk.to_vec())).collect()
            }
        };
        let reads = rows.into_iter().map(|rows| Read {
            source: source.clone(),
            rows,
        });
        Ok(reads.collect())
    }
}

/// Whatever Lance calls it, a failure to read the table is no fault of an index or of the request.
fn unreadable(error: impl Into<Error>, place: &str) -> Error {
    error.into().with_kind(ErrorKind::Storage).at(place)
}

const READS_AT_ONCE: usize = 2;

/// An open fragment of a [`Scan`].
struct Source {
    scan: Arc<Scan>,
    schema: SchemaRef,
    reader: FragmentReader,
    /// Names its files in an error, which Lance does not.
    place: String,
    first_address: u64,
    decoded_rows: usize,
}

enum Rows {
    Range(Range<u32>),
    Offsets(Vec<u32>),
}

/// Rows that are fetched together.
struct Read {
    source: Arc<Source>,
    rows: Rows,
}

impl Read {
    async fn start(self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        const DECODED_AT_ONCE: usize = 2;
        let Self { source, rows } = self;
        let (reader, step) = (&source.reader, source.decoded_rows as u32);
        let (first, started) = match &rows {
            Rows::Range(range) => (
                range.start,
                reader.take_range(range.clone(), step).boxed().await,
            ),
            Rows::Offsets(offsets) => (0, reader.take(offsets, step, None).boxed().await),
        };
        let decoded = started.map_err(|error| unreadable(error, &source.place))?;
        let (bytes, rows) = (source.scan.batch_bytes, source.scan.batch_rows);
        let is_joined = source.decoded_rows < rows;
        let mut next = source.first_address + u64::from(first);
        let batches = decoded.buffered(DECODED_AT_ONCE).map(move |batch| {
            let batch = batch.map_err(|error| unreadable(error, &source.place))?;
            without_spare_capacity(source.project(&batch, &mut next)?)
        });
        let batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        Ok(match is_joined {
            true => coalesce(batches.boxed(), bytes, rows),
            false => batches.boxed(),
        })
    }
}

impl Source {
    /// Rows that come without addresses get them from `next` on.
    fn project(&self, batch: &RecordBatch, next: &mut u64) -> Result<RecordBatch> {
        let scan = &self.scan;
        let first = std::mem::replace(next, *next + batch.num_rows() as u64);
        let addresses = || -> ArrayRef {
            let counted = || Arc::new(UInt64Array::from_iter_values(first..*next)) as ArrayRef;
            batch
                .column_by_name(ROW_ADDR)
                .cloned()
                .unwrap_or_else(counted)
        };
        let mut columns = vec![scan.column.values_in(batch)?.1.clone()];
        if scan.with_row_id {
            columns.push(
                batch
                    .column_by_name(ROW_ID)
                    .cloned()
                    .unwrap_or_else(addresses),
            );
        }
        if scan.with_row_address {
            columns.push(addresses());
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

/// Lance gives a few rows of a dictionary page a buffer larger than the whole dictionary.
fn without_spare_capacity(batch: RecordBatch) -> Result<RecordBatch> {
    const MOST_SPARE_BYTES: usize = 64 << 10;
    let values = batch[VALUE].to_data();
    let is_variable = values.data_type().byte_width_opt().is_none();
    if is_variable
        && values.get_buffer_memory_size() > 8 * values.get_slice_memory_size()? + MOST_SPARE_BYTES
    {
        return Ok(deep_copy_batch_sliced(&batch)?);
    }
    Ok(batch)
}

/// Joins small batches into ones of up to `most_bytes` and `most_rows`.
fn coalesce(
    batches: BoxStream<'static, Result<RecordBatch>>,
    most_bytes: usize,
    most_rows: usize,
) -> BoxStream<'static, Result<RecordBatch>> {
    let joined = stream::try_unfold(
        (batches.fuse(), None),
        move |(mut batches, mut left): (
            stream::Fuse<BoxStream<'static, Result<RecordBatch>>>,
            Option<RecordBatch>,
        )| async move {
            let (mut held, mut bytes, mut rows) = (Vec::<RecordBatch>::new(), 0, 0);
            loop {
                if left.is_none() {
                    left = batches.try_next().await?;
                }
                let Some(batch) = left.take() else { break };
                bytes += batch[VALUE].to_data().get_slice_memory_size()?;
                rows += batch.num_rows();
                if !held.is_empty() && (bytes > most_bytes || rows > most_rows) {
                    left = Some(batch);
                    break;
                }
                held.push(batch);
            }
            let batch = match held.as_slice() {
                [] => return Ok::<_, Error>(None),
                [only] => only.clone(),
                [first, ..] => concat_batches(first.schema_ref(), &held)?,
            };
            Ok(Some((batch, (batches, left))))
        },
    );
    joined.boxed()
}

/// The usual size of a scanned batch.
pub(crate) fn batch_bytes(target: &Target) -> usize {
    (target.memory_budget / 32).clamp(256 << 10, 16 << 20)
}

/// The `batch_size` with which Lance's scanner reads `fields` in batches of about `batch_bytes`.
pub(crate) async fn batch_rows(
    dataset: &Arc<Dataset>,
    fragments: &[Fragment],
    fields: &Schema,
    batch_bytes: usize,
) -> Result<usize> {
    let fragments = fragments.iter().cloned();
    let opened: Vec<_> = fragments
        .map(|f| FileFragment::new(dataset.clone(), f))
        .collect();
    let rows = read_each(opened, |fragment: FileFragment| async move {
        let sizes = RowSizes::of(&fragment, fields, u64::from(u32::MAX))
            .boxed()
            .await?;
        Ok(sizes.batch_rows(batch_bytes))
    });
    Ok(rows.await?.into_iter().fold(BATCH_ROWS, usize::min))
}

/// About how many bytes a value of the target's column has, by a few of the fragments.
pub(crate) async fn value_bytes(target: &Target, ids: &[u32]) -> Result<u64> {
    const SAMPLED: usize = 8;
    let step = ids.len().div_ceil(SAMPLED).max(1);
    let sampled = Vec::from_iter(ids.iter().copied().step_by(step));
    let fields = &Scan::of_rows(target, Vec::new()).projection();
    let measure = |fragment: FileFragment| async move {
        let sizes = RowSizes::of(&fragment, fields, u64::from(u32::MAX)).boxed();
        let sizes = sizes.await.map_err(|e| e.with_kind(ErrorKind::Storage))?;
        Ok((sizes.rows, sizes.bytes))
    };
    let measured = read_each(fragments::open(&target.dataset, &sampled)?, measure).await?;
    let (rows, bytes): (Vec<u64>, Vec<u64>) = measured.into_iter().unzip();
    Ok(bytes.iter().sum::<u64>() / rows.iter().sum::<u64>().max(1))
}

/// How far a task's reads may run ahead of its decoding. Lance's own limit is hundreds of MiB.
pub(crate) fn read_ahead_bytes(target: &Target) -> u64 {
    (target.memory_budget as u64 / 8).clamp(1 << 20, 32 << 20)
}

/// Reads on a task of its own, which goes on while the caller computes, until `most` batches wait.
pub(crate) fn ahead<T: Send + 'static>(
    mut batches: BoxStream<'static, Result<T>>,
    most: usize,
) -> BoxStream<'static, Result<T>> {
    let (sender, receiver) = mpsc::channel(most);
    let reading = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(batch) = batches.try_next().await?
            && sender.send(batch).await.is_ok()
        {}
        Ok::<_, Error>(())
    }));
    let received = stream::try_unfold((receiver, reading), |(mut receiver, reading)| async {
        match receiver.recv().await {
            Some(batch) => Ok(Some((batch, (receiver, reading)))),
            None => reading.await?.map(|()| None),
        }
    });
    received.boxed()
}

pub(crate) fn row_ids(batch: &RecordBatch) -> &[u64] {
    batch[ROW_ID].as_primitive::<UInt64Type>().values()
}

pub(crate) fn row_id_set(batch: &RecordBatch) -> RoaringTreemap {
    // Inserting in order is several times faster than at random.
    let mut ids = row_ids(batch).to_vec();
    ids.sort_unstable();
    RoaringTreemap::from_iter(ids)
}

/// The ids in the `_rowid` column of one index file.
pub(crate) async fn stored_row_ids(store: &dyn IndexStore, file: &str) -> Result<RoaringTreemap> {
    const IDS_AT_ONCE: u64 = 1 << 20;
    let reader = store.open_index_file(file).await?;
    let mut held = RoaringTreemap::new();
    if reader.num_rows() == 0 {
        return Ok(held);
    }
    let mut batches = reader
        .read_range_stream(0..reader.num_rows(), Some(&[ROW_ID]), IDS_AT_ONCE, 2)
        .await?;
    while let Some(batch) = batches.try_next().await? {
        held |= row_id_set(&batch);
    }
    Ok(held)
}
