//! Planning in rounds, whose tasks an engine runs.

use jni::objects::{JByteArray, JClass, JString};
use jni::sys::{jboolean, jint, jlong};
use jni::{EnvUnowned, jni_mangle};
use lance_indexer::{Draft, Learnt, Request};

use crate::builder::Table;
use crate::entry::{ByteArrays, decode_all, entry, from_json, unsigned};
use crate::handles;

#[jni_mangle("io.lanceindexer.Native")]
pub fn draft<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    request: JString<'local>,
    engine_can_sort: jboolean,
) -> JByteArray<'local> {
    entry(env, |env| {
        let request: Request = from_json(env, &request)?;
        let draft = handles::get::<Table>(table)?.run(env, async move |builder| {
            builder.draft(request, engine_can_sort).await?.encode()
        })?;
        Ok(env.byte_array_from_slice(&draft)?)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn read_draft<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    draft: JByteArray<'local>,
) -> jint {
    entry(env, |env| {
        Ok(Draft::decode(&env.convert_byte_array(&draft)?)?.task_count() as jint)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn run_draft_task<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    draft: JByteArray<'local>,
    task: jint,
) -> JByteArray<'local> {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        let draft = table.draft.get(env, &draft, Draft::decode)?;
        let task = unsigned(task, "the task")?;
        let learnt = table.run(env, async move |builder| {
            builder.run_draft_task(&draft, task).await?.encode()
        })?;
        Ok(env.byte_array_from_slice(&learnt)?)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn advance_draft<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    draft: JByteArray<'local>,
    results: ByteArrays<'local>,
) -> JByteArray<'local> {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        let draft = table.draft.get(env, &draft, Draft::decode)?;
        let results = decode_all(env, &results, Learnt::decode)?;
        let next = table.run(env, async move |builder| {
            builder.advance_draft(&draft, &results).await?.encode()
        })?;
        Ok(env.byte_array_from_slice(&next)?)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn plan_of_draft<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    draft: JByteArray<'local>,
) -> JByteArray<'local> {
    entry(env, |env| {
        let plan = Draft::decode(&env.convert_byte_array(&draft)?)?.plan()?;
        Ok(env.byte_array_from_slice(&plan.encode()?)?)
    })
}
