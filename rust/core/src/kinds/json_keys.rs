//! The type of the values in a `json` index. Lance compares them with any type that a filter asks
//! for.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, lit};
use datafusion::scalar::ScalarValue;
use lance::Dataset;
use lance::dataset::index::LanceIndexStoreExt;
use lance::index::{DatasetIndexExt, DatasetIndexInternalExt};
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::scalar::IndexStore;
use lance_index::scalar::bitmap::BITMAP_LOOKUP_NAME;
use lance_index::scalar::expression::{ScalarIndexSearch, apply_scalar_indices};
use lance_index::scalar::json::JsonQuery;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_table::format::IndexMetadata;

use super::scalar::json::getter;
use crate::base::error::Result;
use crate::format::zones::{self, BLOOMFILTER_FILE, ZONEMAP_FILE};
use crate::table::column::Column;
use crate::table::filter::searches;

/// If a key has an index, the expression by which a filter reaches it, and the type of its values.
pub(crate) async fn indexed(
    dataset: &Dataset,
    column: &Column,
    key: &str,
) -> Result<Option<(Expr, DataType)>> {
    let value = |type_name: &str| getter(type_name).0.call(vec![column.expr(), lit(key)]);
    let indexes = dataset.scalar_index_info().await?;
    let query = apply_scalar_indices(value("Utf8").eq(lit("")), &indexes)?.scalar_query;
    let Some(search) = searches(query.as_ref()).pop() else {
        return Ok(None);
    };
    let held = type_held(dataset, search).await;
    Ok(held.map(|held| (value(&held.to_string()), held)))
}

pub(super) fn is_json(search: &ScalarIndexSearch) -> bool {
    search.query.as_any().is::<JsonQuery>()
}

/// The type that all segments hold, where it is known.
pub(super) async fn type_held(dataset: &Dataset, search: &ScalarIndexSearch) -> Option<DataType> {
    let mut types = Vec::new();
    for segment in dataset
        .load_indices_by_name(&search.index_name)
        .await
        .ok()?
    {
        types.push(segment_type(dataset, search, &segment).await.ok()??);
    }
    types.dedup();
    types.pop().filter(|_| types.is_empty())
}

async fn segment_type(
    dataset: &Dataset,
    search: &ScalarIndexSearch,
    segment: &IndexMetadata,
) -> Result<Option<DataType>> {
    let name = match search.index_type.as_str() {
        "Bitmap" => BITMAP_LOOKUP_NAME,
        "ZoneMap" => ZONEMAP_FILE,
        "BloomFilter" => BLOOMFILTER_FILE,
        _ => {
            let index =
                dataset.open_scalar_index(&search.column, &segment.uuid, &NoOpMetricsCollector);
            return Ok(index.await?.training_data_type());
        }
    };
    let store = LanceIndexStore::from_dataset_for_existing(dataset, segment).await?;
    let file = store.open_index_file(name).await?;
    Ok(if name == BITMAP_LOOKUP_NAME {
        file.schema().fields.first().map(|keys| keys.data_type())
    } else {
        // Only our own zones record it.
        zones::value_type(file.as_ref()).map(|type_name| getter(&type_name).1)
    })
}

/// The type that a condition takes from JSON, if by a plain key. An index reads any other key as a
/// path, and a scan does not.
pub(super) fn type_asked(condition: &Expr) -> Option<DataType> {
    let mut asked = None;
    let found = condition.exists(|expr| {
        if let Expr::ScalarFunction(call) = expr
            && let [_, Expr::Literal(ScalarValue::Utf8(Some(key)), _)] = call.args.as_slice()
            && key.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && key.chars().all(|c| c.is_alphanumeric() || c == '_')
        {
            asked = match call.name() {
                "json_get_int" => Some(DataType::Int64),
                "json_get_float" => Some(DataType::Float64),
                "json_get_bool" => Some(DataType::Boolean),
                "json_get_string" => Some(DataType::Utf8),
                _ => None,
            };
        }
        Ok(asked.is_some())
    });
    found.ok().and(asked)
}
