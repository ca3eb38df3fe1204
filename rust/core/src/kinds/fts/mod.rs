//! Full-text indexes.
//!
//! A Lance full-text segment is a set of self-contained parts, whose statistics are summed at
//! query time. So each worker tokenizes and encodes its own fragments, and the merge only copies.

mod check;
mod documents;
mod folder;
mod fuzzy;
mod held;
mod icu;
mod list;
mod part_files;
mod postings;
mod query;
mod scan;
mod search;
mod terms;
pub(super) mod tokenizer;
mod trainer;
mod vocabulary;
mod words;

use std::collections::BTreeMap;

use lance::dataset::index::LanceIndexStoreExt;
use lance::index::scalar::{load_segment_details, load_segment_params};
use lance_index::pbold::InvertedIndexDetails;
use lance_index::progress::noop_progress;
use lance_index::scalar::IndexStore;
use lance_index::scalar::inverted::builder::{
    FinalizeOptions, is_staged_path, merge_index_files_with_options,
};
use lance_index::scalar::inverted::{DOCS_FILE, InvertedIndexParams};
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_indexer_macros::boxed_async;
use lance_table::format::IndexMetadata;
use prost::Message;
use roaring::RoaringTreemap;
use serde_json::{Map, Value};
use uuid::Uuid;

use self::documents::Documents;
use self::folder::Folder;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::family::accounting::LeftOut;
use crate::family::coverage::{QueryCounts, remapped};
use crate::family::search::Searcher;
use crate::family::{
    Family, Findings, Layout, Merged, Parallelism, PartitionInput, Rows, Task, not_sorted,
};
use crate::format::concat::small_segment_bytes;
use crate::format::copy::{Transfer, copy_into};
use crate::format::output::{Output, folder_of};
use crate::kinds::fts::search::Text;
use crate::table::{RowRange, Target, fragments, values};

const KIND: &str = "fts";

/// Every query visits every part. Up to this many partitions that costs less than the serial work
/// of decoding small parts to join them.
const MOST_PARTITIONS_COPIED: usize = 16;
/// One task would have to join them all, so a plan has more partitions only for this much text each.
const LEAST_PARTITION_BYTES: u64 = 64 << 20;

/// The least memory worth giving a tokenizing thread, in MiB: it writes a part whenever it is full.
const LEAST_THREAD_MEMORY: u64 = 128;

pub(super) struct FullText;

#[boxed_async]
impl Family for FullText {
    fn kinds(&self) -> Vec<&'static str> {
        vec![KIND]
    }

    fn canonical<'a>(&self, name: &'a str) -> &'a str {
        if name == "inverted" { KIND } else { name }
    }

    fn kind_of(&self, segment: &IndexMetadata) -> Option<&'static str> {
        let details = segment.index_details.as_ref()?;
        details
            .type_url
            .ends_with("InvertedIndexDetails")
            .then_some(KIND)
    }

    /// The settings are Lance's own parameters, in the JSON that its trainer reads.
    fn configure(&self, target: &Target, options: &mut Options) -> Result<Opaque> {
        let documents = Documents::of(target)?;
        let mut given = tokenizer::take(options)?;
        tokenizer::take_layout(options, &mut given)?;
        let params = tokenizer::resolve(given)?;
        if params.get_document_granularity().is_list_element() && !documents.has_lists {
            let wanted = "a list, for document_granularity list_element";
            return Err(target.column.wrong_type(KIND, wanted));
        }
        // Fixed here, so that no worker's environment chooses another.
        let version = params.resolved_format_version();
        Opaque::new(&params.format_version(version).to_training_json()?)
    }

    async fn options_of(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<BTreeMap<String, String>> {
        let params = params_of(target, segment).await?;
        Ok(tokenizer::as_options(&params.to_training_json()?))
    }

    fn recorded_options(
        &self,
        _: &Target,
        segment: &IndexMetadata,
    ) -> Result<BTreeMap<String, String>> {
        let details = segment.index_details.clone().unwrap_or_default();
        let params = InvertedIndexParams::try_from(&InvertedIndexDetails::decode(
            details.value.as_slice(),
        )?)?;
        Ok(tokenizer::as_options(&params.to_training_json()?))
    }

    async fn lay_out(
        &self,
        target: &Target,
        _: &Opaque,
        ids: &[u32],
        mut parallelism: Parallelism,
    ) -> Result<Layout> {
        if parallelism.workers > MOST_PARTITIONS_COPIED {
            let rows = fragments::live_rows(&target.dataset, ids)?;
            let bytes = rows.saturating_mul(values::value_bytes(target, ids).await?);
            let worthwhile = (bytes / LEAST_PARTITION_BYTES) as usize;
            parallelism.workers = worthwhile.clamp(MOST_PARTITIONS_COPIED, parallelism.workers);
        }
        Layout::by_fragments(target, ids, parallelism)
    }

    async fn build(&self, task: Task<'_>, rows: Rows<'_>, attempt: Uuid) -> Result<Output> {
        let Rows::Fragments(rows) = rows else {
            return Err(not_sorted(task.target));
        };
        let (target, params) = (task.target, params_for(task)?);
        let mut output = Box::pin(write(task, rows, attempt)).await?;
        let held = held::rows(target, &params, &output).await?;
        let left_out = held.account(target, rows, || held::omissions(target, &params));
        output.note = Opaque::new(&left_out.await?)?;
        Ok(output)
    }

    async fn merge(&self, task: Task<'_>, parts: Vec<Output>, attempt: Uuid) -> Result<Merged> {
        let dataset = &task.target.dataset;
        // Each partition has its own `staging_number`, so the names do not collide.
        let staged = parts.iter().flat_map(|part| {
            part.files.iter().map(|(path, _)| Transfer {
                folder: part.uuid,
                from: path.clone(),
                to: path.clone(),
            })
        });
        let sizes = parts.iter().flat_map(|part| &part.files).map(|file| file.1);
        let is_small = sizes.sum::<u64>() <= small_segment_bytes(task.target);
        copy_into(dataset, attempt, staged.collect()).await?;
        let files = merge_index_files_with_options(
            dataset.object_store(None).await?.as_ref(),
            &folder_of(dataset, attempt),
            Folder::open(task.target, attempt).await?,
            FinalizeOptions {
                consolidate_small_partitions: is_small && parts.len() > MOST_PARTITIONS_COPIED,
            },
            noop_progress(),
        )
        .await?;
        // The partitions of release 0.1.0 have no note.
        let notes = parts.iter().map(|part| part.note.read::<Option<LeftOut>>());
        let left_out = notes.collect::<Result<Option<LeftOut>>>()?;
        let mut merged = (parts.into_iter().next())
            .ok_or_else(|| Error::internal("a merge needs at least one partition"))?;
        merged.uuid = attempt;
        merged.files = files.into_iter().map(|f| (f.path, f.size_bytes)).collect();
        merged.note = Opaque::default();
        let (target, params) = (task.target, params_for(task)?);
        let held = held::rows(target, &params, &merged).await?;
        let omissions = || held::omissions(target, &params);
        held.confirm(target, task.fragments, left_out, omissions)
            .await?;
        Ok(merged.into())
    }

    async fn create_empty(&self, task: Task<'_>, attempt: Uuid) -> Result<Output> {
        Box::pin(write(task, &RowRange::default(), attempt)).await
    }

    async fn held_rows(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<Option<RoaringTreemap>> {
        let store = LanceIndexStore::from_dataset_for_existing(&target.dataset, segment).await?;
        let mut held = RoaringTreemap::new();
        for file in store.list_files_with_sizes().await? {
            if file.path.ends_with(DOCS_FILE) && !is_staged_path(&file.path) {
                held |= values::stored_row_ids(&store, &file.path).await?;
            }
        }
        remapped(target, held).await
    }

    fn searcher(&self, _: &Target) -> Option<&'static dyn Searcher> {
        Some(&Text)
    }

    async fn plan_checks(
        &self,
        target: &Target,
        segments: &[IndexMetadata],
        workers: usize,
    ) -> Result<Vec<Opaque>> {
        check::plan(target, segments, workers)
    }

    async fn check(
        &self,
        target: &Target,
        segments: &[IndexMetadata],
        check: &Opaque,
    ) -> Result<Findings> {
        check::run(target, segments, check.read()?).await
    }

    async fn conclude(
        &self,
        _: &Target,
        _: &[IndexMetadata],
        evidence: Vec<Opaque>,
    ) -> Result<Findings> {
        QueryCounts::conclude(&evidence)
    }
}

/// A segment's parameters. Its files lack the granularity and its details the stop words.
async fn params_of(target: &Target, segment: &IndexMetadata) -> Result<InvertedIndexParams> {
    let (dataset, only) = (&target.dataset, std::slice::from_ref(segment));
    let details = load_segment_details(dataset, &target.column.path, only).await?;
    let recorded = InvertedIndexParams::try_from(&details)?;
    Ok(load_segment_params(dataset, segment)
        .await?
        .document_granularity(recorded.get_document_granularity())
        .format_version(recorded.resolved_format_version()))
}

/// The parameters with which a task's rows are tokenized.
fn params_for(task: Task<'_>) -> Result<InvertedIndexParams> {
    let mut settings: Map<String, Value> = task.settings.read()?;
    if Documents::of(task.target)?.is_json
        && settings.get("lance_tokenizer").is_none_or(Value::is_null)
    {
        settings.insert("lance_tokenizer".into(), "json".into());
    }
    Ok(serde_json::from_value(settings.into())?)
}

/// What tells the staged parts of a partition from those of the others: its first fragment, plus
/// the cuts within fragments up to there. `None` without rows.
fn staging_number(task: Task<'_>, rows: &RowRange) -> Option<u32> {
    let mut cuts = 0;
    for partition in &task.layout.partitions {
        if let PartitionInput::Fragments(range) = partition {
            cuts += u32::from(range.begins_within_fragment());
            if range == rows {
                break;
            }
        }
    }
    Some(rows.fragments().first()?.wrapping_add(cuts))
}

/// Writes the staged parts of `rows`, or without any a finished, empty segment.
async fn write(task: Task<'_>, rows: &RowRange, attempt: Uuid) -> Result<Output> {
    let (target, number) = (task.target, staging_number(task, rows));
    let mut settings: Map<String, Value> = task.settings.read()?;
    let budget = target.memory_budget as u64 >> 20;
    let given =
        |settings: &Map<String, Value>, name: &str| settings.get(name).and_then(Value::as_u64);
    let memory = given(&settings, "memory_limit").unwrap_or(budget.max(1));
    settings.insert("memory_limit".into(), memory.into());
    if let Some(number) = number
        && words::can_build(&Documents::of(target)?, &settings)
    {
        let params = serde_json::from_value(settings.into())?;
        let memory = (memory << 20) as usize;
        return words::write(target, params, rows, number, memory, attempt).await;
    }
    let threads = (memory / LEAST_THREAD_MEMORY).clamp(1, target.cores.count as u64);
    let threads = given(&settings, "num_workers").unwrap_or(threads);
    settings.insert("num_workers".into(), threads.into());
    let params: InvertedIndexParams = serde_json::from_value(settings.into())?;
    // Only a worker can tell that it lacks a dictionary, and Lance's error would not name it.
    let threads = threads as usize;
    let output = trainer::write(target, params.clone(), threads, rows, number, attempt).await;
    output.map_err(|error| tokenizer::build(&params).err().unwrap_or(error))
}
