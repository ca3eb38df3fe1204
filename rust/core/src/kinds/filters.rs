//! Decides which conditions of a filter Lance may answer from a scalar index.
//!
//! Lance 14 answers some conditions from some kinds with other rows than a scan gives, whoever built
//! the index. It has no way to decline an index for one condition. So such a condition is wrapped in
//! a function that its planner cannot see through, and the rest of the filter keeps its indexes.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ScalarUDF, Volatility, binary_expr, create_udf,
};
use datafusion::scalar::ScalarValue;
use lance::Dataset;
use lance::index::{DatasetIndexInternalExt, ScalarIndexInfo};
use lance_index::scalar::expression::{
    IndexInformationProvider, ScalarIndexExpr, ScalarIndexSearch, apply_scalar_indices,
};
use lance_index::scalar::{SargableQuery, TextQuery};

use super::json_keys::{is_json, type_asked, type_held};
use super::list_functions::without_renaming;
use crate::base::error::Result;
use crate::table::filter::{Filter, searches};

/// The identity on booleans.
static SCANNED: LazyLock<ScalarUDF> = LazyLock::new(|| {
    let (input, output) = (vec![DataType::Boolean], DataType::Boolean);
    let identity = Arc::new(|arguments: &[ColumnarValue]| Ok(arguments[0].clone()));
    create_udf("scanned", input, output, Volatility::Immutable, identity)
});

/// How an index answers a condition, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Answer {
    Right,
    /// All the right rows, and perhaps others.
    Superset,
    Wrong,
}

/// Rewrites a filter that Lance has simplified. It leaves the indexes `damaged` unused.
pub(crate) async fn guard(
    dataset: &Dataset,
    filter: Expr,
    damaged: &BTreeSet<String>,
) -> Result<Filter> {
    let filter = without_renaming(dataset, filter)?;
    let indexes = dataset.scalar_index_info().await?;
    let unguarded = apply_scalar_indices(filter.clone(), &indexes)?.scalar_query;
    let mut json_types = HashMap::new();
    for search in searches(unguarded.as_ref()) {
        if is_json(search) && !json_types.contains_key(&search.index_name) {
            json_types.insert(search.index_name.clone(), type_held(dataset, search).await);
        }
    }
    let guard = Guard {
        indexes: &indexes,
        damaged,
        json_types,
    };
    let expr = guard.rewrite(filter, false)?;
    let planned = apply_scalar_indices(expr.clone(), &indexes)?;
    let needs_recheck = (planned.scalar_query.as_ref()).is_none_or(ScalarIndexExpr::needs_recheck);
    Ok(Filter {
        expr,
        is_exact: !needs_recheck && planned.refine_expr.is_none(),
        index_query: planned.scalar_query,
    })
}

struct Guard<'a> {
    indexes: &'a ScalarIndexInfo,
    damaged: &'a BTreeSet<String>,
    /// The type of each JSON index's values, where it is known.
    json_types: HashMap<String, Option<DataType>>,
}

impl Guard<'_> {
    /// `negated` says that a NOT lies above `expr`, so that null and false differ.
    fn rewrite(&self, expr: Expr, negated: bool) -> Result<Expr> {
        let condition = match expr {
            Expr::Not(inner) => return Ok(Expr::Not(self.rewrite(*inner, true)?.into())),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if joins(op) => {
                let (left, right) = (
                    self.rewrite(*left, negated)?,
                    self.rewrite(*right, negated)?,
                );
                return Ok(binary_expr(left, op, right));
            }
            condition => condition,
        };
        let query = apply_scalar_indices(condition.clone(), self.indexes)?.scalar_query;
        let answers = searches(query.as_ref()).into_iter();
        let answers = answers.map(|search| self.answer(&condition, search, negated));
        Ok(match answers.max().unwrap_or(Answer::Right) {
            Answer::Right => condition,
            Answer::Superset => condition.clone().and(SCANNED.call(vec![condition])),
            Answer::Wrong => SCANNED.call(vec![condition]),
        })
    }

    fn answer(&self, condition: &Expr, search: &ScalarIndexSearch, negated: bool) -> Answer {
        let Some((column, _)) = self.indexes.get_index(&search.column) else {
            return Answer::Wrong;
        };
        let query = search.query.as_any();
        let comparison = query.downcast_ref::<SargableQuery>();
        let (is_dictionary, values) = match column {
            DataType::Dictionary(_, values) => (true, values.as_ref()),
            plain => (false, plain),
        };
        let is_right = match (search.index_type.as_str(), condition) {
            _ if self.damaged.contains(&search.index_name) => false,
            // Lance takes `x IS TRUE` for `x = true`, which is null and not false for a null.
            (_, Expr::IsTrue(_) | Expr::IsFalse(_)) if negated => false,
            (_, Expr::Like(like)) if has_odd_escape(&like.pattern) => false,
            _ if is_dictionary && matches!(comparison, Some(SargableQuery::LikePrefix(_))) => false,
            _ if is_json(search) => {
                let held = self.json_types.get(&search.index_name).cloned().flatten();
                held.is_some() && held == type_asked(condition)
            }
            // A condition on a member is answered as if it were on the struct.
            ("ZoneMap", _) if matches!(values, DataType::Struct(_)) => false,
            // One whose bounds miss the column's own NaNs is damaged, which is known only of plain
            // floats.
            ("ZoneMap", _) if values.is_floating() => {
                !is_dictionary && comparison.is_some_and(has_no_nan)
            }
            // An older release's does not know which lists are null.
            ("LabelList", _) => !negated,
            // It takes a null for a text without the needle, and stores each NUL as a space.
            ("Fm", _) => match query.downcast_ref() {
                Some(TextQuery::StringContains(needle))
                    if !negated && !needle.is_empty() && !needle.contains('\0') =>
                {
                    if needle.contains(' ') {
                        return Answer::Superset;
                    }
                    true
                }
                _ => false,
            },
            ("BTree" | "Bitmap" | "ZoneMap" | "BloomFilter" | "NGram" | "RTree", _) => true,
            // A full-text index drops its stop words from `contains_tokens`, and a scan does not.
            _ => false,
        };
        if is_right {
            Answer::Right
        } else {
            Answer::Wrong
        }
    }
}

fn joins(operator: Operator) -> bool {
    matches!(operator, Operator::And | Operator::Or)
}

/// Lance's prefix of a LIKE pattern is right only if each backslash escapes a wildcard.
fn has_odd_escape(pattern: &Expr) -> bool {
    let pattern = pattern.as_literal().and_then(|text| text.try_as_str()?);
    let mut escaped = pattern.unwrap_or_default().split('\\').skip(1);
    escaped.any(|rest| !rest.starts_with(['%', '_']))
}

/// A scan puts a negative NaN below all numbers, and a zone map puts every NaN above them.
fn has_no_nan(comparison: &SargableQuery) -> bool {
    let is_number = |value: &ScalarValue| {
        let wide = value.cast_to(&DataType::Float64);
        matches!(wide, Ok(ScalarValue::Float64(Some(number))) if !number.is_nan())
    };
    let is_plain = |bound: &Bound<ScalarValue>| match bound {
        Bound::Included(value) | Bound::Excluded(value) => is_number(value),
        Bound::Unbounded => true,
    };
    match comparison {
        SargableQuery::IsNull() => true,
        SargableQuery::Equals(value) => is_number(value),
        SargableQuery::IsIn(values) => values.iter().all(is_number),
        SargableQuery::Range(low, high) => is_plain(low) && is_plain(high),
        _ => false,
    }
}
