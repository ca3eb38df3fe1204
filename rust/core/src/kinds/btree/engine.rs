//! The path on which an outside engine sorts: keys go out, and sorted rows come back.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lance_core::ROW_ADDR;

use super::codec::Codec;
use super::partition::PageWriter;
use super::rows::{KeyedRows, Position};
use super::scan;
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::family::Task;
use crate::table::Target;

pub(super) fn key_schema(codec: &Codec) -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new("key", codec.engine_type(), true),
        Field::new(ROW_ADDR, DataType::Int64, false),
    ]))
}

pub(super) fn scan_keys(
    task: Task<'_>,
    codec: Codec,
    split: usize,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let schema = key_schema(&codec);
    let values = scan::scan(task.target, &codec, &task.layout.splits[split])?;
    let batches = values.map(move |read| {
        let read = read?;
        let rows = KeyedRows::of(&codec, &read.values, &read.addresses)?;
        let nulls = new_null_array(&codec.engine_type(), rows.null_addresses.len());
        let parts = [
            (nulls, rows.null_addresses),
            (Codec::to_engine(rows.keys), rows.addresses),
        ];
        let parts = parts.into_iter().filter(|(keys, _)| !keys.is_empty());
        let batches = parts.map(|(keys, addresses)| {
            let addresses = Int64Array::from_iter_values(addresses.into_iter().map(|a| a as i64));
            let columns = vec![keys, Arc::new(addresses) as ArrayRef];
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        });
        Ok::<_, Error>(stream::iter(batches.collect::<Vec<_>>()))
    });
    Ok(batches.try_flatten().boxed())
}

/// Writes a partition that an engine sorted.
pub(super) async fn write(
    target: &Target,
    codec: &Codec,
    mut batches: BoxStream<'_, Result<RecordBatch>>,
    writer: &mut PageWriter<'_>,
) -> Result<()> {
    let (mut sample, mut last) = (Vec::new(), None);
    let mut count = 0_usize;
    while let Some(batch) = batches.try_next().await? {
        let rows = keyed(target, codec, &batch, writer)?;
        drop(batch);
        if rows.len() == 0 {
            continue;
        }
        count += 1;
        if count.is_power_of_two() {
            let first_key = rows.null_addresses.len().min(rows.len() - 1);
            sample.extend([0, first_key, rows.len() / 2].map(|at| rows.position(at)));
        }
        last = Some(rows.position(rows.len() - 1));
        writer.write(rows).await?;
    }
    sample.extend(last);
    sample.dedup();
    compare_with_table(target, codec, sample).await
}

fn keyed(
    target: &Target,
    codec: &Codec,
    batch: &RecordBatch,
    writer: &PageWriter<'_>,
) -> Result<KeyedRows> {
    let is_address = |a: &ArrayRef| matches!(a.data_type(), DataType::Int64 | DataType::UInt64);
    let input = match batch.columns() {
        [values, addresses] if is_address(addresses) => codec.for_input(values.data_type()),
        _ => None,
    };
    let Some(input) = input else {
        let given = batch.schema_ref().fields().iter();
        let given: Vec<_> = given
            .map(|f| format!("{}: {}", f.name(), f.data_type()))
            .collect();
        return Err(Error::invalid(format!(
            "the stream has the schema ({}), but needs two columns: the values of {} as {}, and \
             their row addresses as UInt64 or Int64",
            given.join(", "),
            target.column.path,
            codec.data_type()
        )));
    };
    let (values, addresses) = (batch.column(0), batch.column(1).to_data());
    if let Some(at) = (0..addresses.nulls().map_or(0, |n| n.len())).find(|i| addresses.is_null(*i))
    {
        let row = writer.rows() + at as u64;
        return Err(Error::invalid(format!("row {row} has a null address")));
    }
    let addresses = &addresses.buffer::<u64>(0)[..batch.num_rows()];
    let rows = KeyedRows::of(&input, values, addresses)?;
    // Keying puts the nulls first, wherever they stood.
    if let Some(first_key) = (0..values.null_count()).find(|at| values.is_valid(*at))
        && let Some(late) = (first_key..values.len()).find(|at| values.is_null(*at))
    {
        let before = rows.keys.to_bytes(late - first_key - 1);
        return Err(writer.out_of_order(late, None, &before));
    }
    Ok(rows)
}

/// Order and counts cannot show that the engine sent another column, or changed the values. A few
/// rows do, and with the first and last key among them, all keys are in the type's range.
async fn compare_with_table(target: &Target, codec: &Codec, sample: Vec<Position>) -> Result<()> {
    let compared = read_each(sample, |(key, address)| async move {
        let (id, offset) = ((address >> 32) as u32, address as u32);
        let in_table = match scan::key_at(target, codec, address).await? {
            Some(own) if own == key => return Ok(()),
            Some(own) => format!("has {}", codec.show(own.as_deref())),
            None => "has deleted it".to_string(),
        };
        Err(Error::invalid(format!(
            "the stream has {} for row {offset} of fragment {id}, but version {} {in_table}; \
             read column {} from that version",
            codec.show(key.as_deref()),
            target.dataset.version_id(),
            target.column.path
        )))
    });
    compared.await.map(drop)
}
