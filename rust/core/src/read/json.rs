//! Comparisons of a key of JSON documents, as questions to its index.
//!
//! An engine casts whatever text it finds under the key, and gets null where that fails. Lance's
//! functions cast by other rules, and fail the query instead. But in the fragments that an index
//! covers, every value is of the index's type. There the engine's result is Lance's or null, so
//! Lance selects at least the engine's rows, under a NOT too.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use datafusion::scalar::ScalarValue;
use lance::Dataset;

use super::comparison::{Equal, compare, equal_values};
use super::predicate::{Comparison, Literal, Predicate};
use super::translation::column;
use crate::base::error::Result;
use crate::kinds::json_keys;

/// Integers and floats have the same order below this.
const EXACT: f64 = (1_u64 << 52) as f64;

/// A column's names, and a key.
type Key = (Vec<String>, String);

/// For each key that has an index, the expression that reaches it and the type of its values.
pub(super) struct JsonKeys(HashMap<Key, Option<(Expr, DataType)>>);

impl JsonKeys {
    /// The keys that some predicates compare.
    pub async fn of(dataset: &Dataset, predicates: &[Predicate]) -> Result<Self> {
        let (mut keys, mut pending) = (HashMap::new(), Vec::from_iter(predicates));
        while let Some(predicate) = pending.pop() {
            match predicate {
                Predicate::And(a, b) | Predicate::Or(a, b) => pending.extend([&**a, &**b]),
                Predicate::Not(inner) => pending.push(inner),
                Predicate::Json(names, key, ..) => {
                    if let Entry::Vacant(entry) = keys.entry((names.clone(), key.clone()))
                        && let Some(column) = column(dataset.schema(), names)
                    {
                        entry.insert(json_keys::indexed(dataset, &column, key).await?);
                    }
                }
                _ => {}
            }
        }
        Ok(Self(keys))
    }

    pub fn compare(
        &self,
        names: &[String],
        key: &str,
        how: Comparison,
        value: &Literal,
    ) -> Option<Expr> {
        let (subject, held) = self.0.get(&(names.to_vec(), key.to_string()))?.as_ref()?;
        compare(subject, how, equal_after_cast(held, how, value)?)
    }
}

/// The values of the type `held` that the engine casts to `value`. If there are none, their
/// neighbours the other way round.
fn equal_after_cast(held: &DataType, how: Comparison, value: &Literal) -> Option<Equal> {
    let only = |value: ScalarValue| Some((value.clone(), value));
    match (held, value) {
        // As texts, numbers have another order, and one spelling.
        (DataType::Int64, Literal::Text(text)) if how == Comparison::Eq => {
            let number = text.parse::<i64>().ok();
            only(number.filter(|number| number.to_string() == *text)?.into())
        }
        (DataType::Boolean, Literal::Text(text)) if how == Comparison::Eq => {
            only(text.parse::<bool>().ok()?.into())
        }
        (DataType::Int64, Literal::FloatBits(bits)) => {
            let number = f64::from_bits(*bits as u64);
            let (low, high) = (number.ceil() as i64, number.floor() as i64);
            let has_rows = low == high || how != Comparison::Eq;
            (number.abs() < EXACT && has_rows).then(|| (low.into(), high.into()))
        }
        (DataType::Float64, Literal::Integer(whole)) => {
            let number = *whole as f64;
            let low = if *whole > 0 {
                number
            } else {
                (number - 1.0).next_up()
            };
            let high = if *whole < 0 {
                number
            } else {
                (number + 1.0).next_down()
            };
            (number.abs() < EXACT).then(|| (low.into(), high.into()))
        }
        _ => equal_values(held, value),
    }
}
