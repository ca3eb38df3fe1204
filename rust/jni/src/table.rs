//! The object behind a Java `DistributedIndexBuilder`.

use std::sync::{Arc, Mutex};

use jni::objects::{JByteArray, JClass, JString};
use jni::sys::{jint, jlong};
use jni::{Env, EnvUnowned, jni_mangle};
use lance_indexer::jobs::{self, Round};
use lance_indexer::{DistributedIndexBuilder, Plan};

use crate::entry::{Result, entry, from_json, unsigned};
use crate::handles::{self, Handle, lock};
use crate::runtime;

/// A round, and the bytes that it came as.
type Decoded = (Vec<u8>, Arc<dyn Round>);

pub(crate) struct Table {
    pub builder: DistributedIndexBuilder,
    /// Every task brings the same round, and one that holds a model is slow to decode.
    last_round: Mutex<Option<Decoded>>,
}

impl Table {
    /// A caller who runs the stages gives a plan, which stands for the round that builds it.
    pub fn round(&self, env: &Env, array: &JByteArray) -> Result<Arc<dyn Round>> {
        let bytes = env.convert_byte_array(array)?;
        match &mut *lock(&self.last_round) {
            Some((last, round)) if *last == bytes => Ok(round.clone()),
            slot => {
                let of_plan = |error| Plan::decode(&bytes).map(jobs::of_plan).or(Err(error));
                let round: Arc<dyn Round> = jobs::decode(&bytes).or_else(of_plan)?.into();
                *slot = Some((bytes, round.clone()));
                Ok(round)
            }
        }
    }
}

impl Handle<Table> {
    /// Runs work that an interrupt or a close of the table cancels.
    pub fn run<T: Send + 'static>(
        &self,
        env: &mut Env,
        work: impl AsyncFnOnce(&DistributedIndexBuilder) -> lance_indexer::Result<T> + Send + 'static,
    ) -> Result<T> {
        let table = self.clone();
        runtime::run(env, std::slice::from_ref(&self.closed), async move || {
            work(&table.builder).await
        })
    }

    /// As [`Self::run`], but work that `commits` runs to its end once it has begun.
    pub fn run_or_commit<T: Send + 'static>(
        &self,
        env: &mut Env,
        commits: bool,
        work: impl AsyncFnOnce(&DistributedIndexBuilder) -> lance_indexer::Result<T> + Send + 'static,
    ) -> Result<T> {
        let table = self.clone();
        match commits {
            true => runtime::run_to_end(env, async move || work(&table.builder).await),
            false => self.run(env, work),
        }
    }
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn open<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    source: JString<'local>,
    storage_options: JString<'local>,
    workers: jint,
    task_memory: jlong,
    index_cache: jlong,
    spill_folder: JString<'local>,
) -> jlong {
    entry(env, |env| {
        let builder = DistributedIndexBuilder::of(from_json(env, &source)?)
            .storage_options(from_json(env, &storage_options)?)
            .index_cache_size(unsigned(index_cache, "the index cache's size")?)
            .spill_folder(spill_folder.try_to_string(env)?.into())
            .workers(unsigned(workers, "workers")?)
            .task_memory_budget(unsigned(task_memory, "the memory budget")?)
            .inline();
        let last_round = Mutex::default();
        Ok(handles::insert(Table {
            builder,
            last_round,
        }))
    })
}

/// Opens a table that stays at the version which `table` reads now, and shares its caches.
#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn pin<'local>(env: EnvUnowned<'local>, _: JClass<'local>, table: jlong) -> jlong {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        Ok(handles::insert(Table {
            builder: table.run(env, async |builder| builder.pin().await)?,
            last_round: Mutex::default(),
        }))
    })
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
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
