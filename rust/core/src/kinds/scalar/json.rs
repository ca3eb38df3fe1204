//! An index on one path of a JSON column, which wraps an index of another kind.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use futures::TryStreamExt;
use lance_arrow::json::{encode_json, parse_json_path, select_json_path};
use lance_index::scalar::registry::{TrainingCriteria, TrainingOrdering};
use lance_table::format::IndexMetadata;
use serde_json::{Value, json};

use super::kinds::Params;
use super::training_rows;
use crate::base::error::{Error, Result};
use crate::base::options::Options;
use crate::kinds::fts::tokenizer::put;
use crate::table::Target;
use crate::table::values::VALUE;

pub(super) const KIND: &str = "json";
pub(super) const PATH: &str = "path";
pub(super) const TYPE: &str = "target_data_type";

/// The type that Lance assumes when it sees no value.
const ASSUMED_TYPE: &str = "Utf8";

/// The wrapped kinds that a filter on a JSON value can reach.
const TARGETS: [&str; 4] = ["btree", "bitmap", "zonemap", "bloomfilter"];

pub(super) fn take_options(options: &mut Options) -> Result<Params> {
    let mut params = Params::new();
    let path = options.parsed(PATH, "a key of the documents", |text| {
        parse_json_path(text).is_ok().then(|| text.to_string())
    })?;
    let target = options.choice("target_index_type", &TARGETS)?;
    put(&mut params, "target_index_type", target.or(Some("btree")));
    let nested = options.parsed("target_index_parameters", "a JSON object", |text| {
        (serde_json::from_str::<Params>(text).is_ok()).then(|| text.to_string())
    })?;
    put(&mut params, "target_index_parameters", nested);
    let types = ["Boolean", "Int64", "Float64", ASSUMED_TYPE];
    put(&mut params, TYPE, options.choice(TYPE, &types)?);
    let path = path.ok_or_else(|| {
        Error::invalid("a json index needs the option path: the key whose values it holds")
    })?;
    params.insert(PATH.into(), path.into());
    Ok(params)
}

/// Lance builds the index by reading the option as a JSON path, and serves it to filters that read
/// the same text as one key. Where the two differ, indexed and scanned rows answer differently.
pub(super) fn check_path(params: &Value) -> Result<()> {
    let path = params[PATH].as_str().unwrap_or_default();
    let document = encode_json(&json!({ path: true }).to_string()).unwrap_or_default();
    if value_at(&document, path)? != true {
        return Err(Error::invalid(format!(
            "option path must be a plain top-level key, not '{path}': Lance's filters reach no \
             other through an index"
        )));
    }
    Ok(())
}

/// Lance takes whatever a JSON index returns for row ids, even where the wrapped kind gives
/// addresses. The two differ on a table with stable row ids.
pub(super) fn check_row_ids(target: &Target, criteria: &TrainingCriteria) -> Result<()> {
    if criteria.needs_row_addrs && target.dataset.manifest().uses_stable_row_ids() {
        return Err(Error::invalid(
            "on a table with stable row ids, a json index needs target_index_type bitmap",
        ));
    }
    Ok(())
}

/// Fixes the type of the values for all workers. Left alone, each would go by its own first value.
pub(super) async fn with_type(
    target: &Target,
    mut params: Params,
    fragments: &[u32],
) -> Result<Params> {
    if params.contains_key(TYPE) {
        return Ok(params);
    }
    let path = params.get(PATH).and_then(Value::as_str).unwrap_or_default();
    let criteria = TrainingCriteria::new(TrainingOrdering::None);
    let mut batches = training_rows(target, fragments, &criteria).await?;
    let mut found = None;
    while found.is_none()
        && let Some(batch) = batches.try_next().await.map_err(lance::Error::from)?
    {
        let documents = batch[VALUE].as_binary::<i64>();
        for document in documents.iter().flatten() {
            found = match (value_at(document, path)?, found) {
                (Value::Array(_) | Value::Object(_), _) => {
                    return Err(Error::invalid(format!(
                        "path {path} of column {} holds arrays or objects, but a json index needs \
                         strings, numbers or booleans",
                        target.column.path
                    )));
                }
                (Value::Number(n), None | Some("Int64")) if !n.is_i64() => Some("Float64"),
                (Value::Number(_), None) => Some("Int64"),
                (Value::Bool(_), None) => Some("Boolean"),
                (Value::String(_), None) => Some(ASSUMED_TYPE),
                _ => found,
            };
        }
    }
    put(&mut params, TYPE, found.or(Some(ASSUMED_TYPE)));
    Ok(params)
}

/// An empty segment has seen no value, so its type must not bind a refresh.
pub(super) fn forget_assumed_type(segment: &IndexMetadata, options: &mut BTreeMap<String, String>) {
    let is_empty = (segment.fragment_bitmap.as_ref()).is_some_and(|covered| covered.is_empty());
    if is_empty && options.get(TYPE).is_some_and(|name| name == ASSUMED_TYPE) {
        options.remove(TYPE);
    }
}

/// The value at `path` of a document in Lance's binary form, or null.
pub(super) fn value_at(document: &[u8], path: &str) -> Result<Value> {
    match select_json_path(document, &parse_json_path(path)?)? {
        Some(value) => Ok(serde_json::from_str(&value.to_string())?),
        None => Ok(Value::Null),
    }
}
