//! An SQL engine's filters, as trees of names and values, and the limits on their size.

use serde::{Deserialize, Serialize};

use crate::base::document::base64_bytes;
use crate::base::error::Result;
use crate::base::limits;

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
    EndsWith(Vec<String>, String),
    Contains(Vec<String>, String),
    /// SQL's `LIKE`: a pattern, and its escape character.
    Like(Vec<String>, String, Option<char>),
    /// A list has one of the items. If it has none of them but a null, engines differ.
    HasAny(Vec<String>, Vec<Literal>),
    /// Compares a top-level key's value in JSON documents, once the engine has cast its text to
    /// the literal's type. A fraction is cut off for an integer.
    Json(Vec<String>, String, Comparison, Literal),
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
                Predicate::In(_, values) | Predicate::HasAny(_, values) => {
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
}
