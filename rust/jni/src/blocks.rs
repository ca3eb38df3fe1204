//! The way of blocks from a round's splits to its tasks.

use jni::objects::{JByteArray, JClass, JObject, JString};
use jni::sys::{jint, jlong};
use jni::{EnvUnowned, JValue, jni_mangle, jni_sig, jni_str};
use lance_indexer::{Block, Exchange};

use crate::entry::{entry, unsigned};
use crate::pull::Pull;
use crate::table::Table;
use crate::{handles, runtime};

const BLOCKS_AT_ONCE: usize = 16;

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn split<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    round: JByteArray<'local>,
    split: jint,
) -> jlong {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        let round = table.round(env, &round)?;
        let split = unsigned(split, "the split")?;
        let blocks = table.run(env, async move |builder| {
            round.split(builder.context(), split).await
        })?;
        Ok(handles::insert(Pull::new(
            blocks,
            BLOCKS_AT_ONCE,
            table.closed,
        )))
    })
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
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
            jni_str!("io/lanceindexer/internal/jni/NativeBlock"),
            jni_sig!("(I[B)V"),
            &[
                JValue::Int(block.partition() as jint),
                JValue::Object(&bytes),
            ],
        )?)
    })
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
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

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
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

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn split_into<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    round: JByteArray<'local>,
    split: jint,
    exchange: jlong,
) {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        let round = table.round(env, &round)?;
        let split = unsigned(split, "the split")?;
        let exchange = handles::get::<Exchange>(exchange)?;
        table.run(env, async move |builder| {
            exchange
                .put_all(round.split(builder.context(), split).await?)
                .await
        })
    });
}
