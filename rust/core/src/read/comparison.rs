//! Comparisons with an engine's literals.
//!
//! In SQL every NaN is equal and above all numbers, and the two zeros are equal. Lance orders floats
//! by their bits, with negative NaNs below everything.

use arrow::array::Array;
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use datafusion::scalar::ScalarValue;

use super::portable;
use super::predicate::{Comparison, Literal};

/// The least and the greatest of the stored values that an engine holds equal to a literal.
pub(super) type Equal = (ScalarValue, ScalarValue);

pub(super) fn compare(subject: &Expr, how: Comparison, (low, high): Equal) -> Option<Expr> {
    let own = low.data_type();
    let test = |operator, value| binary_expr(subject.clone(), operator, lit(value));
    let plain = match how {
        Comparison::Eq if low == high => test(Operator::Eq, low),
        Comparison::Eq => test(Operator::GtEq, low).and(test(Operator::LtEq, high)),
        Comparison::Lt => test(Operator::Lt, low),
        Comparison::Le => test(Operator::LtEq, high),
        Comparison::Gt => test(Operator::Gt, high),
        Comparison::Ge => test(Operator::GtEq, low),
    };
    if !own.is_floating() {
        return Some(plain);
    }
    let least = in_own_type(&own, &ScalarValue::from(f64::NEG_INFINITY))?;
    Some(match how {
        Comparison::Eq => plain,
        Comparison::Lt | Comparison::Le => plain.and(test(Operator::GtEq, least)),
        Comparison::Gt | Comparison::Ge => plain.or(test(Operator::Lt, least)),
    })
}

/// `None` if the engine does not see the values of the type `own` as they are, or if it lacks this one.
pub(super) fn equal_values(own: &DataType, value: &Literal) -> Option<Equal> {
    use DataType::*;
    let seen = portable::data_type(own);
    let value = match (value, &seen, own) {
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
                let zero = |zero: f64| in_own_type(own, &zero.into());
                return zero(-0.0).zip(zero(0.0));
            }
            number => ScalarValue::from(number),
        },
        _ => return None,
    };
    in_own_type(own, &value).map(|value| (value.clone(), value))
}

/// The value in a column's own type, if that holds it exactly.
pub(super) fn in_own_type(own: &DataType, value: &ScalarValue) -> Option<ScalarValue> {
    if value.data_type() == *own {
        return Some(value.clone());
    }
    let given = value.to_array().ok()?;
    let held = cast(&given, own).ok()?;
    let back = cast(&held, given.data_type()).ok()?;
    (back.to_data() == given.to_data()).then(|| ScalarValue::try_from_array(&held, 0).ok())?
}
