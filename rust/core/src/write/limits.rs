//! What a table asks of single values, where its types say more than those of the job's rows.
//!
//! A writer refuses a whole batch for one such value. With these, a sink finds the row beforehand.

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use lance::Dataset;
use lance_arrow::json::encode_json;
use lance_file::version::ConcreteFileVersion;
use serde::Serialize;

use super::{fit, setup};
use crate::base::error::Result;

/// Lance's parser recurses, and has no limit of its own.
const JSON_DEPTH: usize = 256;

/// The limits on the values of one field of the rows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Limits {
    /// Why the table cannot hold a null here, although its schema may say that it can.
    pub no_nulls: Option<&'static str>,
    /// The number of elements or bytes that a value must have.
    pub length: Option<i32>,
    /// The greatest magnitude, in the rows' unit of time, that the table's finer unit holds.
    pub magnitude: Option<i64>,
    /// Whether a value must pass [`json_fault`].
    pub json: bool,
    /// Those of the field's children, in the rows' order.
    pub children: Vec<Limits>,
}

/// The limits for each column of `rows`, which must fit the table.
pub(super) fn of_columns(rows: &Schema, dataset: &Dataset) -> Result<Vec<Limits>> {
    let target = fit::target(rows, &Schema::from(dataset.schema()))?;
    let version = setup::file_version(dataset);
    let pairs = rows.fields().iter().zip(target.fields());
    Ok(pairs.map(|(a, b)| of_field(a, b, version)).collect())
}

fn of_field(ours: &Field, theirs: &Field, version: ConcreteFileVersion) -> Limits {
    use DataType::{Duration, FixedSizeBinary, FixedSizeList, Struct, Timestamp};
    let mut limits = Limits {
        json: fit::is_json(theirs),
        ..Limits::default()
    };
    match (ours.data_type(), theirs.data_type()) {
        (_, FixedSizeList(_, length) | FixedSizeBinary(length)) => limits.length = Some(*length),
        (Timestamp(ours, _), Timestamp(theirs, _)) | (Duration(ours), Duration(theirs))
            if ours != theirs =>
        {
            limits.magnitude = Some(i64::MAX / (per_second(*theirs) / per_second(*ours)));
        }
        (_, Struct(_)) if version == ConcreteFileVersion::V2_0 => {
            limits.no_nulls = Some("file version 2.0 cannot hold a null struct");
        }
        _ => {}
    }
    let theirs = fit::children(theirs);
    for (position, child) in fit::children(ours).iter().enumerate() {
        // A struct's members match by name, and those of lists and maps by position.
        let named = theirs.iter().find(|other| other.name() == child.name());
        let other = named.filter(|_| matches!(ours.data_type(), Struct(_)));
        let other = other.or(theirs.get(position));
        let of_child = other.map(|other| of_field(child, other, version));
        limits.children.push(of_child.unwrap_or_default());
    }
    limits
}

fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// Why a JSON column cannot take `text`, if it cannot.
pub fn json_fault(text: &str) -> Option<String> {
    if nests_too_deep(text) {
        return Some(format!("it nests deeper than {JSON_DEPTH} levels"));
    }
    encode_json(text).err().map(|error| error.to_string())
}

fn nests_too_deep(text: &str) -> bool {
    let (mut bytes, mut quote, mut depth) = (text.bytes(), None, 0_usize);
    while let Some(byte) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => _ = bytes.next(),
            (Some(open), _) if open == byte => quote = None,
            // Lance also takes strings in single quotes.
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'[' | b'{') if depth == JSON_DEPTH => return true,
            (None, b'[' | b'{') => depth += 1,
            (None, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}
