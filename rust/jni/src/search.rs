//! Searches and joins within this process.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::json::WriterBuilder;
use arrow::json::writer::{EncoderOptions, LineDelimited, make_encoder};
use jni::objects::{JByteArray, JClass, JDoubleArray, JIntArray, JLongArray, JString};
use jni::sys::{jboolean, jint, jlong};
use jni::{Env, EnvUnowned, jni_mangle};
use lance_indexer::read::{self, JoinPlan, portable};
use lance_indexer::{Queries, Search};

use crate::entry::{ByteArrays, Result, entry, from_byte_arrays, from_json, invalid};
use crate::export::{Export, unsliced};
use crate::handles;
use crate::table::Table;

fn for_java(rows: RecordBatch, in_portable_types: bool) -> lance_indexer::Result<Export> {
    let rows = match in_portable_types {
        true => portable(&rows)?,
        false => rows,
    };
    Ok(Export::of_batch(unsliced(&rows)?))
}

pub(crate) fn json_lines(rows: &RecordBatch) -> lance_indexer::Result<Vec<u8>> {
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
    Ok(writer.into_inner())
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

fn texts_of(env: &mut Env, texts: &ByteArrays) -> Result<Vec<String>> {
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    Ok(from_byte_arrays(env, texts)?
        .into_iter()
        .map(text)
        .collect())
}

fn row_ids_of(env: &Env, ids: &JLongArray) -> Result<Vec<u64>> {
    let mut signed = vec![0; ids.len(env)?];
    ids.get_region(env, 0, &mut signed)?;
    Ok(signed.into_iter().map(|id| id as u64).collect())
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn search<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    request: JString<'local>,
    stream_address: jlong,
) -> jlong {
    entry(env, |env| {
        let request: Search = from_json(env, &request)?;
        let rows = handles::get::<Table>(table)?.run(env, async move |builder| {
            for_java(Box::pin(builder.search(request)).await?, false)
        })?;
        // SAFETY: `ArrowStreams` passes an empty struct that it keeps open during the call.
        Ok(unsafe { rows.write_to(stream_address) })
    })
}

#[allow(clippy::too_many_arguments)]
#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn join_neighbours<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    plan: JByteArray<'local>,
    values: JDoubleArray<'local>,
    lengths: JIntArray<'local>,
    texts: ByteArrays<'local>,
    own_rows: JLongArray<'local>,
    in_portable_types: jboolean,
    stream_address: jlong,
) -> jlong {
    entry(env, |env| {
        let plan = JoinPlan::decode(&env.convert_byte_array(&plan)?)?;
        let vectors = vectors_of(env, &values, &lengths)?;
        let texts = (!texts.is_null())
            .then(|| texts_of(env, &texts))
            .transpose()?;
        let own_rows = (!own_rows.is_null())
            .then(|| row_ids_of(env, &own_rows))
            .transpose()?;
        let rows = handles::get::<Table>(table)?.run(env, async move |builder| {
            let queries = (texts.as_deref()).map_or(Queries::Vectors(&vectors), Queries::Texts);
            let rows = read::join(builder.context(), &plan, queries, own_rows.as_deref()).await?;
            for_java(rows, in_portable_types)
        })?;
        // SAFETY: `ArrowStreams` passes an empty struct that it keeps open during the call.
        Ok(unsafe { rows.write_to(stream_address) })
    })
}
