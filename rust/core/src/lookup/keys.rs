//! The keys that are looked for, in the types of their columns.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;
use lance_arrow::BLOB_META_KEY;
use lance_arrow::json::{is_arrow_json_field, is_json_field};
use lance_core::datatypes::{Schema, format_field_path};

use crate::base::error::{Error, Result};
use crate::kinds::probe::{SortedKeys, key_type};
use crate::table::column::Column;

/// Refuses a column that cannot be part of a key.
pub(crate) fn check_key(field: &Field) -> Result<()> {
    let what = match key_type(field.data_type()) {
        None => format!("has type {}", field.data_type()),
        Some(_) if is_json_field(field) || is_arrow_json_field(field) => "is JSON".into(),
        Some(_) if field.metadata().contains_key(BLOB_META_KEY) => "is a blob".into(),
        Some(_) => return Ok(()),
    };
    Err(Error::invalid(format!(
        "column '{}' {what}, but a key needs numbers, booleans, strings, binary values, dates, \
         times or durations",
        field.name()
    )))
}

pub(super) struct Wanted {
    pub columns: Vec<Column>,
    /// For each column. A value that it cannot hold has become a null.
    pub values: Vec<ArrayRef>,
    /// The keys without a null. Their ids are their places.
    pub sorted: SortedKeys,
    /// The key columns alone.
    pub projection: Schema,
}

impl Wanted {
    pub fn new(schema: &Schema, keys: &RecordBatch) -> Result<Self> {
        if keys.num_columns() == 0 {
            return Err(Error::invalid("a key needs at least one column"));
        }
        let (mut columns, mut values) = (Vec::<Column>::new(), Vec::new());
        for (field, given) in keys.schema_ref().fields().iter().zip(keys.columns()) {
            let column = Column::find(schema, &format_field_path(&[field.name().as_str()]))?;
            if columns.iter().any(|other| other.id == column.id) {
                let path = &column.path;
                return Err(Error::invalid(format!("the key has column {path} twice")));
            }
            if let Some(field) = schema.field_by_id(column.id) {
                check_key(&field.into())?;
            }
            values.push(fitted(given, &column)?);
            columns.push(column);
        }
        let ids = Vec::from_iter(columns.iter().map(|column| column.id));
        Ok(Self {
            sorted: by_place(&values)?,
            projection: schema.project_by_ids(&ids, true),
            columns,
            values,
        })
    }

    /// The values of one column alone. Their ids are their places.
    pub fn sorted_part(&self, nth: usize) -> Result<SortedKeys> {
        by_place(&self.values[nth..=nth])
    }

    /// The key columns among rows that were read with them.
    pub fn columns_in(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let values = |column: &Column| Ok(column.values_in(rows)?.1.clone());
        self.columns.iter().map(values).collect()
    }
}

fn by_place(values: &[ArrayRef]) -> Result<SortedKeys> {
    SortedKeys::of(values, &Vec::from_iter(0..values[0].len() as u64))
}

/// The types whose values can be compared with one another.
#[derive(PartialEq)]
enum Sort {
    Boolean,
    Exact,
    Float,
    Text,
    Bytes,
    Date,
    Time,
    Timestamp,
    Duration,
}

fn sort_of(data_type: &DataType) -> Option<Sort> {
    use DataType::*;
    Some(match data_type {
        Boolean => Sort::Boolean,
        Float16 | Float32 | Float64 => Sort::Float,
        number if number.is_numeric() => Sort::Exact,
        Utf8 | LargeUtf8 | Utf8View => Sort::Text,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Sort::Bytes,
        Date32 | Date64 => Sort::Date,
        Time32(_) | Time64(_) => Sort::Time,
        Timestamp(..) => Sort::Timestamp,
        Duration(_) => Sort::Duration,
        _ => return None,
    })
}

/// The values in the column's type, with a null for each that it cannot hold exactly.
fn fitted(given: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    use DataType::*;
    let own = key_type(&column.data_type).unwrap_or(&column.data_type);
    let theirs = key_type(given.data_type()).unwrap_or(given.data_type());
    let wrong = || {
        Error::invalid(format!(
            "column {} has type {own}, but its keys have type {theirs}",
            column.path
        ))
    };
    let fit = || -> Result<ArrayRef, ArrowError> {
        let given = cast(given, theirs)?;
        match (theirs, own) {
            _ if theirs == own => Ok(given),
            (Null, _) => cast(&given, own),
            // A zone only says how to show an instant, but a cast to one would shift it.
            (Timestamp(from, _), Timestamp(to, _)) => {
                let bare = cast(&cast(&given, &Int64)?, &Timestamp(*from, None))?;
                cast(&cast(&exactly(&bare, &Timestamp(*to, None))?, &Int64)?, own)
            }
            _ => exactly(&given, own),
        }
    };
    match *theirs == Null || sort_of(theirs) == sort_of(own) {
        true => fit().map_err(|_| wrong()),
        false => Err(wrong()),
    }
}

fn exactly(given: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let converted = cast(given, to)?;
    let back = cast(&converted, given.data_type())?;
    nullif(&converted, &distinct(&back, given)?)
}
