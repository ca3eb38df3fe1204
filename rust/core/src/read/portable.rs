//! The few Arrow types that every engine reads, and casts to them.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};

use crate::base::error::Result;

/// Signed integers, floats, 128-bit decimals, strings, bytes, days, microseconds, and lists,
/// structs and maps of those.
pub(super) fn data_type(own: &DataType) -> DataType {
    use DataType::*;
    match own {
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Decimal128(digits, scale @ 0..) | Decimal256(digits @ ..=38, scale @ 0..) => {
            Decimal128(*digits, *scale)
        }
        LargeUtf8 | Utf8View | Decimal128(..) | Decimal256(..) | Time32(_) | Time64(_) => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date64 => Date32,
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
        Duration(_) => Duration(TimeUnit::Microsecond),
        Dictionary(_, values) => data_type(values),
        List(item) | LargeList(item) | FixedSizeList(item, _) => List(field(item)),
        Struct(fields) => Struct(fields.iter().map(field).collect()),
        Map(entries, sorted) => match entries.data_type() {
            Struct(pair) => {
                // Spark looks the halves up by these names.
                let halves = pair.iter().zip([("key", false), ("value", true)]);
                let pair = halves.map(|(half, (name, nullable))| {
                    Field::new(name, data_type(half.data_type()), nullable)
                });
                let entries = Field::new(entries.name(), Struct(pair.collect()), false);
                Map(Arc::new(entries), *sorted)
            }
            _ => own.clone(),
        },
        other => other.clone(),
    }
}

fn field(own: &FieldRef) -> FieldRef {
    Arc::new(Field::new(own.name(), data_type(own.data_type()), true))
}

/// The batch in portable types. A value that does not fit is an error.
pub fn portable(batch: &RecordBatch) -> Result<RecordBatch> {
    let fields = batch.schema_ref().fields().iter().map(field);
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let exact = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(values, to)| cast_with_options(values, to.data_type(), &exact));
    let columns = columns.collect::<Result<_, _>>()?;
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema, columns, &rows)?)
}
