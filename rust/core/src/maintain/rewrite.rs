//! The task that rewrites one group of fragments, and what it returns.

use std::sync::Arc;

use lance::Dataset;
use lance::dataset::optimize::{CompactionOptions, CompactionTask, TaskData};
use lance_table::format::Fragment;
use object_store::path::Path;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::report::Compacted;
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::job::{Context, Usage};
use crate::table::stamp::FragmentStamp;
use crate::table::{fragments, values};

/// A batch gets this share of a task's memory, since Lance decodes several ahead.
const BATCHES_PER_BUDGET: usize = 32;
/// Lance's reader can stall on a batch that is larger than its buffer.
const LEAST_READ_BUFFER: usize = 256 << 20;

/// New fragments with the live rows of old ones, in the same order.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Rewritten {
    pub attempt: Uuid,
    /// The version that was read.
    pub version: u64,
    schema: u64,
    /// Ascending.
    pub sources: Vec<FragmentStamp>,
    /// Their ids are 0 until some are reserved.
    #[serde(with = "as_protobuf")]
    pub fragments: Vec<Fragment>,
    pub counts: Compacted,
}

impl Rewritten {
    pub fn source_ids(&self) -> RoaringBitmap {
        self.sources.iter().map(|source| source.id).collect()
    }

    pub fn new_ids(&self) -> impl Iterator<Item = u32> {
        self.fragments.iter().map(|fragment| fragment.id as u32)
    }

    pub fn has_columns_of(&self, dataset: &Dataset) -> bool {
        self.schema == schema_digest(dataset)
    }

    /// Whether any of the old fragments is there. Without one, its files are never committed.
    pub fn has_source_in(&self, dataset: &Dataset) -> bool {
        (self.sources.iter()).any(|source| dataset.fragment_bitmap().contains(source.id))
    }

    /// The names of its data files.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        let files = self.fragments.iter().flat_map(|fragment| &fragment.files);
        files.map(|file| file.path.as_str())
    }

    pub fn paths(&self, dataset: &Dataset) -> Vec<Path> {
        let paths = self.files().map(|name| dataset.data_dir().join(name));
        paths.collect()
    }

    /// Whether its files are all there. Lance's cleanup may take any that no version names.
    pub async fn is_whole(&self, dataset: &Dataset) -> Result<bool> {
        let store = dataset.object_store(None).await?;
        for path in self.paths(dataset) {
            if !store.exists(&path).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The size of a fragment's data files, as far as the manifest records it.
pub(super) fn stored_bytes(fragment: &Fragment) -> u64 {
    let sizes = fragment.referenced_lance_files();
    let sizes = sizes.filter_map(|file| file.file_size_bytes.get());
    sizes.map(u64::from).sum()
}

/// The fragments' rows, deleted ones too.
pub(super) fn physical_rows(fragment: &Fragment) -> u64 {
    fragment.physical_rows.unwrap_or(0) as u64
}

pub(super) async fn rewrite(
    context: &Context,
    dataset: &Arc<Dataset>,
    ids: &[u32],
    options: &CompactionOptions,
) -> Result<Rewritten> {
    let old = fragments::select(dataset, ids)?;
    let sources = read_each(old.clone(), |fragment| {
        FragmentStamp::of_all_columns(dataset, fragment)
    });
    let sources = sources.await?;
    let task = CompactionTask {
        options: within_budget(context, dataset, &old, options.clone()).await?,
        task: TaskData { fragments: old },
        read_version: dataset.version_id(),
    };
    let new = Box::pin(task.execute(dataset)).await?.new_fragments;

    let old = &task.task.fragments;
    let counts = Compacted {
        fragments_removed: old.len(),
        fragments_added: new.len(),
        fragments_skipped: 0,
        rows_read: old.iter().map(physical_rows).sum(),
        rows_written: new.iter().map(physical_rows).sum(),
        bytes_read: old.iter().map(stored_bytes).sum(),
        bytes_written: new.iter().map(stored_bytes).sum(),
    };
    let live: u64 = sources.iter().map(|source| source.rows).sum();
    if counts.rows_written != live {
        return Err(Error::internal(format!(
            "the rewrite of {} wrote {} rows where the manifest has {live}",
            fragments::named(ids.iter().copied()),
            counts.rows_written
        )));
    }
    context.count(Usage {
        rows_read: counts.rows_read,
        bytes_read: counts.bytes_read,
        rows_written: counts.rows_written,
        bytes_written: counts.bytes_written,
    });
    Ok(Rewritten {
        attempt: Uuid::new_v4(),
        version: dataset.version_id(),
        schema: schema_digest(dataset),
        sources,
        fragments: new,
        counts,
    })
}

/// Lance's own limits count rows, and let reads run gigabytes ahead.
async fn within_budget(
    context: &Context,
    dataset: &Arc<Dataset>,
    old: &[Fragment],
    mut options: CompactionOptions,
) -> Result<CompactionOptions> {
    let budget = context.task_memory_budget;
    let batch_bytes = (budget / BATCHES_PER_BUDGET).max(1 << 20);
    // No batch has rows of two fragments, so small ones need not be looked into.
    let is_large =
        |fragment: &&Fragment| !(1..batch_bytes as u64 / 8).contains(&stored_bytes(fragment));
    let large: Vec<Fragment> = old.iter().filter(is_large).cloned().collect();
    if options.batch_size.is_none() {
        let rows = values::batch_rows(dataset, &large, dataset.schema(), batch_bytes);
        options.batch_size = Some(rows.await?);
    }
    (options.io_buffer_size).get_or_insert(budget.max(LEAST_READ_BUFFER) as u64);
    Ok(options)
}

/// Data files name fields by id alone, and a dropped field's id may be given to another.
fn schema_digest(dataset: &Dataset) -> u64 {
    let fields = dataset.schema().fields_pre_order();
    let fields: Vec<String> = fields
        .map(|field| format!("{} {} {}", field.id, field.logical_type, field.nullable))
        .collect();
    xxh3_64(fields.join("\n").as_bytes())
}

/// Lance's JSON has a number for each byte of a fragment's row ids.
mod as_protobuf {
    use lance_table::format::{Fragment, pb};
    use prost::Message;
    use serde::de::Error;
    use serde::{Deserializer, Serializer};

    use crate::base::document::base64_bytes;

    pub fn serialize<S: Serializer>(fragments: &[Fragment], to: S) -> Result<S::Ok, S::Error> {
        let messages = fragments.iter().map(pb::DataFragment::from);
        let bytes = messages.flat_map(|message| message.encode_length_delimited_to_vec());
        base64_bytes::serialize(&Vec::from_iter(bytes), to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Fragment>, D::Error> {
        let bytes = base64_bytes::deserialize(from)?;
        let (mut rest, mut fragments) = (bytes.as_slice(), Vec::new());
        while !rest.is_empty() {
            let message = pb::DataFragment::decode_length_delimited(&mut rest);
            let message = message.map_err(D::Error::custom)?;
            fragments.push(Fragment::try_from(message).map_err(D::Error::custom)?);
        }
        Ok(fragments)
    }
}
