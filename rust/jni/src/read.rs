//! The reads of an SQL engine. Filters nest, so they are parsed on a stage's larger stack.

use futures::{StreamExt, TryStreamExt, future};
use jni::objects::{JByteArray, JClass, JString};
use jni::sys::{jint, jlong};
use jni::{Env, EnvUnowned, jni_mangle};
use lance_indexer::read::{self, Predicate, ReadPlan, TableVersion};
use serde_json::json;

use crate::builder::Table;
use crate::entry::{Result, entry, from_json, invalid, to_json, unsigned};
use crate::export::{Export, unsliced};
use crate::handles;
use crate::pull::Pull;
use crate::streams::to_ipc;

fn version_of(env: &Env, bytes: &JByteArray) -> Result<TableVersion> {
    Ok(TableVersion::decode(&env.convert_byte_array(bytes)?)?)
}

/// Parses a filter as deep down as a plan holds it, since the parser has a limit on nesting.
fn predicate(json: &str) -> Option<Predicate> {
    let parsed = serde_json::from_str::<[[[Predicate; 1]; 1]; 1]>(&format!("[[[{json}]]]"));
    let parsed = parsed.inspect_err(|error| log::debug!("a filter is not pushed: {error}"));
    parsed.ok().map(|[[[predicate]]]| predicate)
}

#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn pin<'local>(env: EnvUnowned<'local>, _: JClass<'local>, table: jlong) -> JByteArray<'local> {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        let version = table.run(env, async |builder| {
            read::pin(builder.context()).await?.encode()
        })?;
        Ok(env.byte_array_from_slice(&version)?)
    })
}

#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn read_schema<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    version: JByteArray<'local>,
    columns: JString<'local>,
) -> JByteArray<'local> {
    entry(env, |env| {
        let version = version_of(env, &version)?;
        let columns: Option<Vec<String>> = from_json(env, &columns)?;
        let schema = handles::get::<Table>(table)?.run(env, async move |builder| {
            read::read_schema(builder.context(), &version, columns.as_deref()).await
        })?;
        to_ipc(env, &schema)
    })
}

#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn can_push<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    version: JByteArray<'local>,
    filters: JString<'local>,
) -> JString<'local> {
    entry(env, |env| {
        let version = version_of(env, &version)?;
        let filters: Vec<String> = from_json(env, &filters)?;
        let pushed = handles::get::<Table>(table)?.run(env, async move |builder| {
            let filters: Vec<_> = filters.iter().map(|json| predicate(json)).collect();
            let parsed: Vec<_> = filters.iter().flatten().cloned().collect();
            let mut answers = read::can_push(builder.context(), &version, &parsed)
                .await?
                .into_iter();
            let answer = |filter: &Option<_>| filter.is_some() && answers.next() == Some(true);
            Ok(filters.iter().map(answer).collect::<Vec<_>>())
        })?;
        to_json(env, &json!({ "pushed": pushed }))
    })
}

#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn plan_read<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    version: JByteArray<'local>,
    read: JString<'local>,
) -> JString<'local> {
    entry(env, |env| {
        let (version, read) = (version_of(env, &version)?, read.try_to_string(env)?);
        let outline = handles::get::<Table>(table)?.run(env, async move |builder| {
            let read = serde_json::from_str(&read);
            let read = read.map_err(|error| invalid(format!("malformed read: {error}")))?;
            let plan = read::plan_read(builder.context(), &version, read).await?;
            let encoded = plan.encode()?;
            Ok(json!({
                "plan": String::from_utf8_lossy(&encoded),
                "task_count": plan.tasks.len(),
                "indexes": plan.indexes,
                "rows": plan.rows,
                "fragments": plan.tasks.iter().map(Vec::len).sum::<usize>(),
                "table_fragments": plan.table_fragments,
            }))
        })?;
        to_json(env, &outline)
    })
}

#[allow(clippy::too_many_arguments)]
#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn read_rows<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    version: JByteArray<'local>,
    columns: JString<'local>,
    plan: JByteArray<'local>,
    task: jint,
    stream_address: jlong,
) -> jlong {
    entry(env, |env| {
        let (table, version) = (handles::get::<Table>(table)?, version_of(env, &version)?);
        let columns: Vec<String> = from_json(env, &columns)?;
        let (plan, task) = (env.convert_byte_array(&plan)?, unsigned(task, "the task")?);
        let (schema, batches) = table.run(env, async move |builder| {
            let schema = read::read_schema(builder.context(), &version, Some(&columns)).await?;
            let plan = ReadPlan::decode(&plan)?;
            Ok((
                schema,
                read::read_rows(builder.context(), &plan, task).await?,
            ))
        })?;
        let batches = batches.try_filter(|batch| future::ready(batch.num_rows() > 0));
        let batches = batches.map(|batch| unsliced(&batch?)).boxed();
        let rows = Export::of_stream(schema, Pull::new(batches, 1, table.closed));
        // SAFETY: `ArrowStreams` passes an empty struct that it keeps open during the call.
        Ok(unsafe { rows.write_to(stream_address) })
    })
}

#[jni_mangle("io.lanceindexer.NativeQueries")]
pub fn count_rows<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    task: jint,
) -> jlong {
    entry(env, |env| {
        let (plan, task) = (env.convert_byte_array(&plan)?, unsigned(task, "the task")?);
        let rows = handles::get::<Table>(table)?.run(env, async move |builder| {
            read::count_rows(builder.context(), &ReadPlan::decode(&plan)?, task).await
        })?;
        Ok(rows as jlong)
    })
}
