//! `BlockIterator` and `Exchange`: the way of blocks from a split to a build.

use std::collections::HashSet;

use futures::TryStreamExt;
use jni::objects::{JByteArray, JClass, JIntArray, JObject, JString};
use jni::sys::{jint, jlong};
use jni::{EnvUnowned, JValue, jni_mangle, jni_sig, jni_str};
use lance_indexer::{Block, Exchange, Input};

use crate::builder::table_and_plan;
use crate::entry::{entry, unsigned};
use crate::pull::Pull;
use crate::{handles, runtime};

const BLOCKS_AT_ONCE: usize = 16;

#[jni_mangle("io.lanceindexer.Native")]
pub fn split<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    split: jint,
) -> jlong {
    entry(env, |env| {
        let (table, plan) = table_and_plan(env, table, &plan)?;
        let split = unsigned(split, "the split")?;
        let blocks = table.run(env, async move |builder| builder.split(&plan, split).await)?;
        Ok(handles::insert(Pull::new(
            blocks,
            BLOCKS_AT_ONCE,
            table.closed,
        )))
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn next_block<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    blocks: jlong,
) -> JObject<'local> {
    entry(env, |env| {
        let blocks = handles::get::<Pull<Block>>(blocks)?;
        let Some(block) = blocks.next(env, &blocks.closed)? else {
            return Ok(JObject::null());
        };
        let bytes = env.byte_array_from_slice(block.as_bytes())?;
        Ok(env.new_object(
            jni_str!("io/lanceindexer/Block"),
            jni_sig!("(I[B)V"),
            &[
                JValue::Int(block.partition() as jint),
                JValue::Object(&bytes),
            ],
        )?)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn new_exchange<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    memory_budget: jlong,
    spill_folder: JString<'local>,
) -> jlong {
    entry(env, |env| {
        let memory_budget = unsigned(memory_budget, "the memory budget")?;
        let spill_folder = spill_folder.try_to_string(env)?.into();
        Ok(handles::insert(Exchange::new(
            memory_budget,
            Some(spill_folder),
        )))
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn put_block<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    exchange: jlong,
    block: JByteArray<'local>,
) {
    entry(env, |env| {
        let exchange = handles::get::<Exchange>(exchange)?;
        runtime::check_cancelled(env, &[])?;
        let block = Block::from_bytes(env.convert_byte_array(&block)?.into())?;
        Ok(exchange.put(block)?)
    });
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn split_into<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    split: jint,
    exchange: jlong,
    partitions: JIntArray<'local>,
) {
    entry(env, |env| {
        let (table, plan) = table_and_plan(env, table, &plan)?;
        let split = unsigned(split, "the split")?;
        let exchange = handles::get::<Exchange>(exchange)?;
        let mut needed = vec![0; partitions.len(env)?];
        partitions.get_region(env, 0, &mut needed)?;
        let needed: HashSet<_> = needed.into_iter().collect();
        table.run(env, async move |builder| {
            let mut blocks = builder.split(&plan, split).await?;
            while let Some(block) = blocks.try_next().await? {
                if needed.contains(&(block.partition() as jint)) {
                    exchange.put(block)?;
                }
                // A sorted run's blocks are all ready, and a stage stops only where it yields.
                tokio::task::yield_now().await;
            }
            Ok(())
        })
    });
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn build_from_exchange<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    partition: jint,
    exchange: jlong,
) -> JByteArray<'local> {
    entry(env, |env| {
        let (table, plan) = table_and_plan(env, table, &plan)?;
        let partition = unsigned(partition, "the partition")?;
        let exchange = handles::get::<Exchange>(exchange)?;
        let owners = [table.closed.clone(), exchange.closed.clone()];
        let built = runtime::run(env, &owners, async move || {
            table
                .builder
                .build_distributed_index(&plan, partition, Input::Runs(&exchange))
                .await
                .inspect(|built| exchange.release(built))
        })?;
        Ok(env.byte_array_from_slice(&built.encode()?)?)
    })
}
