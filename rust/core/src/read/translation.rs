//! An engine's filters as Lance expressions. No SQL text is parsed.

use arrow::datatypes::DataType;
use datafusion::functions::string::expr_fn::{contains, ends_with};
use datafusion::functions_nested::expr_fn::{array_has, array_has_any};
use datafusion::logical_expr::{Expr, lit};
use datafusion::scalar::ScalarValue;
use lance_core::datatypes::{Schema, format_field_path};

use super::comparison::{compare, equal_values};
use super::json::JsonKeys;
use super::like::Pattern;
use super::predicate::{Comparison, Literal, Predicate};
use crate::table::column::Column;

/// More of a pattern's texts seldom rule out more rows, and each is a search of its own.
const PATTERN_TEXTS: usize = 8;

/// Gives no expression where it cannot keep its promise.
pub(super) struct Translator<'a> {
    schema: &'a Schema,
    /// Only for supersets.
    json: Option<&'a JsonKeys>,
}

impl<'a> Translator<'a> {
    /// Its expressions select the rows that the engine would.
    pub fn exact(schema: &'a Schema) -> Self {
        Self { schema, json: None }
    }

    /// Its expressions select those rows and perhaps others. They are for indexes alone: they hold
    /// only for the fragments that the indexes cover, and may fail on other rows.
    pub fn superset(schema: &'a Schema, json: &'a JsonKeys) -> Self {
        let json = Some(json);
        Self { schema, json }
    }

    /// The conjunction of one predicate or more, as a balanced tree.
    pub fn all_of(&self, predicates: &[Predicate]) -> Option<Expr> {
        match predicates.split_at(predicates.len() / 2) {
            ([], last) => self.expr(last.first()?, false),
            (first, second) => self.both(self.all_of(first), self.all_of(second), Expr::and),
        }
    }

    /// Joins two conditions that each rule rows out, so that a superset can do with one.
    fn both(&self, a: Option<Expr>, b: Option<Expr>, join: fn(Expr, Expr) -> Expr) -> Option<Expr> {
        match (a, b) {
            (Some(a), Some(b)) => Some(join(a, b)),
            (a, b) => a.or(b).filter(|_| self.json.is_some()),
        }
    }

    /// `negated` says that an odd number of NOTs lie above. Under an even one, null and false
    /// select the same rows.
    fn expr(&self, predicate: &Predicate, negated: bool) -> Option<Expr> {
        let operand = |operand: &Predicate| self.expr(operand, negated);
        match predicate {
            Predicate::And(a, b) if negated => Some(operand(a)?.and(operand(b)?)),
            Predicate::And(a, b) => self.both(operand(a), operand(b), Expr::and),
            Predicate::Or(a, b) if negated => self.both(operand(a), operand(b), Expr::or),
            Predicate::Or(a, b) => Some(operand(a)?.or(operand(b)?)),
            Predicate::Not(inner) => Some(match self.expr(inner, !negated)? {
                Expr::IsNull(column) => Expr::IsNotNull(column),
                other => !other,
            }),
            condition => self.condition(condition, negated),
        }
    }

    /// Apart from [`Self::expr`], so that the frames of its recursion are small.
    fn condition(&self, predicate: &Predicate, negated: bool) -> Option<Expr> {
        let plain = |names: &[String]| plain_column(self.schema, names);
        match predicate {
            Predicate::IsNull(names) => {
                let column = plain(names).or_else(|| list_column(self.schema, names))?;
                Some(column.expr().is_null())
            }
            Predicate::Compare(names, how, value) => {
                let column = plain(names)?;
                compare(
                    &column.expr(),
                    *how,
                    equal_values(&column.data_type, value)?,
                )
            }
            Predicate::In(names, values) => is_in(&plain(names)?, values),
            Predicate::StartsWith(names, prefix) => starts_with(&plain(names)?, prefix),
            Predicate::Contains(names, needle) => has_text(&plain(names)?, needle),
            Predicate::EndsWith(names, suffix) => {
                let column = plain(names)?;
                let ends = ends_with(column.expr(), lit(text(&column, suffix)?));
                // No index knows where a text ends.
                Some(has_text(&column, suffix)?.and(ends))
            }
            Predicate::Like(names, pattern, escape) => {
                self.like(&plain(names)?, &Pattern::parse(pattern, *escape)?, negated)
            }
            Predicate::HasAny(names, items) if !negated => {
                has_any(&list_column(self.schema, names)?, items)
            }
            Predicate::Json(names, key, how, value) => self.json?.compare(names, key, *how, value),
            _ => None,
        }
    }

    fn like(&self, column: &Column, pattern: &Pattern, negated: bool) -> Option<Expr> {
        if let Some(needle) = pattern.needle() {
            return has_text(column, needle);
        }
        if self.json.is_none() || negated {
            return None;
        }
        let texts = pattern.texts().take(PATTERN_TEXTS);
        let tests = texts.filter_map(|needle| has_text(column, needle));
        let start = starts_with(column, pattern.prefix());
        tests.chain(start).reduce(Expr::and)
    }
}

/// The column of just these names, of which a row has one value.
pub(super) fn column(schema: &Schema, names: &[String]) -> Option<Column> {
    let path: Vec<&str> = names.iter().map(String::as_str).collect();
    let column = Column::find(schema, &format_field_path(&path)).ok()?;
    (!column.repeated && column.names == names).then_some(column)
}

/// A column whose stored values are those that the engine sees.
pub(super) fn plain_column(schema: &Schema, names: &[String]) -> Option<Column> {
    let column = column(schema, names)?;
    let field = schema.field_by_id(column.id)?;
    let is_converted = field.is_blob() || lance_arrow::json::is_json_field(&field.into());
    (!column.data_type.is_nested() && !is_converted).then_some(column)
}

/// A list of such values.
fn list_column(schema: &Schema, names: &[String]) -> Option<Column> {
    let column = column(schema, names)?;
    let (DataType::List(item) | DataType::LargeList(item)) = &column.data_type else {
        return None;
    };
    let is_plain = !item.data_type().is_nested() && !lance_arrow::json::is_json_field(item);
    is_plain.then_some(column)
}

fn is_in(column: &Column, values: &[Literal]) -> Option<Expr> {
    let mut list = Vec::new();
    for value in values {
        let (low, high) = equal_values(&column.data_type, value)?;
        list.extend((low != high).then(|| lit(high)));
        list.push(lit(low));
    }
    (!list.is_empty()).then(|| column.expr().in_list(list, false))
}

fn text(column: &Column, text: &str) -> Option<ScalarValue> {
    Some(equal_values(&column.data_type, &Literal::Text(text.into()))?.0)
}

fn has_text(column: &Column, needle: &str) -> Option<Expr> {
    Some(contains(column.expr(), lit(text(column, needle)?)))
}

/// The strings with a prefix lie between it and the next string of its length.
fn starts_with(column: &Column, prefix: &str) -> Option<Expr> {
    let mut next = prefix.to_string();
    let last = next.pop()?;
    next.push(char::from_u32(u32::from(last) + 1)?);
    let bound = |how, bound: &str| {
        let bound = text(column, bound)?;
        compare(&column.expr(), how, (bound.clone(), bound))
    };
    Some(bound(Comparison::Ge, prefix)?.and(bound(Comparison::Lt, &next)?))
}

fn has_any(column: &Column, items: &[Literal]) -> Option<Expr> {
    let (DataType::List(item) | DataType::LargeList(item)) = &column.data_type else {
        return None;
    };
    // An engine's functions of lists do not agree on whether the two zeros are equal.
    let only = |value: &Literal| {
        let (low, high) = equal_values(item.data_type(), value)?;
        (low == high).then_some(low)
    };
    let items = items.iter().map(only).collect::<Option<Vec<_>>>()?;
    if items.len() < 2 {
        return Some(array_has(column.expr(), lit(items.first()?.clone())));
    }
    let list = ScalarValue::List(ScalarValue::new_list_nullable(&items, item.data_type()));
    Some(array_has_any(column.expr(), lit(list)))
}
