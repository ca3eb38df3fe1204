//! `DistributedIndexBuilder`: the stages that take and give only plans, results and reports.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jni::objects::{JByteArray, JClass, JString};
use jni::sys::{jboolean, jint, jlong};
use jni::{Env, EnvUnowned, jni_mangle};
use lance_indexer::{
    CheckResult, DistributedIndexBuilder, Draft, Input, PartitionResult, Plan, Request,
    SegmentResult, VerifyPlan,
};
use serde_json::json;

use crate::entry::{ByteArrays, Result, decode_all, entry, from_json, to_json, unsigned};
use crate::handles::{self, Handle, lock};
use crate::runtime;

/// What a Java `DistributedIndexBuilder` refers to.
pub(crate) struct Table {
    pub builder: DistributedIndexBuilder,
    pub draft: LastDecoded<Draft>,
    plan: LastDecoded<Plan>,
    verify_plan: LastDecoded<VerifyPlan>,
}

/// Every task brings the same plan, and a plan that holds a model is slow to decode.
pub(crate) struct LastDecoded<T>(Mutex<Option<(Vec<u8>, Arc<T>)>>);

impl<T> LastDecoded<T> {
    pub fn get(
        &self,
        env: &Env,
        array: &JByteArray,
        decode: fn(&[u8]) -> lance_indexer::Result<T>,
    ) -> Result<Arc<T>> {
        let bytes = env.convert_byte_array(array)?;
        match &mut *lock(&self.0) {
            Some((last, value)) if *last == bytes => Ok(value.clone()),
            slot => {
                let value = Arc::new(decode(&bytes)?);
                *slot = Some((bytes, value.clone()));
                Ok(value)
            }
        }
    }
}

pub(crate) fn table_and_plan(
    env: &Env,
    table: jlong,
    plan: &JByteArray,
) -> Result<(Handle<Table>, Arc<Plan>)> {
    let table = handles::get::<Table>(table)?;
    let plan = table.plan.get(env, plan, Plan::decode)?;
    Ok((table, plan))
}

impl Handle<Table> {
    /// Runs a stage that an interrupt or a close of the table cancels.
    pub fn run<T: Send + 'static>(
        &self,
        env: &mut Env,
        stage: impl AsyncFnOnce(&DistributedIndexBuilder) -> lance_indexer::Result<T> + Send + 'static,
    ) -> Result<T> {
        let table = self.clone();
        runtime::run(env, std::slice::from_ref(&self.closed), async move || {
            stage(&table.builder).await
        })
    }
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn open<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    uri: JString<'local>,
    storage_options: JString<'local>,
    workers: jint,
    task_memory: jlong,
    index_cache: jlong,
    spill_folder: JString<'local>,
) -> jlong {
    entry(env, |env| {
        let builder = DistributedIndexBuilder::new(uri.try_to_string(env)?)
            .storage_options(from_json(env, &storage_options)?)
            .index_cache_size(unsigned(index_cache, "the index cache's size")?)
            .spill_folder(spill_folder.try_to_string(env)?.into())
            .workers(unsigned(workers, "workers")?)
            .task_memory_budget(unsigned(task_memory, "the memory budget")?);
        Ok(handles::insert(Table {
            builder,
            draft: LastDecoded(Mutex::new(None)),
            plan: LastDecoded(Mutex::new(None)),
            verify_plan: LastDecoded(Mutex::new(None)),
        }))
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn update_storage_options<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    storage_options: JString<'local>,
) {
    entry(env, |env| {
        let options = from_json(env, &storage_options)?;
        let table = handles::get::<Table>(table)?;
        table.builder.update_storage_options(options);
        Ok(())
    });
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn plan<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    request: JString<'local>,
) -> JByteArray<'local> {
    entry(env, |env| {
        let request: Request = from_json(env, &request)?;
        let plan = handles::get::<Table>(table)?.run(env, async move |builder| {
            builder.plan(request).await?.encode()
        })?;
        Ok(env.byte_array_from_slice(&plan)?)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn remaining<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
) -> JString<'local> {
    /// Encoded results are UTF-8.
    fn texts<T>(
        results: &[T],
        encode: fn(&T) -> lance_indexer::Result<Vec<u8>>,
    ) -> lance_indexer::Result<Vec<String>> {
        let text = |result| Ok(String::from_utf8_lossy(&encode(result)?).into_owned());
        results.iter().map(text).collect()
    }

    entry(env, |env| {
        let (table, plan) = table_and_plan(env, table, &plan)?;
        let left = table.run(env, async move |builder| builder.remaining(&plan).await)?;
        let report = json!({
            "splits": left.splits,
            "partitions": left.partitions,
            "segments": left.segments,
            "built": texts(&left.built, PartitionResult::encode)?,
            "merged": texts(&left.merged, SegmentResult::encode)?,
        });
        to_json(env, &report)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn build_from_fragments<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    partition: jint,
) -> JByteArray<'local> {
    entry(env, |env| {
        let (table, plan) = table_and_plan(env, table, &plan)?;
        let partition = unsigned(partition, "the partition")?;
        let built = table.run(env, async move |builder| {
            builder
                .build_distributed_index(&plan, partition, Input::Fragments)
                .await
        })?;
        Ok(env.byte_array_from_slice(&built.encode()?)?)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn merge<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    segment: jint,
    partitions: ByteArrays<'local>,
) -> JByteArray<'local> {
    entry(env, |env| {
        let (table, plan) = table_and_plan(env, table, &plan)?;
        let segment = unsigned(segment, "the segment")?;
        let partitions = decode_all(env, &partitions, PartitionResult::decode)?;
        let merged = table.run(env, async move |builder| {
            builder.merge_metadata(&plan, segment, &partitions).await
        })?;
        Ok(env.byte_array_from_slice(&merged.encode()?)?)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn commit<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    segments: ByteArrays<'local>,
) -> JString<'local> {
    entry(env, |env| {
        let (table, plan) = table_and_plan(env, table, &plan)?;
        let segments = decode_all(env, &segments, SegmentResult::decode)?;
        let committed = runtime::run_to_end(env, async move || {
            table.builder.commit_index(&plan, &segments).await
        })?;
        to_json(env, &committed)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn list<'local>(env: EnvUnowned<'local>, _: JClass<'local>, table: jlong) -> JString<'local> {
    entry(env, |env| {
        let indexes =
            handles::get::<Table>(table)?.run(env, async |builder| builder.list().await)?;
        to_json(env, &BTreeMap::from([("indexes", indexes)]))
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn drop_index<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    name: JString<'local>,
) {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        let name = name.try_to_string(env)?;
        runtime::run_to_end(env, async move || table.builder.drop_index(&name).await)
    });
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn clean<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    older_than_millis: jlong,
    dry_run: jboolean,
) -> JString<'local> {
    entry(env, |env| {
        let older_than = Duration::from_millis(unsigned(older_than_millis, "the age")? as u64);
        let cleaned = handles::get::<Table>(table)?.run(env, async move |builder| {
            builder.clean(older_than, dry_run).await
        })?;
        to_json(env, &cleaned)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn plan_verify<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    name: JString<'local>,
) -> JByteArray<'local> {
    entry(env, |env| {
        let name = name.try_to_string(env)?;
        let plan = handles::get::<Table>(table)?.run(env, async move |builder| {
            builder.plan_verify(&name).await?.encode()
        })?;
        Ok(env.byte_array_from_slice(&plan)?)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn run_check<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    check: jint,
) -> JByteArray<'local> {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        let plan = table.verify_plan.get(env, &plan, VerifyPlan::decode)?;
        let check = unsigned(check, "the check")?;
        let found = table.run(env, async move |builder| {
            builder.run_check(&plan, check).await
        })?;
        Ok(env.byte_array_from_slice(&found.encode()?)?)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn conclude_verify<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    checks: ByteArrays<'local>,
) -> JString<'local> {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        let plan = table.verify_plan.get(env, &plan, VerifyPlan::decode)?;
        let checks = decode_all(env, &checks, CheckResult::decode)?;
        let verdict = table.run(env, async move |builder| {
            builder.conclude_verify(&plan, &checks).await
        })?;
        to_json(env, &verdict)
    })
}
