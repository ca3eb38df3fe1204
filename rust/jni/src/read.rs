//! The reads of an SQL engine. Filters nest, so they are parsed on a stage's larger stack.

use futures::{StreamExt, TryStreamExt, future};
use jni::objects::{JByteArray, JClass, JString};
use jni::sys::{jint, jlong};
use jni::{EnvUnowned, jni_mangle};
use lance_indexer::Context;
use lance_indexer::read::{self, Predicate, Read, ReadPlan, TableVersion};
use serde_json::{Value, json};

use crate::entry::{entry, from_json, invalid, unsigned};
use crate::export::{Export, unsliced};
use crate::handles;
use crate::pull::Pull;
use crate::table::Table;

/// Parses a filter as deep down as a plan holds it, since the parser has a limit on nesting.
fn predicate(json: &str) -> Option<Predicate> {
    let parsed = serde_json::from_str::<[[[Predicate; 1]; 1]; 1]>(&format!("[[[{json}]]]"));
    let parsed = parsed.inspect_err(|error| log::debug!("a filter is not pushed: {error}"));
    parsed.ok().map(|[[[predicate]]]| predicate)
}

pub(crate) async fn can_push(
    context: &Context,
    version: &TableVersion,
    filters: &[String],
) -> lance_indexer::Result<Value> {
    let filters: Vec<_> = filters.iter().map(|json| predicate(json)).collect();
    let parsed: Vec<_> = filters.iter().flatten().cloned().collect();
    let mut answers = read::can_push(context, version, &parsed).await?.into_iter();
    let answer = |filter: &Option<_>| filter.is_some() && answers.next() == Some(true);
    Ok(json!({ "pushed": Vec::from_iter(filters.iter().map(answer)) }))
}

pub(crate) async fn plan_read(
    context: &Context,
    version: &TableVersion,
    read: &str,
    hints: &[Vec<u8>],
) -> lance_indexer::Result<Value> {
    let read = serde_json::from_str::<Read>(read);
    let mut read = read.map_err(|error| invalid(format!("malformed read: {error}")))?;
    let hint = |json: &Vec<u8>| predicate(&String::from_utf8_lossy(json));
    read.hints = hints.iter().filter_map(hint).collect();
    let plan = read::plan_read(context, version, read).await?;
    Ok(json!({
        "plan": String::from_utf8_lossy(&plan.encode()?),
        "task_count": plan.tasks.len(),
        "indexes": plan.indexes,
        "key_indexes": plan.key_indexes,
        "rows": plan.rows,
        "fragments": plan.tasks.iter().map(Vec::len).sum::<usize>(),
        "table_fragments": plan.table_fragments,
    }))
}

#[allow(clippy::too_many_arguments)]
#[jni_mangle("io.lanceindexer.internal.jni.Native")]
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
        let table = handles::get::<Table>(table)?;
        let version = TableVersion::decode(&env.convert_byte_array(&version)?)?;
        let columns: Vec<String> = from_json(env, &columns)?;
        let (plan, task) = (env.convert_byte_array(&plan)?, unsigned(task, "the task")?);
        let (schema, batches) = table.run(env, async move |builder| {
            let (context, plan) = (builder.context(), ReadPlan::decode(&plan)?);
            let schema = if plan.has_own_types() {
                read::own_schema(context, &version, Some(&columns)).await?
            } else {
                read::read_schema(context, &version, Some(&columns)).await?
            };
            Ok((schema, read::read_rows(context, &plan, task).await?))
        })?;
        let batches = batches.try_filter(|batch| future::ready(batch.num_rows() > 0));
        let batches = batches.map(|batch| unsliced(&batch?)).boxed();
        let rows = Export::of_stream(schema, Pull::new(batches, 1, table.closed));
        // SAFETY: `ArrowStreams` passes an empty struct that it keeps open during the call.
        Ok(unsafe { rows.write_to(stream_address) })
    })
}
