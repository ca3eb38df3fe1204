//! Lookups within this process: a user's, and those of an engine's join.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, NullArray, RecordBatch, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use futures::{StreamExt, TryStreamExt};
use jni::objects::{JClass, JString};
use jni::sys::jlong;
use jni::{EnvUnowned, jni_mangle};
use lance_indexer::read::{self, TableVersion};
use lance_indexer::{Context, DistributedIndexBuilder, Lookup, Result, Rows};
use serde::Deserialize;

use crate::entry::{ByteArrays, entry, from_byte_arrays, invalid};
use crate::export::{Export, unsliced};
use crate::handles;
use crate::pull::Pull;
use crate::search::json_lines;
use crate::table::Table;

/// The lines of a result must fit one Java string.
const MOST_JSON_BYTES: usize = 256 << 20;

/// Java's `Lookup`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GivenLookup {
    keys: Vec<GivenColumn>,
    filters: Vec<String>,
    select: Option<Vec<String>>,
    limit: Option<usize>,
    allow_scan: bool,
}

/// Java's `KeyColumn`. Its values are text, so that none is rounded and no allocator is needed.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenColumn {
    name: String,
    arrow_type: String,
    values: Vec<Option<String>>,
}

impl GivenColumn {
    /// A date or time is a count of its unit, and each byte is one character.
    fn parse(&self) -> Result<ArrayRef, ArrowError> {
        let exact = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        let texts = || StringArray::from_iter(&self.values);
        let bytes = |text: &String| Vec::from_iter(text.chars().map(|byte| byte as u8));
        match self.arrow_type.parse::<DataType>()? {
            DataType::Null => Ok(Arc::new(NullArray::new(self.values.len()))),
            DataType::Binary => {
                let values = self.values.iter().map(|text| text.as_ref().map(bytes));
                Ok(Arc::new(BinaryArray::from_iter(values)))
            }
            temporal if temporal.is_temporal() => {
                let counts = cast_with_options(&texts(), &DataType::Int64, &exact)?;
                cast_with_options(&counts, &temporal, &exact)
            }
            other => cast_with_options(&texts(), &other, &exact),
        }
    }
}

impl GivenLookup {
    async fn run(self, builder: &DistributedIndexBuilder) -> Result<Rows> {
        let (mut filters, mut keys) = (self.filters.into_iter(), Vec::new());
        for column in self.keys {
            let wrong = |why| invalid(format!("a key of column '{}' is wrong: {why}", column.name));
            let values = column.parse().map_err(wrong)?;
            keys.push((column.name, values));
        }
        let lookup = match keys.is_empty() {
            true => Lookup::matching(filters.next().unwrap_or_default()),
            false => Lookup::keys(RecordBatch::try_from_iter(keys)?),
        };
        let mut lookup = filters.fold(lookup, Lookup::filter);
        if let Some(columns) = self.select {
            lookup = lookup.select(columns);
        }
        let lookup = lookup.limit(self.limit.unwrap_or(usize::MAX));
        Box::pin(builder.lookup(lookup.allow_scan(self.allow_scan))).await
    }
}

pub(crate) async fn as_json(
    builder: &DistributedIndexBuilder,
    given: GivenLookup,
) -> Result<Vec<u8>> {
    let (mut rows, mut lines) = (given.run(builder).await?, Vec::new());
    while let Some(batch) = rows.batches.try_next().await? {
        lines.extend(json_lines(&batch)?);
        if lines.len() > MOST_JSON_BYTES {
            return Err(invalid(format!(
                "the rows have more than {MOST_JSON_BYTES} bytes as JSON; read them as Arrow"
            )));
        }
    }
    Ok(lines)
}

/// `read` is the JSON of a `KeyedRead`, and `keys` an IPC stream of one batch.
pub(crate) async fn by_keys(
    context: &Context,
    version: &TableVersion,
    read: &str,
    keys: Option<&[u8]>,
) -> Result<Rows> {
    let read = parsed(read)?;
    let mut columns = None;
    if let Some(keys) = keys {
        let batch = StreamReader::try_new(keys, None).and_then(|mut it| it.next().transpose());
        let batch = batch.map_err(|error| invalid(format!("the keys are malformed: {error}")))?;
        columns = batch.map(|batch| batch.columns().to_vec());
    }
    Box::pin(read::read_by_keys(context, version, &read, columns)).await
}

fn parsed<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| invalid(format!("malformed lookup: {error}")))
}

/// A user's lookup comes without documents, and an engine's with a version and its keys.
#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn lookup<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    request: JString<'local>,
    documents: ByteArrays<'local>,
    stream_address: jlong,
) -> jlong {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        let (request, documents) = (
            request.try_to_string(env)?,
            from_byte_arrays(env, &documents)?,
        );
        let (schema, batches) = table.run(env, async move |builder| {
            let rows = match documents.as_slice() {
                [version, keys] => {
                    let version = TableVersion::decode(version)?;
                    by_keys(builder.context(), &version, &request, Some(keys)).await?
                }
                _ => parsed::<GivenLookup>(&request)?.run(builder).await?,
            };
            let batches = rows.batches.map(|batch| unsliced(&batch?));
            Ok((rows.schema, batches.boxed()))
        })?;
        let rows = Export::of_stream(schema, Pull::new(batches, 1, table.closed));
        // SAFETY: `ArrowStreams` passes an empty struct that it keeps open during the call.
        Ok(unsafe { rows.write_to(stream_address) })
    })
}
