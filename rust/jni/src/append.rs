//! `AppendTable` and `FragmentWriter`: the rows of a streaming sink, as Arrow IPC messages.

use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::{StreamDecoder, StreamReader};
use jni::objects::{JByteArray, JClass, JString};
use jni::sys::{jboolean, jint, jlong};
use jni::{Env, EnvUnowned, jni_mangle};
use lance_indexer::write::{self, FragmentWriter, Ticket, Written};
use lance_indexer::{DistributedIndexBuilder, Error, Request};
use tokio::sync::Mutex;

use crate::entry::{ByteArrays, Result, decode_all, entry, from_json, invalid, unsigned};
use crate::{handles, runtime};

fn malformed(error: ArrowError) -> Error {
    invalid(format!("malformed Arrow message: {error}"))
}

fn read_schema(env: &Env, message: &JByteArray) -> Result<SchemaRef> {
    let bytes = env.convert_byte_array(message)?;
    let reader = StreamReader::try_new(bytes.as_slice(), None).map_err(malformed)?;
    Ok(reader.schema())
}

/// Runs a call that an interrupt or a close of the table cancels.
fn on_table<T: Send + 'static>(
    env: &mut Env,
    table: jlong,
    call: impl AsyncFnOnce(&DistributedIndexBuilder) -> lance_indexer::Result<T> + Send + 'static,
) -> Result<T> {
    let table = handles::get::<DistributedIndexBuilder>(table)?;
    let owners = [table.closed.clone()];
    runtime::run(env, &owners, async move || call(&table).await)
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
pub fn open<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    uri: JString<'local>,
    storage_options: JString<'local>,
) -> jlong {
    entry(env, |env| {
        let table = DistributedIndexBuilder::new(uri.try_to_string(env)?)
            .storage_options(from_json(env, &storage_options)?);
        Ok(handles::insert(table))
    })
}

#[jni_mangle("io.lanceindexer.internal.append.AppendTable")]
pub fn check_job<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    schema: JByteArray<'local>,
    requests: JString<'local>,
) {
    entry(env, |env| {
        let schema = read_schema(env, &schema)?;
        let requests: Vec<Request> = from_json(env, &requests)?;
        let indexes = requests.into_iter().map(|request| match request {
            Request::Create(config) => Ok(config),
            _ => Err(invalid("a sink takes the configurations of its indexes")),
        });
        let indexes = indexes.collect::<lance_indexer::Result<Vec<_>>>()?;
        on_table(env, table, async move |table| {
            write::check(table.context(), schema, &indexes).await
        })
    });
}

#[jni_mangle("io.lanceindexer.internal.append.AppendTable")]
pub fn create<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    schema: JByteArray<'local>,
) {
    entry(env, |env| {
        let schema = read_schema(env, &schema)?;
        on_table(env, table, async move |table| {
            write::create_if_missing(table.context(), schema).await
        })
    });
}

#[jni_mangle("io.lanceindexer.internal.append.AppendTable")]
pub fn count_rows<'local>(env: EnvUnowned<'local>, _: JClass<'local>, table: jlong) -> jlong {
    entry(env, |env| {
        let rows = on_table(env, table, async |table| {
            write::row_count(table.context()).await
        })?;
        Ok(rows as jlong)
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
        let schema = read_schema(env, &schema)?;
        let writer = on_table(env, table, async move |table| {
            FragmentWriter::start(table.context(), schema).await
        })?;
        Ok(handles::insert(Mutex::new(writer)))
    })
}

#[jni_mangle("io.lanceindexer.internal.append.AppendTable")]
pub fn append<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    series: JString<'local>,
    number: jlong,
    parts: ByteArrays<'local>,
) -> jboolean {
    entry(env, |env| {
        let series = series.try_to_string(env)?.parse();
        let ticket = Ticket {
            series: series.map_err(|_| invalid("the series must be a UUID"))?,
            number: unsigned(number, "the number of an append")? as u64,
        };
        let parts = decode_all(env, &parts, Written::decode)?;
        let table = handles::get::<DistributedIndexBuilder>(table)?;
        runtime::run_to_end(env, async move || {
            write::commit(table.context(), ticket, &parts).await
        })
    })
}

#[jni_mangle("io.lanceindexer.internal.append.FragmentWriter")]
pub fn write_stream<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    writer: jlong,
    stream: JByteArray<'local>,
    length: jint,
) {
    entry(env, |env| {
        let mut bytes = vec![0; unsigned(length, "the length")?];
        stream.get_region(env, 0, &mut bytes)?;
        let mut unread = Buffer::from_vec::<i8>(bytes);
        on_writer(env, writer, async move |writer| {
            // The decoder validates the arrays, and copies only those that are misaligned.
            let mut decoder = StreamDecoder::new();
            while !unread.is_empty() {
                if let Some(batch) = decoder.decode(&mut unread).map_err(malformed)? {
                    writer.write(&batch).await?;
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

#[jni_mangle("io.lanceindexer.internal.append.FragmentWriter")]
pub fn measure<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    part: JByteArray<'local>,
) -> jlong {
    entry(env, |env| {
        let part = Written::decode(&env.convert_byte_array(&part)?)?;
        Ok(part.size_bytes() as jlong)
    })
}
