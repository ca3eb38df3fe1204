//! The stages that give Arrow data to Java, or take it.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::writer::StreamWriter;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use jni::objects::{JByteArray, JClass};
use jni::sys::{jint, jlong};
use jni::{EnvUnowned, jni_mangle};
use lance_indexer::{Input, Plan};
use tokio::sync::mpsc;

use crate::entry::{entry, invalid, unsigned};
use crate::export::Export;
use crate::handles;
use crate::import::JavaStream;
use crate::pull::Pull;
use crate::runtime::{self, Task};
use crate::table::Table;

/// A schema crosses in IPC form, which Java reads without an allocator.
pub(crate) fn to_ipc(schema: &Schema) -> lance_indexer::Result<Vec<u8>> {
    Ok(StreamWriter::try_new(Vec::new(), schema)?.into_inner()?)
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn scan_keys<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    split: jint,
    stream_address: jlong,
) -> jlong {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        let plan = Plan::decode(&env.convert_byte_array(&plan)?)?;
        let split = unsigned(split, "the split")?;
        let (schema, batches) = table.run(env, async move |builder| {
            let schema = builder.key_schema(&plan).await?;
            Ok((schema, builder.scan_keys(&plan, split).await?))
        })?;
        let keys = Export::of_stream(schema, Pull::new(batches, 1, table.closed));
        // SAFETY: `ArrowStreams` passes an empty struct that it keeps open during the call.
        Ok(unsafe { keys.write_to(stream_address) })
    })
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn build_from_stream<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    partition: jint,
    stream_address: jlong,
) -> JByteArray<'local> {
    entry(env, |env| {
        // SAFETY: `ArrowStreams` passes a `LentReader`'s stream, which checks each buffer's size.
        let mut source = unsafe { JavaStream::borrow(stream_address) };
        let table = handles::get::<Table>(table)?;
        let plan = Plan::decode(&env.convert_byte_array(&plan)?)?;
        let partition = unsigned(partition, "the partition")?;
        let owners = [table.closed.clone()];
        let schema = source.schema()?;

        let (sender, receiver) = mpsc::channel(1);
        let input = Input::Sorted {
            schema: schema.clone(),
            batches: until_end_mark(receiver),
        };
        let build = Task::spawn(async move || {
            table
                .builder
                .build_distributed_index(&plan, partition, input)
                .await
        });
        loop {
            runtime::check_cancelled(env, &owners)?;
            let batch = source.next_batch(&schema)?;
            let last = batch.is_none();
            let build_ended = runtime::wait(env, &owners, sender.send(batch))?.is_err();
            if last || build_ended {
                break;
            }
        }
        let built = build.join(env, &owners)?;
        Ok(env.byte_array_from_slice(&built.encode()?)?)
    })
}

/// The end is marked by `None`, so that a producer's failure cannot pass for it.
fn until_end_mark(
    receiver: mpsc::Receiver<Option<RecordBatch>>,
) -> BoxStream<'static, lance_indexer::Result<RecordBatch>> {
    stream::try_unfold(receiver, |mut receiver| async move {
        let batch = receiver.recv().await;
        let batch = batch.ok_or_else(|| invalid("the sorted stream broke off"))?;
        Ok(batch.map(|batch| (batch, receiver)))
    })
    .boxed()
}
