//! `AppendTable` and `FragmentWriter`: the rows of a streaming sink, as Arrow IPC messages.

use std::collections::BTreeMap;

use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::{StreamDecoder, StreamReader};
use jni::objects::{JByteArray, JClass, JLongArray, JString};
use jni::sys::{jint, jlong};
use jni::{Env, EnvUnowned, jni_mangle};
use lance_indexer::write::{
    self, Append, Checkpoint, FragmentWriter, Match, Setup, Ticket, Written,
};
use lance_indexer::{DistributedIndexBuilder, Error, IndexConfig, Request};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::entry::{
    ByteArrays, Result, entry, from_byte_arrays, from_json, invalid, to_json, unsigned,
};
use crate::table::Table;
use crate::{handles, runtime};

fn malformed(error: ArrowError) -> Error {
    invalid(format!("malformed Arrow message: {error}"))
}

fn read_schema(message: &[u8]) -> lance_indexer::Result<SchemaRef> {
    let reader = StreamReader::try_new(message, None).map_err(malformed)?;
    Ok(reader.schema())
}

/// A method of `AppendTable`. Its binary inputs are one schema, or writers' parts.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Call {
    Check {
        indexes: Vec<Request>,
        setup: Setup,
    },
    KeyIndexes(Vec<Request>),
    Prepare(Setup),
    JsonFault,
    CreateIfMissing,
    Summary,
    UpdateMetadata(BTreeMap<String, Option<String>>),
    SizeBytes,
    Commit {
        ticket: Ticket,
        checkpoint: Option<Checkpoint>,
        required: Match,
    },
    CheckCommittedFiles,
    CheckRecentFiles,
}

impl Call {
    async fn run(
        self,
        table: &DistributedIndexBuilder,
        inputs: Vec<Vec<u8>>,
    ) -> lance_indexer::Result<Value> {
        let context = table.context();
        let schema = || read_schema(&inputs.concat());
        let parts = || -> lance_indexer::Result<Vec<Written>> {
            inputs.iter().map(|part| Written::decode(part)).collect()
        };
        Ok(match self {
            Self::Check { indexes, setup } => {
                write::check(context, schema()?, &configs(indexes)?, &setup)
                    .await?
                    .into()
            }
            Self::KeyIndexes(declared) => {
                let declared = configs(declared)?;
                json!({ "indexes": write::key_indexes(context, schema()?, &declared).await? })
            }
            Self::Prepare(setup) => {
                json!({ "columns": write::prepare(context, schema()?, &setup).await? })
            }
            Self::JsonFault => json_fault(&inputs),
            Self::CreateIfMissing => write::create_if_missing(context, schema()?).await?.into(),
            Self::Summary => serde_json::to_value(write::summary(context).await?)?,
            Self::UpdateMetadata(updates) => {
                write::update_metadata(context, &updates).await?.into()
            }
            Self::SizeBytes => parts()?.iter().map(Written::size_bytes).sum::<u64>().into(),
            Self::Commit {
                ticket,
                checkpoint,
                required,
            } => {
                let append = Append {
                    ticket,
                    checkpoint,
                    parts: parts()?,
                };
                serde_json::to_value(write::commit(context, &append, required).await?)?
            }
            Self::CheckCommittedFiles => write::check_committed_files(context, &parts()?)
                .await?
                .into(),
            Self::CheckRecentFiles => write::check_recent_files(context).await?.into(),
        })
    }
}

fn configs(requests: Vec<Request>) -> lance_indexer::Result<Vec<IndexConfig>> {
    let config = |request| match request {
        Request::Create(config) => Ok(config),
        _ => Err(invalid("a sink takes the configurations of its indexes")),
    };
    requests.into_iter().map(config).collect()
}

fn json_fault(inputs: &[Vec<u8>]) -> Value {
    json!({ "fault": write::json_fault(&String::from_utf8_lossy(&inputs.concat())) })
}

/// Runs a call that an interrupt or a close of the writer cancels.
fn on_writer<T: Send + 'static>(
    env: &mut Env,
    writer: jlong,
    call: impl AsyncFnOnce(&mut FragmentWriter) -> lance_indexer::Result<T> + Send + 'static,
) -> Result<T> {
    let writer = handles::get::<Mutex<FragmentWriter>>(writer)?;
    let owners = [writer.closed.clone()];
    runtime::run(env, &owners, async move || {
        let mut writer = writer.lock().await;
        call(&mut writer).await
    })
}

#[jni_mangle("io.lanceindexer.internal.append.AppendTable")]
pub fn invoke<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    request: JString<'local>,
    inputs: ByteArrays<'local>,
) -> JString<'local> {
    entry(env, |env| {
        let call: Call = from_json(env, &request)?;
        let inputs = from_byte_arrays(env, &inputs)?;
        if matches!(call, Call::JsonFault) {
            // It is asked for each value, so it stays on this thread.
            return to_json(env, &json_fault(&inputs));
        }
        let commits = matches!(call, Call::Commit { .. } | Call::UpdateMetadata(_));
        let table = handles::get::<Table>(table)?;
        let answer = table.run_or_commit(env, commits, async move |table| {
            call.run(table, inputs).await
        })?;
        to_json(env, &answer)
    })
}

#[jni_mangle("io.lanceindexer.internal.append.AppendTable")]
pub fn start_writer<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    schema: JByteArray<'local>,
) -> jlong {
    entry(env, |env| {
        let schema = read_schema(&env.convert_byte_array(&schema)?)?;
        let writer = handles::get::<Table>(table)?.run(env, async move |table| {
            FragmentWriter::start(table.context(), schema).await
        })?;
        Ok(handles::insert(Mutex::new(writer)))
    })
}

/// The places of deleted keys among a writer's rows. A stream of rows comes without any.
fn places(env: &mut Env, rows_before: &JLongArray) -> Result<Option<Vec<u64>>> {
    if rows_before.is_null() {
        return Ok(None);
    }
    let mut places = vec![0; rows_before.len(env)?];
    rows_before.get_region(env, 0, &mut places)?;
    let place = |rows: jlong| Ok(unsigned(rows, "a count of rows")? as u64);
    places
        .into_iter()
        .map(place)
        .collect::<Result<_>>()
        .map(Some)
}

#[jni_mangle("io.lanceindexer.internal.append.FragmentWriter")]
pub fn write_stream<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    writer: jlong,
    stream: JByteArray<'local>,
    length: jint,
    rows_before: JLongArray<'local>,
) {
    entry(env, |env| {
        let mut bytes = vec![0; unsigned(length, "the length")?];
        stream.get_region(env, 0, &mut bytes)?;
        let mut unread = Buffer::from_vec::<i8>(bytes);
        let deletions = places(env, &rows_before)?;
        on_writer(env, writer, async move |writer| {
            let mut places = deletions.as_deref();
            // The decoder validates the arrays, and copies only those that are misaligned.
            let mut decoder = StreamDecoder::new();
            while !unread.is_empty() {
                let Some(batch) = decoder.decode(&mut unread).map_err(malformed)? else {
                    continue;
                };
                match &mut places {
                    None => writer.write(&batch).await?,
                    Some(places) => {
                        let own = places.split_off(..batch.num_rows());
                        writer.delete(&batch, own.unwrap_or_default())?;
                    }
                }
            }
            decoder.finish().map_err(malformed)
        })
    });
}

#[jni_mangle("io.lanceindexer.internal.append.FragmentWriter")]
pub fn finish_part<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    writer: jlong,
) -> JByteArray<'local> {
    entry(env, |env| {
        let part = on_writer(env, writer, async |writer| writer.finish().await?.encode())?;
        Ok(env.byte_array_from_slice(&part)?)
    })
}
