//! The job protocol. A new job needs nothing here.

use jni::objects::{JByteArray, JClass, JString};
use jni::sys::{jint, jlong};
use jni::{Env, EnvUnowned, jni_mangle};
use lance_indexer::jobs::{self, Outcome, Round, Schedule, Stage, Task};
use lance_indexer::read::portable;
use lance_indexer::{Error, Exchange};

use crate::entry::{
    ByteArrays, Result, entry, from_byte_arrays, invalid, kind_of_exception, to_byte_arrays,
    unsigned,
};
use crate::export::{Export, unsliced};
use crate::table::Table;
use crate::{handles, runtime};

/// What Java's `Round` is made of: the schedule, the round, a plan or nothing, and each task's input.
fn parts(round: &dyn Round, schedule: Schedule) -> lance_indexer::Result<Vec<Vec<u8>>> {
    let plan = round.plan()?.unwrap_or_default();
    let mut parts = vec![serde_json::to_vec(&schedule)?, round.encode()?, plan];
    parts.extend(schedule.tasks.into_iter().map(|task| task.input));
    Ok(parts)
}

fn first_round<'local>(env: &mut Env<'local>, round: &dyn Round) -> Result<ByteArrays<'local>> {
    to_byte_arrays(env, &parts(round, Schedule::default())?)
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn start_job<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    job: JString<'local>,
    request: JString<'local>,
) -> ByteArrays<'local> {
    entry(env, |env| {
        let round = jobs::start(&job.try_to_string(env)?, &request.try_to_string(env)?)?;
        first_round(env, round.as_ref())
    })
}

/// `exchange` is 0 in a round without splits.
#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn run_task<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    round: JByteArray<'local>,
    number: jint,
    input: JByteArray<'local>,
    exchange: jlong,
) -> JByteArray<'local> {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        let round = table.round(env, &round)?;
        let task = Task {
            number: unsigned(number, "the number of a partition or task")?,
            input: env.convert_byte_array(&input)?,
        };
        let exchange = (exchange != 0).then(|| handles::get::<Exchange>(exchange));
        let exchange = exchange.transpose()?;
        let mut owners = vec![table.closed.clone()];
        owners.extend(exchange.as_ref().map(|exchange| exchange.closed.clone()));
        let result = runtime::run(env, &owners, async move || {
            (round.run(table.builder.context(), task, exchange.as_deref())).await
        })?;
        Ok(env.byte_array_from_slice(&result)?)
    })
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn advance_job<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    round: JByteArray<'local>,
    results: ByteArrays<'local>,
) -> ByteArrays<'local> {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        let (round, results) = (table.round(env, &round)?, from_byte_arrays(env, &results)?);
        let next = table.run(env, async move |builder| {
            let (next, schedule) = round.advance(builder.context(), results).await?;
            parts(next.as_ref(), schedule)
        })?;
        to_byte_arrays(env, &next)
    })
}

/// Gives a new first round, or null. `exception` is the name of the failure's class.
#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn recover_job<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    round: JByteArray<'local>,
    exception: JString<'local>,
    message: JString<'local>,
) -> ByteArrays<'local> {
    entry(env, |env| {
        let round = jobs::decode(&env.convert_byte_array(&round)?)?;
        let kind = kind_of_exception(&exception.try_to_string(env)?);
        match round.recover(&Error::new(kind, message.try_to_string(env)?)) {
            Some(first) => first_round(env, first.as_ref()),
            None => Ok(ByteArrays::default()),
        }
    })
}

fn finish(env: &mut Env, table: jlong, round: &JByteArray) -> Result<Outcome> {
    let table = handles::get::<Table>(table)?;
    let round = table.round(env, round)?;
    let commits = round.stage() == Stage::Commit;
    table.run_or_commit(env, commits, async move |builder| {
        round.finish(builder.context()).await
    })
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn finish_job<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    round: JByteArray<'local>,
) -> JByteArray<'local> {
    entry(env, |env| match finish(env, table, &round)? {
        Outcome::Report(json) => Ok(env.byte_array_from_slice(&json)?),
        Outcome::Rows(_) => Err(invalid("the job gives rows, not a report").into()),
    })
}

/// The rows come in the types that every engine has.
#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn finish_query<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    round: JByteArray<'local>,
    stream_address: jlong,
) -> jlong {
    entry(env, |env| {
        let Outcome::Rows(rows) = finish(env, table, &round)? else {
            return Err(invalid("the job gives a report, not rows").into());
        };
        let rows = Export::of_batch(unsliced(&portable(&rows)?)?);
        // SAFETY: `ArrowStreams` passes an empty struct that it keeps open during the call.
        Ok(unsafe { rows.write_to(stream_address) })
    })
}
