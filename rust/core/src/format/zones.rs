//! The one file of a zone map or a bloom-filter index, in version 0 of both: a row for each zone,
//! and the null rows in a buffer. Zones need not be of one length, so files can be concatenated.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, UInt32Type, UInt64Type};
use bytes::Bytes;
use datafusion::common::ScalarValue;
use futures::{FutureExt, TryStreamExt};
use half::f16;
use lance::Dataset;
use lance_index::scalar::{IndexFile, IndexReader, IndexStore, IndexWriter};
use lance_select::RowAddrTreeMap;
use roaring::{MultiOps, RoaringTreemap};

use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::format::blocks;
use crate::format::concat::{Concatenation, Input};
use crate::format::output::Output;
use crate::format::row_sets::rows_in_buffer;

pub(crate) const ZONEMAP_FILE: &str = "zonemap.lance";
pub(crate) const BLOOMFILTER_FILE: &str = "bloomfilter.lance";

const NULLS_KEY: &str = "null_bitmap";
/// Ours, which Lance drops when it rewrites the file. It gives the type of the values, which a
/// `json` index records nowhere else, and says that every zone went through [`bound_nans`].
const VALUE_TYPE_KEY: &str = "lance-indexer:value_type";
const BOUNDS: &[&str] = &["fragment_id", "zone_start", "zone_length"];
const NAN_COUNT: &str = "nan_count";
const MIN: &str = "min";

const BLOCK_BYTES: usize = 4 << 20;

/// Concatenates zone files.
pub(crate) struct Writer {
    file: Box<dyn IndexWriter>,
    nulls: RoaringTreemap,
}

impl Writer {
    /// Starts a file with the columns and the options of `like`.
    pub async fn create(
        store: &dyn IndexStore,
        name: &str,
        like: &dyn IndexReader,
    ) -> Result<Self> {
        let mut schema = Schema::from(like.schema());
        schema.metadata.remove(NULLS_KEY);
        schema.metadata.remove(VALUE_TYPE_KEY);
        Ok(Self {
            file: store.new_index_file(name, Arc::new(schema)).await?,
            nulls: RoaringTreemap::new(),
        })
    }

    /// Given the addresses of the NaNs whose sign bit is set, also mends the bounds of a zone map.
    pub async fn append(
        &mut self,
        zones: Arc<dyn IndexReader>,
        negative_nans: Option<&RoaringTreemap>,
    ) -> Result<()> {
        // A zone map's bounds may be long strings, which the file compresses.
        const MOST_ZONES: usize = 256;
        self.nulls |= rows_in_buffer(zones.as_ref(), NULLS_KEY).await?;
        let mut blocks = blocks::read(zones, None, BLOCK_BYTES, MOST_ZONES);
        while let Some(mut block) = blocks.try_next().await? {
            if let Some(negative_nans) = negative_nans {
                block = bound_nans(block, negative_nans)?;
            }
            self.file.write_record_batch(block).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self, value_type: Option<String>) -> Result<IndexFile> {
        let buffer = self.file.add_global_buffer(serialize(self.nulls)?).await?;
        let mut metadata = HashMap::from([(NULLS_KEY.to_string(), buffer.to_string())]);
        metadata.extend(value_type.map(|name| (VALUE_TYPE_KEY.to_string(), name)));
        Ok(self.file.finish_with_metadata(metadata).await?)
    }
}

fn serialize(nulls: RoaringTreemap) -> Result<Bytes> {
    let mut bytes = Vec::new();
    RowAddrTreeMap::from(nulls).serialize_into(&mut bytes)?;
    Ok(bytes.into())
}

/// Joins the bloom filters of some partitions, each given with its open file, without reading them.
pub(crate) async fn concatenate_filters(
    dataset: &Dataset,
    parts: &[Output],
    files: &[Arc<dyn IndexReader>],
) -> Result<Concatenation> {
    let mut joined = Concatenation::new(BLOOMFILTER_FILE, Vec::new());
    for (part, file) in parts.iter().zip(files) {
        let rows = file.num_rows() as u64;
        if rows > 0 || joined.inputs.is_empty() {
            (joined.inputs).push(Input::of(dataset, part, BLOOMFILTER_FILE, rows)?);
        }
    }
    let read = |file: Arc<dyn IndexReader>| {
        async move { rows_in_buffer(file.as_ref(), NULLS_KEY).await }.boxed()
    };
    let nulls = read_each(files.to_vec(), read).await?.union();
    joined.metadata.push((NULLS_KEY.into(), "1".into()));
    joined.global_buffers.push(serialize(nulls)?);
    Ok(joined)
}

/// The type of the values, unless Lance or release 0.1.0 wrote the file.
pub(crate) fn value_type(file: &dyn IndexReader) -> Option<String> {
    file.schema().metadata.get(VALUE_TYPE_KEY).cloned()
}

/// The addresses that each zone spans.
pub(crate) async fn spans(file: Arc<dyn IndexReader>) -> Result<Vec<Range<u64>>> {
    let mut blocks = blocks::read(file, Some(BOUNDS), usize::MAX, 1 << 16);
    let mut spans = Vec::new();
    while let Some(block) = blocks.try_next().await? {
        spans.extend((0..block.num_rows()).map(|zone| span(&block, zone)));
    }
    Ok(spans)
}

fn span(zones: &RecordBatch, zone: usize) -> Range<u64> {
    let number = |column: usize| {
        zones[BOUNDS[column]]
            .as_primitive::<UInt64Type>()
            .value(zone)
    };
    let start = (number(0) << 32) + number(1);
    start..start + number(2)
}

/// Whether a zone map has zones with NaN whose bounds are as Lance's trainer leaves them.
pub(crate) async fn has_unbounded_nans(file: Arc<dyn IndexReader>) -> Result<bool> {
    if value_type(file.as_ref()).is_some() {
        return Ok(false);
    }
    let mut blocks = blocks::read(file, Some(&[NAN_COUNT]), usize::MAX, 1 << 16);
    while let Some(block) = blocks.try_next().await? {
        let counts = block[NAN_COUNT].as_primitive::<UInt32Type>().values();
        if counts.iter().any(|count| *count > 0) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Gives each zone with NaN a minimum under which no filter skips it wrongly.
///
/// A scan compares floats in IEEE total order, where a NaN with the sign bit is below every number.
/// Lance's trainer makes the maximum NaN and takes the minimum of the numbers alone. Its reader
/// skips a zone without a minimum unless the zone has a number, and for `IN` one whose minimum is NaN.
fn bound_nans(zones: RecordBatch, negative_nans: &RoaringTreemap) -> Result<RecordBatch> {
    let Some(old) = zones.column_by_name(MIN) else {
        return Ok(zones);
    };
    let lowest = match old.data_type() {
        DataType::Float16 => ScalarValue::Float16(Some(f16::from_bits(u16::MAX))),
        DataType::Float32 => ScalarValue::Float32(Some(f32::from_bits(u32::MAX))),
        DataType::Float64 => ScalarValue::Float64(Some(f64::from_bits(u64::MAX))),
        _ => return Ok(zones),
    };
    let below = |address: u64| {
        address
            .checked_sub(1)
            .map_or(0, |last| negative_nans.rank(last))
    };
    let nan_counts = zones[NAN_COUNT].as_primitive::<UInt32Type>();
    let minimum = |zone: usize| {
        let span = span(&zones, zone);
        let has_negative = below(span.end) > below(span.start);
        match (old.is_valid(zone), has_negative) {
            (true, true) => ScalarValue::try_from(old.data_type()),
            (false, true) => Ok(lowest.clone()),
            (false, false) if nan_counts.value(zone) > 0 => {
                ScalarValue::try_from_array(&zones["max"], zone)
            }
            _ => ScalarValue::try_from_array(old, zone),
        }
    };
    let minima = (0..zones.num_rows())
        .map(minimum)
        .collect::<Result<Vec<_>, _>>();
    let minima = minima.and_then(ScalarValue::iter_to_array);
    let mut columns = zones.columns().to_vec();
    columns[zones.schema().index_of(MIN)?] =
        minima.map_err(|e| Error::from(lance::Error::from(e)))?;
    Ok(RecordBatch::try_new(zones.schema(), columns)?)
}
