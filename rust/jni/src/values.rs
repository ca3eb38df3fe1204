//! Checks plans and results that Java was given as bytes, and reads what scheduling needs of them.

use std::ops::Range;

use jni::objects::{JByteArray, JClass, JString};
use jni::sys::jint;
use jni::{EnvUnowned, jni_mangle};
use lance_indexer::{PartitionResult, Plan, SavedBuild, SegmentResult, VerifyPlan};
use serde_json::json;

use crate::entry::{ByteArrays, decode_all, entry, to_byte_arrays, to_json};

#[jni_mangle("io.lanceindexer.Native")]
pub fn read_plan<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    bytes: JByteArray<'local>,
) -> JString<'local> {
    entry(env, |env| {
        let plan = Plan::decode(&env.convert_byte_array(&bytes)?)?;
        let bounds = |of: fn(&Plan, usize) -> Range<usize>| -> Vec<usize> {
            let ends = (0..plan.segment_count()).map(|segment| of(&plan, segment).end);
            std::iter::once(0).chain(ends).collect()
        };
        let outline = json!({
            "table_uri": plan.table_uri(),
            "index_name": plan.index_name(),
            "rows": plan.rows(),
            "engine_sorts": plan.engine_sorts(),
            "split_bounds": bounds(Plan::splits_of),
            "partition_bounds": bounds(Plan::partitions_of),
        });
        to_json(env, &outline)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn read_partition_result<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    bytes: JByteArray<'local>,
) -> jint {
    entry(env, |env| {
        Ok(PartitionResult::decode(&env.convert_byte_array(&bytes)?)?.partition() as jint)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn read_segment_result<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    bytes: JByteArray<'local>,
) -> jint {
    entry(env, |env| {
        Ok(SegmentResult::decode(&env.convert_byte_array(&bytes)?)?.segment() as jint)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn read_verify_plan<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    bytes: JByteArray<'local>,
) -> jint {
    entry(env, |env| {
        Ok(VerifyPlan::decode(&env.convert_byte_array(&bytes)?)?.check_count() as jint)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn read_saved_build<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    bytes: JByteArray<'local>,
) -> ByteArrays<'local> {
    entry(env, |env| {
        let saved = SavedBuild::decode(&env.convert_byte_array(&bytes)?)?;
        let parts = std::iter::once(saved.plan.encode())
            .chain(saved.segments.iter().map(SegmentResult::encode))
            .collect::<lance_indexer::Result<Vec<_>>>()?;
        to_byte_arrays(env, &parts)
    })
}

#[jni_mangle("io.lanceindexer.Native")]
pub fn write_saved_build<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    plan: JByteArray<'local>,
    segments: ByteArrays<'local>,
) -> JByteArray<'local> {
    entry(env, |env| {
        let saved = SavedBuild {
            plan: Plan::decode(&env.convert_byte_array(&plan)?)?,
            segments: decode_all(env, &segments, SegmentResult::decode)?,
        };
        Ok(env.byte_array_from_slice(&saved.encode()?)?)
    })
}
