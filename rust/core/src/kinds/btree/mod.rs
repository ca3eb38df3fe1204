//! The B-tree: each partition owns a range of values, and the merge only concatenates their pages.

mod bounds;
mod buckets;
mod check;
mod codec;
mod committed;
mod engine;
mod files;
mod key;
mod lengths;
mod merge;
mod min_max;
mod partition;
mod payload;
pub(crate) mod probe;
mod rows;
mod runs;
mod scan;
mod sort;
mod sorted_keys;
mod split;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use lance_index::scalar::btree::DEFAULT_BTREE_BATCH_SIZE;
use lance_indexer_macros::boxed_async;
use lance_table::format::IndexMetadata;
use roaring::{RoaringBitmap, RoaringTreemap};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::check::Checker;
use self::codec::Codec;
use self::partition::PageWriter;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::family::{Family, Findings, Layout, Merged, Parallelism, Rows, Task};
use crate::format::output::Output;
use crate::shuffle::exchange::Block;
use crate::table::sample::SampleSize;
use crate::table::{RowRange, Target, fragments, values};

const KIND: &str = "btree";
const PAGE_ROWS_OPTION: &str = "zone_size";
/// Below this, a task spends more on starting than on its rows.
const FEWEST_TASK_ROWS: u64 = 1 << 15;
/// Above this, losing a task loses too much.
const MOST_TASK_ROWS: u64 = 1 << 25;
/// For those two limits, a longer value counts as several rows.
const ROW_BYTES: u64 = 32;
/// More tasks than workers even out their sizes.
const TASKS_PER_WORKER: u64 = 2;

pub(super) struct BTree;

#[derive(Serialize, Deserialize)]
struct Settings {
    page_rows: std::num::NonZero<u32>,
}

fn page_rows(task: Task<'_>) -> Result<usize> {
    Ok(task.settings.read::<Settings>()?.page_rows.get() as usize)
}

fn codec(target: &Target) -> Result<Codec> {
    let column = &target.column;
    let field = target.dataset.schema().field_by_id(column.id);
    let is_plain = !column.repeated && !field.is_some_and(|field| field.is_blob());
    let codec = Codec::new(&column.data_type).filter(|_| is_plain);
    codec.ok_or_else(|| {
        let wanted = "numbers, booleans, strings, binary values, dates, times or durations";
        column.wrong_type(KIND, wanted)
    })
}

fn task_count(rows: u64, parallelism: Parallelism) -> usize {
    (TASKS_PER_WORKER * parallelism.workers as u64)
        .min(rows / FEWEST_TASK_ROWS)
        .max(rows.div_ceil(MOST_TASK_ROWS))
        .max(1) as usize
}

fn checker<'a>(target: &'a Target, segments: &'a [IndexMetadata]) -> Result<Checker<'a>> {
    Ok(Checker {
        target,
        codec: codec(target)?,
        segments,
    })
}

#[boxed_async]
impl Family for BTree {
    fn kinds(&self) -> Vec<&'static str> {
        vec![KIND]
    }

    fn kind_of(&self, segment: &IndexMetadata) -> Option<&'static str> {
        let details = segment.index_details.as_ref()?;
        (details.type_url.ends_with("BTreeIndexDetails")).then_some(KIND)
    }

    fn configure(&self, target: &Target, options: &mut Options) -> Result<Opaque> {
        codec(target)?;
        let page_rows = options.number(PAGE_ROWS_OPTION, 1..=1_u32 << 24)?;
        let page_rows = page_rows.unwrap_or(DEFAULT_BTREE_BATCH_SIZE as u32);
        Opaque::new(&Settings {
            page_rows: page_rows
                .try_into()
                .unwrap_or(std::num::NonZero::<u32>::MIN),
        })
    }

    async fn options_of(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<BTreeMap<String, String>> {
        let page_rows = committed::Segment::open(target, segment).await?.page_rows();
        Ok([(PAGE_ROWS_OPTION.into(), page_rows.to_string())].into())
    }

    async fn lay_out(
        &self,
        target: &Target,
        _: &Opaque,
        ids: &[u32],
        parallelism: Parallelism,
    ) -> Result<Layout> {
        let (codec, rows) = (codec(target)?, fragments::live_rows(&target.dataset, ids)?);
        let value_bytes = match codec.has_words() {
            true => ROW_BYTES,
            false => values::value_bytes(target, ids).await?.max(ROW_BYTES),
        };
        let tasks = task_count(rows.saturating_mul(value_bytes) / ROW_BYTES, parallelism);
        let tasks = tasks.min(rows.max(1) as usize);
        let count = parallelism.partitions.unwrap_or(tasks);
        let most = parallelism.partitions.unwrap_or(4 * tasks);
        let splits = tasks.max(parallelism.workers.min(count));
        Ok(Layout {
            splits: RowRange::balanced(&target.dataset, ids, splits)?,
            partitions: match parallelism.engine_sorts {
                true => bounds::open_ended(count),
                false => bounds::sampled(target, &codec, ids, count..=most).await?,
            },
        })
    }

    fn layout_reads(&self, target: &Target, ids: &[u32], parallelism: Parallelism) -> Result<u64> {
        let rows = fragments::live_rows(&target.dataset, ids)?;
        let count = parallelism
            .partitions
            .unwrap_or(task_count(rows, parallelism));
        Ok(match parallelism.engine_sorts {
            true => 0,
            false => SampleSize::of(rows, count).reads,
        })
    }

    async fn split(
        &self,
        task: Task<'_>,
        split: usize,
    ) -> Result<BoxStream<'static, Result<Block>>> {
        split::blocks(task, codec(task.target)?, split)
    }

    async fn scan_keys(
        &self,
        task: Task<'_>,
        split: usize,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        engine::scan_keys(task, codec(task.target)?, split)
    }

    fn key_schema(&self, target: &Target) -> Result<SchemaRef> {
        Ok(engine::key_schema(&codec(target)?))
    }

    async fn build(&self, task: Task<'_>, rows: Rows<'_>, attempt: Uuid) -> Result<Output> {
        let codec = codec(task.target)?;
        let mut writer = PageWriter::new(task, codec.clone(), attempt).await?;
        match rows {
            Rows::Runs { runs } => {
                let (budget, folder) = (task.target.memory_budget, &task.target.spill_folder);
                let mut merger = runs::Merger::within(codec, runs, budget, folder).await?;
                writer.start_at(merger.earlier_rows());
                while let Some(rows) = merger.next_batch()? {
                    writer.write(rows).await?;
                }
            }
            Rows::Sorted(batches) => {
                engine::write(task.target, &codec, batches, &mut writer).await?;
            }
            Rows::Fragments(_) => return Err(Error::invalid("the plan is malformed")),
        }
        writer.finish().await
    }

    async fn merge(&self, task: Task<'_>, parts: Vec<Output>, attempt: Uuid) -> Result<Merged> {
        merge::merge(task, &codec(task.target)?, parts, attempt).await
    }

    async fn create_empty(&self, task: Task<'_>, attempt: Uuid) -> Result<Output> {
        Ok(self.merge(task, Vec::new(), attempt).await?.output)
    }

    async fn held_rows(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<Option<RoaringTreemap>> {
        committed::held_rows(target, segment).await
    }

    async fn held_fragments(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<Option<RoaringBitmap>> {
        committed::held_fragments(target, segment).await
    }

    /// An older Lance stored stable row ids, and the two forms do not mix.
    fn can_extend(&self, target: &Target, segment: &IndexMetadata) -> bool {
        segment.results_are_row_addrs() == target.dataset.manifest().uses_stable_row_ids()
    }

    async fn plan_checks(
        &self,
        target: &Target,
        segments: &[IndexMetadata],
        workers: usize,
    ) -> Result<Vec<Opaque>> {
        check::plan(target, segments, workers).await
    }

    async fn check(
        &self,
        target: &Target,
        segments: &[IndexMetadata],
        check: &Opaque,
    ) -> Result<Findings> {
        checker(target, segments)?.check(check).await
    }

    async fn conclude(
        &self,
        target: &Target,
        segments: &[IndexMetadata],
        evidence: Vec<Opaque>,
    ) -> Result<Findings> {
        checker(target, segments)?.conclude(evidence).await
    }
}
