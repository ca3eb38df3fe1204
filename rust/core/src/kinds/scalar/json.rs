//! An index on one path of a JSON column, which wraps an index of another kind.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, UInt8Type};
use datafusion::logical_expr::{ScalarUDF, ident, lit};
use futures::{StreamExt, TryStreamExt};
use lance_arrow::json::{encode_json, parse_json_path, select_json_path};
use lance_datafusion::planner::Planner;
use lance_datafusion::udf::json::{self as functions, JsonbType};
use lance_index::pb::JsonIndexDetails;
use lance_index::registry::plugin_name_from_details_url;
use lance_index::scalar::CreatedIndex;
use lance_index::scalar::registry::TrainingCriteria;
use lance_table::format::IndexMetadata;
use prost::Message;
use prost_types::Any;
use serde_json::{Value, json};

use super::input::Input;
use super::kinds::{Params, ScalarKind, WRAPPED_BTREE, take_nested};
use crate::base::error::{Error, Result};
use crate::base::options::Options;
use crate::kinds::fts::tokenizer::put;
use crate::table::Target;
use crate::table::values::{Scan, VALUE};

pub(super) const KIND: &str = "json";
pub(super) const PATH: &str = "path";
pub(super) const TYPE: &str = "target_data_type";

const WRAPPED_KIND: &str = "target_index_type";
const WRAPPED_OPTIONS: &str = "target_index_parameters";

/// The type that Lance assumes when it sees no value.
const ASSUMED_TYPE: &str = "Utf8";

/// The wrapped kinds that a filter on a JSON value can reach.
const TARGETS: [&str; 4] = ["btree", "bitmap", "zonemap", "bloomfilter"];

pub(super) fn take_options(options: &mut Options) -> Result<Params> {
    let mut params = Params::new();
    let path = options.parsed(PATH, "a key of the documents", |text| {
        parse_json_path(text).is_ok().then(|| text.to_string())
    })?;
    let name = options
        .choice(WRAPPED_KIND, &TARGETS)?
        .unwrap_or(TARGETS[0]);
    params.insert(WRAPPED_KIND.into(), name.into());
    let kind = wrapped_kind(name)?;
    let nested = take_nested(options, WRAPPED_OPTIONS, |nested| kind.take(nested))?;
    put(
        &mut params,
        WRAPPED_OPTIONS,
        nested.map(|nested| Value::from(nested).to_string()),
    );
    let types = ["Boolean", "Int64", "Float64", ASSUMED_TYPE];
    put(&mut params, TYPE, options.choice(TYPE, &types)?);
    let path = path.ok_or_else(|| {
        Error::invalid("a json index needs the option path: the key whose values it holds")
    })?;
    params.insert(PATH.into(), path.into());
    Ok(params)
}

fn wrapped_kind(name: &str) -> Result<&'static ScalarKind> {
    match name {
        "btree" => Ok(&WRAPPED_BTREE),
        _ => ScalarKind::known_as(name)
            .ok_or_else(|| Error::invalid(format!("a json index cannot wrap a {name} index"))),
    }
}

/// The wrapped kind and its parameters.
pub(super) fn wrapped(params: &Value) -> Result<(&'static ScalarKind, Value)> {
    let kind = wrapped_kind(params[WRAPPED_KIND].as_str().unwrap_or(TARGETS[0]))?;
    Ok((
        kind,
        serde_json::from_str(params[WRAPPED_OPTIONS].as_str().unwrap_or("{}"))?,
    ))
}

/// The path and the wrapped kind, which are all that a segment's details are sure to have.
pub(super) fn recorded_options(details: &Any) -> Result<BTreeMap<String, String>> {
    let details = JsonIndexDetails::decode(details.value.as_slice())?;
    let wrapped = details.target_details.unwrap_or_default().type_url;
    Ok(BTreeMap::from([
        (PATH.into(), details.path),
        (WRAPPED_KIND.into(), plugin_name_from_details_url(&wrapped)),
    ]))
}

/// Makes a `json` index of the wrapped kind's.
pub(super) fn wrap(wrapped: CreatedIndex, params: &Value) -> Result<CreatedIndex> {
    let details = JsonIndexDetails {
        path: params[PATH].as_str().unwrap_or_default().into(),
        target_details: Some(wrapped.index_details),
        ..JsonIndexDetails::default()
    };
    Ok(CreatedIndex {
        index_details: Any::from_msg(&details)?,
        index_version: 0,
        files: wrapped.files,
    })
}

/// The function by which filters read values of a `target_data_type`, and what it returns.
pub(in crate::kinds) fn getter(type_name: &str) -> (ScalarUDF, DataType) {
    match type_name {
        "Boolean" => (functions::json_get_bool_udf(), DataType::Boolean),
        "Int64" => (functions::json_get_int_udf(), DataType::Int64),
        "Float64" => (functions::json_get_float_udf(), DataType::Float64),
        _ => (functions::json_get_string_udf(), DataType::Utf8),
    }
}

/// Replaces each document with its value, read by the very function that a scan's filter calls.
pub(super) fn extract<'a>(mut input: Input<'a>, params: &Value) -> Result<Input<'a>> {
    let path = params[PATH].as_str().unwrap_or_default().to_string();
    let wanted = params[TYPE].as_str().unwrap_or(ASSUMED_TYPE).to_string();
    let ((getter, data_type), target) = (getter(&wanted), input.target);
    let fields = vec![
        Field::new(VALUE, data_type, true),
        input.schema.field(1).clone(),
    ];
    let schema = Arc::new(Schema::new(fields));
    input.schema = schema.clone();
    let values = input.batches.map(move |batch| {
        let batch = batch?;
        let fits = |found: &&str| *found == wanted || (*found == "Int64" && wanted == "Float64");
        if let Some(found) = types(target, &batch, &path)?.into_iter().find(|found| !fits(found)) {
            return Err(Error::invalid(format!(
                "path {path} of column {} has a value of type {found}, but the index's {TYPE} is {wanted}",
                target.column.path
            )));
        }
        let columns = vec![call(&getter, &batch, &path)?, batch.column(1).clone()];
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    });
    input.batches = values.boxed();
    Ok(input)
}

/// Applies one of Lance's functions of a document and a path to a scanned batch.
pub(super) fn call(function: &ScalarUDF, documents: &RecordBatch, path: &str) -> Result<ArrayRef> {
    let call = function.call(vec![ident(VALUE), lit(path)]);
    let call = Planner::new(documents.schema()).create_physical_expr(&call)?;
    let values = call
        .evaluate(documents)
        .and_then(|values| values.into_array(documents.num_rows()));
    Ok(values.map_err(lance::Error::from)?)
}

/// The `target_data_type` of each value at `path` that is not null.
fn types(target: &Target, documents: &RecordBatch, path: &str) -> Result<Vec<&'static str>> {
    let typed = call(&functions::json_extract_with_type_udf(), documents, path)?;
    let tags = (typed.as_struct_opt()).and_then(|typed| typed.column_by_name("type_tag"));
    let tags = tags.ok_or_else(|| Error::internal("Lance gave no types of JSON values"))?;
    let name = |tag| match JsonbType::from_u8(tag)? {
        JsonbType::Null => None,
        JsonbType::Boolean => Some(Ok("Boolean")),
        JsonbType::Int64 => Some(Ok("Int64")),
        JsonbType::Float64 => Some(Ok("Float64")),
        JsonbType::String => Some(Ok(ASSUMED_TYPE)),
        JsonbType::Array | JsonbType::Object => Some(Err(Error::invalid(format!(
            "path {path} of column {} holds arrays or objects, but a json index needs strings, \
             numbers or booleans",
            target.column.path
        )))),
    };
    tags.as_primitive::<UInt8Type>()
        .iter()
        .flatten()
        .filter_map(name)
        .collect()
}

/// Lance builds the index by reading the option as a JSON path, and serves it to filters that read
/// the same text as one key. Where the two differ, indexed and scanned rows answer differently.
pub(super) fn check_path(params: &Value) -> Result<()> {
    let path = params[PATH].as_str().unwrap_or_default();
    let document = encode_json(&json!({ path: true }).to_string()).unwrap_or_default();
    let found = select_json_path(&document, &parse_json_path(path)?)?;
    if found.is_none_or(|value| value.to_string() != "true") {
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
    if !params.contains_key(TYPE) {
        let path = params.get(PATH).and_then(Value::as_str).unwrap_or_default();
        let found = infer_type(target, path, fragments).await?;
        put(&mut params, TYPE, found.or(Some(ASSUMED_TYPE)));
    }
    Ok(params)
}

/// The type of the first value, or `Float64` if that is an integer and a fraction soon follows.
pub(super) async fn infer_type(
    target: &Target,
    path: &str,
    fragments: &[u32],
) -> Result<Option<&'static str>> {
    const VALUES_SEEN: usize = 8192;
    let (mut batches, mut seen) = (Scan::new(target, fragments).stream()?, Vec::new());
    while seen.len() < VALUES_SEEN
        && seen.first().is_none_or(|first| *first == "Int64")
        && let Some(batch) = batches.try_next().await?
    {
        seen.extend(types(target, &batch, path)?);
    }
    seen.truncate(VALUES_SEEN);
    Ok(match seen.first().copied() {
        Some("Int64") if seen.contains(&"Float64") => Some("Float64"),
        first => first,
    })
}

/// An empty segment has seen no value, so its type must not bind a refresh.
pub(super) fn forget_assumed_type(segment: &IndexMetadata, options: &mut BTreeMap<String, String>) {
    let is_empty = (segment.fragment_bitmap.as_ref()).is_some_and(|covered| covered.is_empty());
    if is_empty && options.get(TYPE).is_some_and(|name| name == ASSUMED_TYPE) {
        options.remove(TYPE);
    }
}
