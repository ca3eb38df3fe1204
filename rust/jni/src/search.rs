//! The stages of a search.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::json::WriterBuilder;
use arrow::json::writer::{EncoderOptions, LineDelimited, make_encoder};
use jni::objects::{JByteArray, JClass, JDoubleArray, JIntArray, JString};
use jni::sys::{jboolean, jint, jlong};
use jni::{Env, EnvUnowned, jni_mangle};
use lance_indexer::read::portable;
use lance_indexer::{DistributedIndexBuilder, ErrorKind, Hits, Search, SearchPlan, Statistics};
use serde_json::json;

use crate::builder::Table;
use crate::entry::{ByteArrays, Result, decode_all, entry, from_json, invalid, to_json, unsigned};
use crate::export::{Export, unsliced};
use crate::handles;

/// A plan is stale only if its version went away under it, so one more try is enough.
async fn search_latest(
    builder: &DistributedIndexBuilder,
    search: Search,
) -> lance_indexer::Result<RecordBatch> {
    match Box::pin(builder.search(search.clone())).await {
        Err(error) if error.kind() == ErrorKind::Stale => Box::pin(builder.search(search)).await,
        outcome => outcome,
    }
}

fn for_java(rows: RecordBatch, in_portable_types: bool) -> lance_indexer::Result<Export> {
    let rows = match in_portable_types {
        true => portable(&rows)?,
        false => rows,
    };
    Ok(Export::of_batch(unsliced(&rows)?))
}

fn json_lines(rows: &RecordBatch) -> lance_indexer::Result<String> {
    let options = EncoderOptions::default();
    let writable = |column: &RecordBatch| {
        let field = &column.schema_ref().fields()[0];
        make_encoder(field, column.column(0), &options).is_ok()
    };
    let mut columns = Vec::new();
    for (at, field) in rows.schema_ref().fields().iter().enumerate() {
        let mut column = rows.project(&[at])?;
        if !writable(&column) {
            column = portable(&column).ok().filter(writable).ok_or_else(|| {
                let (name, own) = (field.name(), field.data_type());
                invalid(format!(
                    "JSON cannot hold column '{name}', a {own}; select others"
                ))
            })?;
        }
        columns.push((field.name(), Arc::clone(column.column(0))));
    }
    let format = WriterBuilder::new().with_explicit_nulls(true);
    let mut writer = format.build::<_, LineDelimited>(Vec::new());
    writer.write(&RecordBatch::try_from_iter(columns)?)?;
    writer.finish()?;
    Ok(String::from_utf8_lossy(&writer.into_inner()).into_owned())
}

fn plan_of(env: &Env, bytes: &JByteArray) -> Result<SearchPlan> {
    Ok(SearchPlan::decode(&env.convert_byte_array(bytes)?)?)
}

fn vectors_of(env: &Env, values: &JDoubleArray, lengths: &JIntArray) -> Result<Vec<Vec<f64>>> {
    let mut flat = vec![0.0; values.len(env)?];
    values.get_region(env, 0, &mut flat)?;
    let mut counts = vec![0; lengths.len(env)?];
    lengths.get_region(env, 0, &mut counts)?;
    let mut flat = flat.into_iter();
    let next = |count: jint| flat.by_ref().take(count as usize).collect();
    Ok(counts.into_iter().map(next).collect())
}

#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn search<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    request: JString<'local>,
    in_portable_types: jboolean,
    stream_address: jlong,
) -> jlong {
    entry(env, |env| {
        let request: Search = from_json(env, &request)?;
        let rows = handles::get::<Table>(table)?.run(env, async move |builder| {
            for_java(search_latest(builder, request).await?, in_portable_types)
        })?;
        // SAFETY: `ArrowStreams` passes an empty struct that it keeps open during the call.
        Ok(unsafe { rows.write_to(stream_address) })
    })
}

#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn search_as_json<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    request: JString<'local>,
) -> JString<'local> {
    entry(env, |env| {
        let request: Search = from_json(env, &request)?;
        let lines = handles::get::<Table>(table)?.run(env, async move |builder| {
            json_lines(&search_latest(builder, request).await?)
        })?;
        Ok(env.new_string(lines)?)
    })
}

#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn plan_search<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    request: JString<'local>,
) -> JByteArray<'local> {
    entry(env, |env| {
        let request: Search = from_json(env, &request)?;
        let plan = handles::get::<Table>(table)?.run(env, async move |builder| {
            builder.plan_search(request).await?.encode()
        })?;
        Ok(env.byte_array_from_slice(&plan)?)
    })
}

#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn gather_statistics<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    task: jint,
) -> JByteArray<'local> {
    entry(env, |env| {
        let (plan, task) = (plan_of(env, &plan)?, unsigned(task, "the task")?);
        let gathered = handles::get::<Table>(table)?.run(env, async move |builder| {
            builder.gather_statistics(&plan, task).await?.encode()
        })?;
        Ok(env.byte_array_from_slice(&gathered)?)
    })
}

#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn search_task<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    task: jint,
    statistics: ByteArrays<'local>,
) -> JByteArray<'local> {
    entry(env, |env| {
        let (plan, task) = (plan_of(env, &plan)?, unsigned(task, "the task")?);
        let statistics = decode_all(env, &statistics, Statistics::decode)?;
        let hits = handles::get::<Table>(table)?.run(env, async move |builder| {
            builder
                .search_task(&plan, task, &statistics)
                .await?
                .encode()
        })?;
        Ok(env.byte_array_from_slice(&hits)?)
    })
}

#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn fetch_hits<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    hits: ByteArrays<'local>,
    in_portable_types: jboolean,
    stream_address: jlong,
) -> jlong {
    entry(env, |env| {
        let plan = plan_of(env, &plan)?;
        let hits = decode_all(env, &hits, Hits::decode)?;
        let rows = handles::get::<Table>(table)?.run(env, async move |builder| {
            for_java(builder.fetch_hits(&plan, &hits).await?, in_portable_types)
        })?;
        // SAFETY: `ArrowStreams` passes an empty struct that it keeps open during the call.
        Ok(unsafe { rows.write_to(stream_address) })
    })
}

#[allow(clippy::too_many_arguments)]
#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn join_neighbours<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    values: JDoubleArray<'local>,
    lengths: JIntArray<'local>,
    in_portable_types: jboolean,
    stream_address: jlong,
) -> jlong {
    entry(env, |env| {
        let (plan, vectors) = (plan_of(env, &plan)?, vectors_of(env, &values, &lengths)?);
        let rows = handles::get::<Table>(table)?.run(env, async move |builder| {
            let rows = builder.join_neighbours(&plan, &vectors).await?;
            for_java(rows, in_portable_types)
        })?;
        // SAFETY: `ArrowStreams` passes an empty struct that it keeps open during the call.
        Ok(unsafe { rows.write_to(stream_address) })
    })
}

#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn read_search_plan<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    bytes: JByteArray<'local>,
) -> JString<'local> {
    entry(env, |env| {
        let plan = plan_of(env, &bytes)?;
        let outline = json!({
            "task_count": plan.task_count(),
            "needs_statistics": plan.needs_statistics(),
        });
        to_json(env, &outline)
    })
}
