//! Decides whether rows fit a table, and gives them the table's own types.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use lance_arrow::json::{is_arrow_json_field, is_json_field, lance_json_to_arrow_json};

use crate::base::error::{Error, Result};
use crate::base::options::suggestion;

/// The table's fields for the columns of `rows`, in the order of `rows`.
///
/// Columns match by exact name. A column fits if every value of it is kept as it is.
pub(super) fn target(rows: &Schema, table: &Schema) -> Result<SchemaRef> {
    let left_out = |field: &&Arc<Field>| rows.fields().find(field.name()).is_none();
    let mut unwritten = table.fields().iter().filter(left_out);
    let fields = rows.fields().iter().map(|field| {
        let theirs = member(table.fields(), field.name(), field.name())?;
        if is_json(theirs) && field.data_type() == &DataType::Utf8 {
            check_nulls(field, theirs, field.name())?;
            return Ok(lance_json_to_arrow_json(theirs));
        }
        check_field(field, theirs, field.name())?;
        Ok(theirs.clone())
    });
    let fields = fields.collect::<Result<Vec<_>>>()?;
    match unwritten.find(|field| !field.is_nullable()) {
        Some(field) => Err(missing(field.name())),
        None => Ok(Arc::new(Schema::new(fields))),
    }
}

/// `batch` in the types of `target`, which [`target`] gave for its schema.
pub(super) fn conform(batch: &RecordBatch, target: &SchemaRef) -> Result<RecordBatch> {
    // A "safe" cast would turn what does not fit into nulls.
    let exact = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let columns = batch.columns().iter().zip(target.fields());
    let columns = columns.map(|(column, field)| {
        cast_with_options(column, field.data_type(), &exact)
            .map_err(|error| Error::invalid(format!("column {}: {error}", field.name())))
    });
    RecordBatch::try_new(target.clone(), columns.collect::<Result<_>>()?)
        .map_err(|error| Error::invalid(error.to_string()))
}

pub(super) fn member<'a>(fields: &'a Fields, name: &str, path: &str) -> Result<&'a Field> {
    let found = fields.find(name).map(|(_, field)| field.as_ref());
    found.ok_or_else(|| {
        let names = fields.iter().map(|field| field.name().as_str());
        let hint = suggestion(name, "columns", names);
        Error::invalid(format!("the table has no column '{path}'{hint}"))
    })
}

fn missing(path: &str) -> Error {
    Error::invalid(format!(
        "the rows lack column {path}, which the table needs"
    ))
}

pub(super) fn is_json(field: &Field) -> bool {
    is_json_field(field) || is_arrow_json_field(field)
}

fn check_nulls(ours: &Field, theirs: &Field, path: &str) -> Result<()> {
    if ours.is_nullable() && !theirs.is_nullable() {
        return Err(Error::invalid(format!(
            "column {path} takes no nulls in the table; declare it NOT NULL"
        )));
    }
    Ok(())
}

fn check_field(ours: &Field, theirs: &Field, path: &str) -> Result<()> {
    use DataType::{FixedSizeList, LargeList, List, Map, Struct};
    check_nulls(ours, theirs, path)?;
    match (ours.data_type(), theirs.data_type()) {
        _ if is_json(theirs) => Err(Error::invalid(format!(
            "column {path} holds JSON, which can be written only as a top-level string"
        ))),
        (List(ours), List(theirs) | LargeList(theirs) | FixedSizeList(theirs, _)) => {
            check_field(ours, theirs, &format!("{path}[]"))
        }
        (FixedSizeList(ours, size), FixedSizeList(theirs, wanted)) if size == wanted => {
            check_field(ours, theirs, &format!("{path}[]"))
        }
        (Map(ours, _), Map(theirs, false)) => (children(ours).iter())
            .zip(children(theirs))
            .try_for_each(|(a, b)| check_field(a, b, &format!("{path}.{}", a.name()))),
        (Struct(ours), Struct(theirs)) => check_members(ours, theirs, path),
        (ours, theirs) if holds(theirs, ours) => Ok(()),
        (ours, theirs) => Err(Error::invalid(format!(
            "column {path} has type {theirs} in the table, which does not hold {ours}"
        ))),
    }
}

/// The fields right below `field`. Those of a map are its key and its value.
pub(super) fn children(field: &Field) -> &[Arc<Field>] {
    use DataType::{FixedSizeList, LargeList, List, Map, Struct};
    match field.data_type() {
        Struct(members) => members,
        List(item) | LargeList(item) | FixedSizeList(item, _) => std::slice::from_ref(item),
        Map(entries, _) => children(entries),
        _ => &[],
    }
}

fn check_members(ours: &Fields, theirs: &Fields, path: &str) -> Result<()> {
    for field in ours {
        let path = format!("{path}.{}", field.name());
        check_field(field, member(theirs, field.name(), &path)?, &path)?;
    }
    match theirs.iter().find(|f| ours.find(f.name()).is_none()) {
        Some(field) => Err(missing(&format!("{path}.{}", field.name()))),
        None => Ok(()),
    }
}

fn holds(table: &DataType, rows: &DataType) -> bool {
    use DataType::{
        Binary, Decimal128, Duration, FixedSizeBinary, LargeBinary, LargeUtf8, Time32, Time64,
        Timestamp, Utf8,
    };
    // Units are ordered from seconds to nanoseconds.
    let as_fine = |theirs: &TimeUnit, ours: &TimeUnit| theirs >= ours;
    match (table, rows) {
        (LargeUtf8, Utf8) | (LargeBinary | FixedSizeBinary(_), Binary) => true,
        (Timestamp(theirs, zone), Timestamp(ours, our_zone)) => {
            as_fine(theirs, ours) && zone.is_some() == our_zone.is_some()
        }
        (Time64(theirs), Time32(ours)) | (Duration(theirs), Duration(ours)) => {
            as_fine(theirs, ours)
        }
        (Decimal128(digits, scale), Decimal128(our_digits, our_scale)) => {
            digits >= our_digits && scale == our_scale
        }
        _ => table == rows,
    }
}
