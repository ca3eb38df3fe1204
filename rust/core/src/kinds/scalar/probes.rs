//! Draws the filters that `verify` puts to a scalar index from the table's own values.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::{Expr, lit};
use lance_datafusion::exec::{LanceExecutionOptions, get_session_context};
use lance_table::format::IndexMetadata;

use super::{Scalar, json};
use crate::base::error::Result;
use crate::family::coverage::sample_rows;
use crate::table::Target;
use crate::table::values::VALUE;

/// The queries that a kind serves.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Probes {
    Comparisons,
    JsonComparisons,
    Labels,
    Substrings,
    #[cfg(feature = "geo")]
    Intersections,
    /// Similarity searches, which are not filters.
    Signatures,
}

impl Probes {
    /// Filters that some rows of `fragments` pass. The index need not serve them all.
    pub async fn filters(
        self,
        target: &Target,
        segment: &IndexMetadata,
        fragments: &[u32],
    ) -> Result<Vec<Expr>> {
        let sample = sample_rows(target, &target.column.path, fragments).await?;
        let values: Vec<&ArrayRef> = (sample.iter().map(|batch| &batch[VALUE]))
            .filter(|value| value.is_valid(0))
            .collect();
        let column = target.column.expr();
        let mut filters = Vec::new();
        match self {
            Self::Comparisons if target.column.data_type.is_nested() => {}
            Self::Comparisons => {
                let literals = values.into_iter().map(|value| scalar(value, 0).map(lit));
                filters = comparisons(&column, literals.collect::<Result<_>>()?);
            }
            Self::JsonComparisons => return json_comparisons(target, segment, &sample).await,
            Self::Labels => {
                for labels in values.into_iter().filter_map(items) {
                    if let Some(last) = (0..labels.len()).rfind(|&item| labels.is_valid(item)) {
                        let label = lit(scalar(&labels, last)?);
                        filters.push(call("array_has", vec![column.clone(), label])?);
                    }
                }
                filters.extend(filters.first().cloned().map(|filter| !filter));
            }
            Self::Substrings => {
                for needle in values.into_iter().filter_map(substring) {
                    filters.push(call("contains", vec![column.clone(), lit(needle)])?);
                }
                filters.extend(filters.first().cloned().map(|filter| !filter));
            }
            #[cfg(feature = "geo")]
            Self::Intersections => {
                let metadata = super::kinds::field(target)?.metadata().clone();
                for value in values {
                    let shape = Expr::Literal(scalar(value, 0)?, Some(metadata.clone().into()));
                    filters.push(call("st_intersects", vec![column.clone(), shape])?);
                }
            }
            Self::Signatures => return Ok(Vec::new()),
        }
        filters.push(column.is_null());
        Ok(filters)
    }
}

/// Equality with each literal, and two ranges that between them hold every value.
fn comparisons(subject: &Expr, mut literals: Vec<Expr>) -> Vec<Expr> {
    literals.dedup();
    let mut filters = Vec::new();
    if let Some(first) = literals.first() {
        filters.push(subject.clone().lt_eq(first.clone()));
        filters.push(subject.clone().gt(first.clone()));
    }
    filters.extend(literals.into_iter().map(|value| subject.clone().eq(value)));
    filters
}

async fn json_comparisons(
    target: &Target,
    segment: &IndexMetadata,
    documents: &[RecordBatch],
) -> Result<Vec<Expr>> {
    let options = Scalar.typed_options(target, segment).await?;
    let option = |name: &str| options.get(name).map_or("", String::as_str);
    let (path, (getter, _)) = (option(json::PATH), json::getter(option(json::TYPE)));
    let mut literals = Vec::new();
    for document in documents {
        let value = json::call(&getter, document, path)?;
        if value.is_valid(0) {
            literals.push(lit(scalar(&value, 0)?));
        }
    }
    let subject = getter.call(vec![target.column.expr(), lit(path)]);
    let mut filters = comparisons(&subject, literals);
    filters.push(subject.is_null());
    Ok(filters)
}

fn items(list: &ArrayRef) -> Option<ArrayRef> {
    match list.data_type() {
        DataType::List(_) => Some(list.as_list::<i32>().value(0)),
        DataType::LargeList(_) => Some(list.as_list::<i64>().value(0)),
        _ => None,
    }
}

/// A few characters from the middle of a string, as a value of its type.
fn substring(value: &ArrayRef) -> Option<ScalarValue> {
    const CHARS: usize = 6;
    let value = scalar(value, 0).ok()?;
    // Lance finds nothing for the empty string through an fm index, whoever built it.
    let text = value.try_as_str()?.filter(|text| !text.is_empty())?;
    let skipped = text.chars().count().saturating_sub(CHARS) / 2;
    let needle: String = text.chars().skip(skipped).take(CHARS).collect();
    ScalarValue::from(needle).cast_to(&value.data_type()).ok()
}

fn scalar(array: &ArrayRef, row: usize) -> Result<ScalarValue> {
    Ok(ScalarValue::try_from_array(array, row).map_err(lance::Error::from)?)
}

fn call(function: &str, arguments: Vec<Expr>) -> Result<Expr> {
    let session = get_session_context(&LanceExecutionOptions::default());
    let function = session.udf(function).map_err(lance::Error::from)?;
    Ok(function.call(arguments))
}
