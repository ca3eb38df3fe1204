//! The calls on a table that need no tasks, and take and give only bytes.

use std::time::Duration;

use jni::objects::{JByteArray, JClass, JString};
use jni::sys::jlong;
use jni::{EnvUnowned, jni_mangle};
use lance_indexer::read::{self, ReadPlan, TableVersion};
use lance_indexer::{
    DistributedIndexBuilder, PartitionResult, Plan, Request, Result, Search, SegmentResult,
    TableLocation,
};
use serde::Deserialize;
use serde_json::json;

use crate::entry::{ByteArrays, entry, from_byte_arrays, from_json, invalid};
use crate::handles;
use crate::lookup::{self, GivenLookup};
use crate::read::{can_push, plan_read};
use crate::search::json_lines;
use crate::streams::to_ipc;
use crate::table::Table;

/// A comment names the documents that come with a call, in their order.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Call {
    List,
    Schema,
    Version,
    Location,
    UpdateLocation(TableLocation),
    Usage,
    DropIndex(String),
    Clean {
        older_than_millis: i64,
        dry_run: bool,
    },
    Estimate(Request),
    Plan(Request),
    /// A plan.
    Remaining,
    /// A plan.
    KeySchema,
    /// A plan, then the partitions of this segment.
    Merge(usize),
    /// A plan, then its segments.
    Commit,
    SearchAsJson(Search),
    SearchSchema(Search),
    /// Nothing, or the plan of the read among whose rows the neighbours are.
    PlanJoin(Search),
    /// A version.
    VectorIndex {
        column: String,
        metric: String,
    },
    Pin,
    /// A version.
    ReadSchema(Option<Vec<String>>),
    /// A version.
    OwnSchema(Option<Vec<String>>),
    /// A version. Filters nest, so they stay text until the call has its larger stack.
    CanPush(Vec<String>),
    /// A version, and then the JSON of each hint. Likewise.
    PlanRead(String),
    /// A read's plan.
    CountRows(usize),
    /// A version. The read stays text, since its filters nest.
    KeyedSchema(String),
    LookupAsJson(GivenLookup),
}

impl Call {
    async fn answer(
        self,
        builder: &DistributedIndexBuilder,
        documents: Vec<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let (first, rest) = documents.split_at(documents.len().min(1));
        let first = first.first().map_or(&[][..], Vec::as_slice);
        let (plan, version) = (|| Plan::decode(first), || TableVersion::decode(first));
        let context = builder.context();
        let report = match self {
            Self::List => json!({ "indexes": builder.list().await? }),
            Self::Schema => return to_ipc(builder.schema().await?.as_ref()),
            Self::Usage => json!(context.usage()),
            Self::Version => json!({ "version": builder.version().await? }),
            Self::Location => json!(builder.location().await?),
            Self::UpdateLocation(location) => {
                builder.update_location(location).map(|()| json!({}))?
            }
            Self::DropIndex(name) => builder.drop_index(&name).await.map(|()| json!({}))?,
            Self::Clean {
                older_than_millis,
                dry_run,
            } => {
                let millis = u64::try_from(older_than_millis);
                let millis = millis.map_err(|_| invalid("the age must not be negative"))?;
                json!(
                    builder
                        .clean(Duration::from_millis(millis), dry_run)
                        .await?
                )
            }
            Self::Estimate(request) => json!(builder.estimate(request).await?),
            Self::Plan(request) => return builder.plan(request).await?.encode(),
            Self::Remaining => {
                let left = builder.remaining(&plan()?).await?;
                json!({
                    "splits": left.splits,
                    "partitions": left.partitions,
                    "segments": left.segments,
                    "built": texts(&left.built, PartitionResult::encode)?,
                    "merged": texts(&left.merged, SegmentResult::encode)?,
                })
            }
            Self::KeySchema => return to_ipc(builder.key_schema(&plan()?).await?.as_ref()),
            Self::Merge(segment) => {
                let partitions = decoded(rest, PartitionResult::decode)?;
                return (builder
                    .merge_metadata(&plan()?, segment, &partitions)
                    .await?)
                    .encode();
            }
            Self::Commit => {
                let segments = decoded(rest, SegmentResult::decode)?;
                json!(builder.commit_index(&plan()?, &segments).await?)
            }
            Self::SearchAsJson(search) => return json_lines(&builder.search(search).await?),
            Self::SearchSchema(search) => {
                let columns = read::search_columns(context, search).await?;
                return to_ipc(read::portable(&columns)?.schema_ref());
            }
            Self::PlanJoin(search) => {
                let among = (!first.is_empty()).then(|| ReadPlan::decode(first));
                return (read::plan_join(context, search, among.transpose()?).await?).encode();
            }
            Self::VectorIndex { column, metric } => {
                json!({ "found": read::vector_index(context, &version()?, &column, &metric).await? })
            }
            Self::Pin => return read::pin(context).await?.encode(),
            Self::ReadSchema(columns) => {
                let schema = read::read_schema(context, &version()?, columns.as_deref()).await?;
                return to_ipc(&schema);
            }
            Self::OwnSchema(columns) => {
                let schema = read::own_schema(context, &version()?, columns.as_deref()).await?;
                return to_ipc(&schema);
            }
            Self::CanPush(filters) => can_push(context, &version()?, &filters).await?,
            Self::PlanRead(read) => plan_read(context, &version()?, &read, rest).await?,
            Self::KeyedSchema(read) => {
                let rows = lookup::by_keys(context, &version()?, &read, None).await?;
                return to_ipc(&rows.schema);
            }
            Self::LookupAsJson(given) => return lookup::as_json(builder, given).await,
            Self::CountRows(task) => {
                json!({ "rows": read::count_rows(context, &ReadPlan::decode(first)?, task).await? })
            }
        };
        Ok(serde_json::to_vec(&report)?)
    }
}

fn decoded<T>(documents: &[Vec<u8>], decode: fn(&[u8]) -> Result<T>) -> Result<Vec<T>> {
    documents.iter().map(|bytes| decode(bytes)).collect()
}

/// Documents are UTF-8, so a report can hold them.
pub(crate) fn texts<T>(values: &[T], encode: fn(&T) -> Result<Vec<u8>>) -> Result<Vec<String>> {
    let text = |value| Ok(String::from_utf8_lossy(&encode(value)?).into_owned());
    values.iter().map(text).collect()
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn call<'local>(
    env: EnvUnowned<'local>,
    _: JClass<'local>,
    table: jlong,
    call: JString<'local>,
    documents: ByteArrays<'local>,
) -> JByteArray<'local> {
    entry(env, |env| {
        let table = handles::get::<Table>(table)?;
        let call: Call = from_json(env, &call)?;
        let documents = from_byte_arrays(env, &documents)?;
        let commits = matches!(call, Call::Commit | Call::DropIndex(_));
        let answer = table.run_or_commit(env, commits, async move |builder| {
            Box::pin(call.answer(builder, documents)).await
        })?;
        Ok(env.byte_array_from_slice(&answer)?)
    })
}
