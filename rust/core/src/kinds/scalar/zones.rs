//! Builds and merges the kinds that summarise runs of rows: `zonemap` and `bloomfilter`.

use std::sync::Arc;

use arrow::array::{Array, ArrowPrimitiveType, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float16Type, Float32Type, Float64Type};
use futures::FutureExt;
use lance_core::utils::bloomfilter::sbbf::Sbbf;
use lance_index::scalar::{CreatedIndex, IndexFile, IndexReader, IndexStore};
use roaring::RoaringTreemap;
use serde_json::Value;

use super::input::{Input, ids};
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::family::accounting::Held;
use crate::format::zones::{self, BLOOMFILTER_FILE, Writer};

pub(super) const ROWS_PER_ZONE: &str = "rows_per_zone";
pub(super) const NUMBER_OF_ITEMS: &str = "number_of_items";
pub(super) const PROBABILITY: &str = "probability";

/// Lance's defaults.
const DEFAULT_ZONE_ROWS: u64 = 8192;
const DEFAULT_PROBABILITY: f64 = 0.00057;

/// The size of each filter of a bloom-filter index with these parameters.
pub(super) fn filter_bytes(params: &Value) -> Result<usize> {
    let items = params[NUMBER_OF_ITEMS]
        .as_u64()
        .unwrap_or(DEFAULT_ZONE_ROWS);
    let probability = params[PROBABILITY].as_f64().unwrap_or(DEFAULT_PROBABILITY);
    let filter = Sbbf::with_ndv_fpp(items, probability);
    Ok(filter
        .map_err(|error| Error::invalid(error.to_string()))?
        .size_bytes())
}

/// Lance's trainer joins all values of a zone into one array, and keeps all zones until its input
/// ends. So it is given chunks, which end where either would pass a share of the budget.
pub(super) async fn build(
    input: Input<'_>,
    file: &str,
    store: &dyn IndexStore,
) -> Result<CreatedIndex> {
    /// About what the trainer holds for a zone, beside its filter.
    const ZONE_BYTES: usize = 256;
    let (rows_option, zone_bytes) = match file {
        BLOOMFILTER_FILE => (NUMBER_OF_ITEMS, ZONE_BYTES + filter_bytes(&input.params)?),
        _ => (ROWS_PER_ZONE, ZONE_BYTES),
    };
    let zone_rows = input.params[rows_option]
        .as_u64()
        .unwrap_or(DEFAULT_ZONE_ROWS) as usize;
    let most_bytes = (input.target.memory_budget / 16).max(16 << 20);
    let value_type = input.field().data_type().to_string();
    let (mut chunks, mut written) = (input.chunks(), None);
    loop {
        let (mut size, mut negative_nans) = (ChunkSize::default(), RoaringTreemap::new());
        let mut is_last = |batch: &RecordBatch| {
            add_negative_nans(batch, &mut negative_nans);
            size.add(batch, zone_rows);
            size.open_bytes.max(size.zones * zone_bytes) >= most_bytes
        };
        let Some(chunk) = chunks.next(&mut is_last).await? else {
            break;
        };
        let zones = chunk.store.open_index_file(file).await?;
        let (writer, _) = match &mut written {
            Some(written) => written,
            None => written.insert((
                Writer::create(store, file, zones.as_ref()).await?,
                chunk.created,
            )),
        };
        writer.append(zones, Some(&negative_nans)).await?;
    }
    let (writer, mut created) = written.ok_or_else(|| Error::internal("no zones were written"))?;
    created.files = vec![writer.finish(Some(value_type)).await?];
    Ok(created)
}

#[derive(Default)]
struct ChunkSize {
    zones: usize,
    fragment: Option<u64>,
    /// The rows and the bytes since a zone's worth of rows was last complete.
    open_rows: usize,
    open_bytes: usize,
}

impl ChunkSize {
    fn add(&mut self, batch: &RecordBatch, zone_rows: usize) {
        let fragment = ids(batch).first().map(|address| address >> 32);
        self.zones += usize::from(std::mem::replace(&mut self.fragment, fragment) != fragment);
        self.open_rows += batch.num_rows();
        let sizes = batch
            .columns()
            .iter()
            .map(|c| c.to_data().get_slice_memory_size());
        self.open_bytes += sizes.flatten().sum::<usize>();
        if self.open_rows >= zone_rows {
            self.zones += self.open_rows / zone_rows;
            (self.open_rows, self.open_bytes) = (self.open_rows % zone_rows, 0);
        }
    }
}

fn add_negative_nans(batch: &RecordBatch, found: &mut RoaringTreemap) {
    fn find<T: ArrowPrimitiveType>(
        batch: &RecordBatch,
        found: &mut RoaringTreemap,
        is_one: impl Fn(T::Native) -> bool,
    ) {
        let rows = batch.column(0).as_primitive::<T>().iter().zip(ids(batch));
        found.extend(
            rows.filter(|(value, _)| value.is_some_and(&is_one))
                .map(|(_, id)| *id),
        );
    }
    match batch.column(0).data_type() {
        DataType::Float16 => {
            find::<Float16Type>(batch, found, |x| x.is_nan() && x.is_sign_negative())
        }
        DataType::Float32 => {
            find::<Float32Type>(batch, found, |x| x.is_nan() && x.is_sign_negative())
        }
        DataType::Float64 => {
            find::<Float64Type>(batch, found, |x| x.is_nan() && x.is_sign_negative())
        }
        _ => {}
    }
}

/// Writes the zones of partitions' files again. They come in the order of their rows.
pub(super) async fn merge(
    file: &str,
    parts: Vec<Arc<dyn IndexReader>>,
    store: &dyn IndexStore,
) -> Result<IndexFile> {
    let first = (parts.first()).ok_or_else(|| Error::internal("a merge needs a partition"))?;
    let mut writer = Writer::create(store, file, first.as_ref()).await?;
    let mut value_type = zones::value_type(first.as_ref());
    for part in parts {
        value_type = value_type.and(zones::value_type(part.as_ref()));
        writer.append(part, None).await?;
    }
    writer.finish(value_type).await
}

/// The rows within any zone of some files.
pub(super) async fn held(files: Vec<Arc<dyn IndexReader>>) -> Result<Held> {
    let mut held = Held {
        are_addresses: true,
        spans_deleted: true,
        ..Held::default()
    };
    let spans = read_each(files, |file| zones::spans(file).boxed()).await?;
    for span in spans.into_iter().flatten() {
        held.repeats += span.end - span.start - held.rows.insert_range(span);
    }
    Ok(held)
}
