//! Checks plans and results that Java was given as bytes, and reads what scheduling needs of them.

use std::ops::Range;

use jni::objects::{JByteArray, JClass, JString};
use jni::{EnvUnowned, jni_mangle};
use lance_indexer::{PartitionResult, Plan, Result, SavedBuild, SegmentResult};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::calls::texts;
use crate::entry::{ByteArrays, decode_all, entry, from_json, to_json};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Document {
    Plan,
    PartitionResult,
    SegmentResult,
    SavedBuild,
}

impl Document {
    fn describe(self, bytes: &[u8]) -> Result<Value> {
        Ok(match self {
            Self::Plan => describe_plan(&Plan::decode(bytes)?),
            Self::PartitionResult => {
                json!({ "number": PartitionResult::decode(bytes)?.partition() })
            }
            Self::SegmentResult => json!({ "number": SegmentResult::decode(bytes)?.segment() }),
            Self::SavedBuild => {
                let saved = SavedBuild::decode(bytes)?;
                json!({
                    "plan": String::from_utf8_lossy(&saved.plan.encode()?),
                    "segments": texts(&saved.segments, SegmentResult::encode)?,
                })
            }
        })
    }
}

fn describe_plan(plan: &Plan) -> Value {
    let bounds = |of: fn(&Plan, usize) -> Range<usize>| -> Vec<usize> {
        let ends = (0..plan.segment_count()).map(|segment| of(plan, segment).end);
        std::iter::once(0).chain(ends).collect()
    };
    json!({
        "table_uri": plan.table_uri(),
        "index_name": plan.index_name(),
        "rows": plan.rows(),
        "engine_sorts": plan.engine_sorts(),
        "split_bounds": bounds(Plan::splits_of),
        "partition_bounds": bounds(Plan::partitions_of),
    })
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn describe<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    document: JString<'local>,
    bytes: JByteArray<'local>,
) -> JString<'local> {
    entry(env, |env| {
        let document: Document = from_json(env, &document)?;
        let description = document.describe(&env.convert_byte_array(&bytes)?)?;
        to_json(env, &description)
    })
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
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
