//! An SQL engine's filters as Lance expressions that keep their meaning. No text is parsed.
//!
//! In SQL every NaN is equal and above all numbers, and the two zeros are equal. Lance orders floats
//! by their bits, with negative NaNs below everything.

use arrow::array::Array;
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use datafusion::scalar::ScalarValue;
use lance_core::datatypes::{Schema, format_field_path};
use serde::{Deserialize, Serialize};

use super::portable;
use crate::base::document::base64_bytes;
use crate::base::error::Result;
use crate::base::limits;
use crate::table::column::Column;

/// A filter under SQL's three-valued logic. A column is its names from the top level down.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[allow(missing_docs)]
pub enum Predicate {
    And(Box<Self>, Box<Self>),
    Or(Box<Self>, Box<Self>),
    Not(Box<Self>),
    IsNull(Vec<String>),
    Compare(Vec<String>, Comparison, Literal),
    In(Vec<String>, Vec<Literal>),
    StartsWith(Vec<String>, String),
}

/// Strings and bytes compare byte by byte.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Comparison {
    Eq,
    Lt,
    Le,
    Gt,
    Ge,
}

/// A value, never null, in the portable type of the column that it is compared with.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Literal {
    /// True or false.
    Boolean(bool),
    /// An integer, days of a date, or microseconds of a timestamp or a duration.
    Integer(i64),
    /// The bits of a 64-bit float.
    FloatBits(i64),
    /// A decimal's digits without the point, at the column's scale.
    Unscaled(String),
    /// A string.
    Text(String),
    /// Bytes, as base64.
    Bytes(#[serde(with = "base64_bytes")] Vec<u8>),
}

/// What some predicates take of a filter's limits.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    conditions: usize,
    values: usize,
}

impl Size {
    /// With one more predicate, unless that passes a limit. This does not recurse.
    pub fn with(mut self, predicate: &Predicate) -> Result<Self> {
        let mut pending = vec![(predicate, 1)];
        while let Some((predicate, depth)) = pending.pop() {
            limits::FILTER_DEPTH.check(depth, "the filter")?;
            match predicate {
                Predicate::And(a, b) | Predicate::Or(a, b) => {
                    pending.extend([(&**a, depth + 1), (&**b, depth + 1)]);
                }
                Predicate::Not(inner) => pending.push((inner, depth + 1)),
                Predicate::In(_, values) => {
                    self.conditions += 1;
                    self.values += values.len();
                }
                _ => self.conditions += 1,
            }
        }
        limits::FILTER_CONDITIONS.check(self.conditions, "the filter")?;
        limits::FILTER_VALUES.check(self.values, "the filter")?;
        Ok(self)
    }
}

/// The conjunction of one predicate or more, as a balanced tree.
pub(super) fn all_of(predicates: &[Predicate], schema: &Schema) -> Option<Expr> {
    match predicates.split_at(predicates.len() / 2) {
        ([], last) => last.first()?.to_expr(schema),
        (first, second) => Some(all_of(first, schema)?.and(all_of(second, schema)?)),
    }
}

/// The compiler's own would recurse through a tree that was refused for its depth.
impl Drop for Predicate {
    fn drop(&mut self) {
        let mut pending = self.take_operands();
        while let Some(mut operand) = pending.pop() {
            pending.append(&mut operand.take_operands());
        }
    }
}

impl Predicate {
    fn take_operands(&mut self) -> Vec<Self> {
        let take = |operand: &mut Self| std::mem::replace(operand, Self::IsNull(Vec::new()));
        match self {
            Self::And(a, b) | Self::Or(a, b) => vec![take(a), take(b)],
            Self::Not(inner) => vec![take(inner)],
            _ => Vec::new(),
        }
    }

    /// `None` where Lance might select other rows than the engine would.
    pub(super) fn to_expr(&self, schema: &Schema) -> Option<Expr> {
        Some(match self {
            Self::And(a, b) => a.to_expr(schema)?.and(b.to_expr(schema)?),
            Self::Or(a, b) => a.to_expr(schema)?.or(b.to_expr(schema)?),
            Self::Not(inner) => match inner.to_expr(schema)? {
                Expr::IsNull(column) => Expr::IsNotNull(column),
                other => !other,
            },
            Self::IsNull(names) => plain_column(schema, names)?.expr().is_null(),
            Self::Compare(names, how, value) => {
                compare(&plain_column(schema, names)?, *how, value)?
            }
            Self::In(names, values) => {
                let column = plain_column(schema, names)?;
                let mut list = Vec::new();
                for value in values {
                    let (low, high) = equal_values(&column, value)?;
                    list.extend((low != high).then(|| lit(high)));
                    list.push(lit(low));
                }
                (!list.is_empty()).then(|| column.expr().in_list(list, false))?
            }
            Self::StartsWith(names, prefix) => {
                // The strings with a prefix lie between it and the next string of its length.
                let mut next = prefix.clone();
                let last = next.pop()?;
                next.push(char::from_u32(u32::from(last) + 1)?);
                let column = plain_column(schema, names)?;
                let from = compare(&column, Comparison::Ge, &Literal::Text(prefix.clone()))?;
                from.and(compare(&column, Comparison::Lt, &Literal::Text(next))?)
            }
        })
    }
}

/// A column whose stored values are those that the engine sees.
fn plain_column(schema: &Schema, names: &[String]) -> Option<Column> {
    let path: Vec<&str> = names.iter().map(String::as_str).collect();
    let column = Column::find(schema, &format_field_path(&path)).ok()?;
    let field = schema.field_by_id(column.id)?;
    let is_converted = field.is_blob() || lance_arrow::json::is_json_field(&field.into());
    let is_plain = !column.repeated && !column.data_type.is_nested() && !is_converted;
    (is_plain && column.names == names).then_some(column)
}

fn compare(column: &Column, how: Comparison, value: &Literal) -> Option<Expr> {
    let (low, high) = equal_values(column, value)?;
    let test = |operator, value| binary_expr(column.expr(), operator, lit(value));
    let plain = match how {
        Comparison::Eq if low == high => test(Operator::Eq, low),
        Comparison::Eq => test(Operator::GtEq, low).and(test(Operator::LtEq, high)),
        Comparison::Lt => test(Operator::Lt, low),
        Comparison::Le => test(Operator::LtEq, high),
        Comparison::Gt => test(Operator::Gt, high),
        Comparison::Ge => test(Operator::GtEq, low),
    };
    if !column.data_type.is_floating() {
        return Some(plain);
    }
    let least = in_own_type(column, &ScalarValue::from(f64::NEG_INFINITY))?;
    Some(match how {
        Comparison::Eq => plain,
        Comparison::Lt | Comparison::Le => plain.and(test(Operator::GtEq, least)),
        Comparison::Gt | Comparison::Ge => plain.or(test(Operator::Lt, least)),
    })
}

/// The least and the greatest of the column's values that SQL holds equal to `value`.
fn equal_values(column: &Column, value: &Literal) -> Option<(ScalarValue, ScalarValue)> {
    use DataType::*;
    let seen = portable::data_type(&column.data_type);
    let value = match (value, &seen, &column.data_type) {
        // The engine sees these rounded, or as text.
        (_, _, Timestamp(TimeUnit::Nanosecond, _) | Duration(TimeUnit::Nanosecond)) => return None,
        (_, _, Date64 | Dictionary(..)) => return None,
        (Literal::Boolean(value), Boolean, _) => ScalarValue::from(*value),
        (Literal::Integer(value), Int8 | Int16 | Int32 | Int64, _) => ScalarValue::from(*value),
        (Literal::Integer(days), Date32, _) => ScalarValue::Date32(Some((*days).try_into().ok()?)),
        (Literal::Integer(micros), _, Timestamp(_, zone)) => {
            ScalarValue::TimestampMicrosecond(Some(*micros), zone.clone())
        }
        (Literal::Integer(micros), Duration(_), _) => {
            ScalarValue::DurationMicrosecond(Some(*micros))
        }
        (Literal::Unscaled(digits), Decimal128(precision, scale), _) => {
            ScalarValue::Decimal128(Some(digits.parse().ok()?), *precision, *scale)
        }
        (Literal::Text(text), _, Utf8 | LargeUtf8) => ScalarValue::from(text.as_str()),
        (Literal::Bytes(bytes), Binary, _) => ScalarValue::Binary(Some(bytes.clone())),
        (Literal::FloatBits(bits), Float32 | Float64, _) => match f64::from_bits(*bits as u64) {
            nan if nan.is_nan() => return None,
            0.0 => {
                let zero = |zero: f64| in_own_type(column, &zero.into());
                return zero(-0.0).zip(zero(0.0));
            }
            number => ScalarValue::from(number),
        },
        _ => return None,
    };
    in_own_type(column, &value).map(|value| (value.clone(), value))
}

/// The value in the column's type, if that holds it exactly.
fn in_own_type(column: &Column, value: &ScalarValue) -> Option<ScalarValue> {
    let given = value.to_array().ok()?;
    let own = cast(&given, &column.data_type).ok()?;
    let back = cast(&own, given.data_type()).ok()?;
    (back.to_data() == given.to_data()).then(|| ScalarValue::try_from_array(&own, 0).ok())?
}
