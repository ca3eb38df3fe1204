//! The check of one segment for damage, and the reads of its files that all tests share.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use lance::dataset::index::LanceIndexStoreExt;
use lance_index::scalar::IndexStore;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_table::format::IndexMetadata;
use roaring::{RoaringBitmap, RoaringTreemap};
use tokio::sync::OnceCell;
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use super::cache::Cache;
use super::{Damage, failure, lost_remap, obsolete_rows};
use crate::base::error::Result;
use crate::kinds::Kind;
use crate::table::deferred_remaps::{self, DeferredRemaps};
use crate::table::sound_segments::SoundSegments;
use crate::table::{Target, fragments};

// One set for the process, since Spark and Flink open a table anew for each query and task.
static FILES: Cache<Option<Damage>> = Cache::new(4 << 20, |_| 0);
static CONTENTS: Cache<Option<Damage>> = Cache::new(4 << 20, |_| 0);
static HELD_FRAGMENTS: Cache<Option<RoaringBitmap>> = Cache::new(4 << 20, |held| {
    held.as_ref().map_or(0, RoaringBitmap::serialized_size)
});
static HELD_ROWS: Cache<Option<Arc<RoaringTreemap>>> = Cache::new(64 << 20, |held| {
    held.as_ref().map_or(0, |held| held.serialized_size())
});

/// How to learn whether a segment's files are there.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Files {
    ListAgain,
    ListOnce,
}

/// The segments of one index, with what the checks of them all need from the manifest.
pub(super) struct Index {
    pub kind: Kind,
    pub target: Target,
    pub segments: Vec<IndexMetadata>,
    /// The fragments that the segments name, live or not.
    pub named: RoaringBitmap,
    pub has_deletions: bool,
    /// How many fragments have left the table.
    pub gone: u64,
    pub reuse_index: Option<IndexMetadata>,
    /// Stands for `named`, `has_deletions` and `gone` in keys.
    digest: u128,
    sound: OnceLock<SoundSegments>,
    /// What the history says of each segment, once a test has asked.
    first_commits: HashMap<Uuid, OnceCell<Option<u64>>>,
}

impl Index {
    pub async fn new(kind: Kind, target: &Target, segments: &[IndexMetadata]) -> Result<Self> {
        let dataset = &target.dataset;
        let named = fragments::named_by(segments);
        let has_deletions = (dataset.fragments().iter()).any(|f| f.deletion_file.is_some());
        let names_all = &named == dataset.fragment_bitmap().as_ref();
        let ever = dataset.manifest().max_fragment_id().map_or(0, |id| id + 1);
        let gone = ever.saturating_sub(dataset.fragment_bitmap().len());
        Ok(Self {
            kind,
            target: target.clone(),
            segments: segments.to_vec(),
            digest: digest((Vec::from_iter(&named), names_all, has_deletions, gone)),
            named,
            has_deletions,
            gone,
            reuse_index: deferred_remaps::entry(dataset).await?,
            sound: OnceLock::new(),
            first_commits: (segments.iter().map(|it| (it.uuid, OnceCell::new()))).collect(),
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Segment<'a> {
    pub index: &'a Index,
    pub target: &'a Target,
    pub metadata: &'a IndexMetadata,
}

impl<'a> Segment<'a> {
    pub fn new(index: &'a Index, metadata: &'a IndexMetadata) -> Self {
        Self {
            index,
            target: &index.target,
            metadata,
        }
    }

    /// The fragments that it names, live or not.
    pub fn named(self) -> RoaringBitmap {
        fragments::named_by([self.metadata])
    }

    /// The live ones.
    pub fn coverage(self) -> RoaringBitmap {
        fragments::coverage(&self.target.dataset, [self.metadata])
    }

    /// If the table's record or its history shows that no compaction or rewrite has touched the
    /// segment, a stable row id above all that it holds.
    pub async fn if_unchanged(self) -> Result<Option<u64>> {
        if let Some(next_row_id) = self.if_recorded_as_unchanged() {
            return Ok(Some(next_row_id));
        }
        let search = || obsolete_rows::next_row_id_as_first_committed(self).boxed();
        let first_commit = &self.index.first_commits[&self.metadata.uuid];
        first_commit.get_or_try_init(search).await.copied()
    }

    /// Likewise, by the record alone.
    pub fn if_recorded_as_unchanged(self) -> Option<u64> {
        let decode = || SoundSegments::of(self.target.dataset.manifest());
        (self.index.sound.get_or_init(decode)).if_unchanged(self.metadata)
    }

    pub async fn damage(self, files: Files) -> Result<Option<Damage>> {
        if files == Files::ListAgain {
            FILES.forget(self.key());
        }
        if let Some(lost) = FILES.get(self.key(), self.lost_file().boxed()).await? {
            return Ok(Some(lost));
        }
        let uuid = self.metadata.uuid;
        if self.metadata.fragment_bitmap.is_none() {
            let cause = format!("Lance cannot use segment {uuid}");
            return Ok(Some(Damage::unreadable(cause)));
        }
        if Kind::of(self.metadata).is_none_or(|kind| kind.name != self.index.kind.name) {
            let cause = format!("segment {uuid} is of another type than the rest");
            return Ok(Some(Damage::unreadable(cause)));
        }
        let inspect = async {
            Ok(
                match failure::of_index(self.wrong_contents().boxed()).await? {
                    Ok(cause) => cause.map(Damage::wrong),
                    Err(why) => Some(Damage::unreadable(format!(
                        "segment {uuid} cannot be read: {why}"
                    ))),
                },
            )
        };
        let (named, coverage) = (Vec::from_iter(self.named()), self.coverage().len());
        let key = digest((self.key(), self.index.digest, named, coverage));
        CONTENTS.get(key, inspect).await
    }

    async fn lost_file(self) -> Result<Option<Damage>> {
        let (dataset, uuid) = (&self.target.dataset, self.metadata.uuid);
        let store = LanceIndexStore::from_dataset_for_existing(dataset, self.metadata).await?;
        let stored = store.list_files_with_sizes().await?.into_iter();
        let stored: HashMap<_, _> = stored.map(|file| (file.path, file.size_bytes)).collect();
        let cause = match &self.metadata.files {
            Some(files) => files.iter().find_map(|file| {
                let (path, written) = (&file.path, file.size_bytes);
                let fault = match stored.get(path) {
                    None => "is missing".to_string(),
                    Some(&size) if size == written => return None,
                    Some(size) => format!("has {size} bytes where {written} were written"),
                };
                Some(format!("the index file _indices/{uuid}/{path} {fault}"))
            }),
            // Older releases record no files.
            None => (stored.is_empty() && !self.coverage().is_empty())
                .then(|| format!("the index files in _indices/{uuid} are missing")),
        };
        Ok(cause.map(Damage::unreadable))
    }

    async fn wrong_contents(self) -> Result<Option<String>> {
        if let Some(cause) = lost_remap::damage(self).await? {
            return Ok(Some(cause));
        }
        if let Some(cause) = obsolete_rows::damage(self).await? {
            return Ok(Some(cause));
        }
        let family = self.index.kind.family;
        family.damage(self.target, self.metadata).await
    }

    /// The row ids that Lance's reader gets from the files, where the family can list them.
    pub async fn held_rows(self) -> Result<Option<Arc<RoaringTreemap>>> {
        let read = async {
            let held = self.index.kind.family.held_rows(self.target, self.metadata);
            Ok(held.await?.map(|mut held| {
                held.optimize();
                Arc::new(held)
            }))
        };
        HELD_ROWS.get(self.key(), read).await
    }

    /// The fragments of those rows, if their ids are addresses.
    pub async fn held_fragments(self) -> Result<Option<RoaringBitmap>> {
        let read = async {
            let family = self.index.kind.family;
            let held = family.held_fragments(self.target, self.metadata).await?;
            Ok(match DeferredRemaps::of(&self.target.dataset).await? {
                Some(remaps) => held.map(|held| remaps.remap_fragments(held)),
                None => held,
            })
        };
        HELD_FRAGMENTS.get(self.key(), read).await
    }

    /// The covered fragments of which it holds no row, if the family can tell.
    pub async fn lacking_fragments(self) -> Result<Option<RoaringBitmap>> {
        let covered = self.coverage();
        if let Some(held) = self.held_fragments().await? {
            return Ok(Some(covered - held));
        }
        let key = digest((self.key(), Vec::from_iter(&covered)));
        let read = (self.index.kind.family).lacking_fragments(self.target, self.metadata, covered);
        HELD_FRAGMENTS.get(key, read).await
    }

    /// Stands for the files as Lance reads them. A copy of a table has the same UUIDs, and a
    /// segment whose UUID the user chose may be built again.
    fn key(self) -> u128 {
        let (segment, reuse_index) = (self.metadata, self.index.reuse_index.as_ref());
        let built = (segment.uuid, segment.dataset_version, segment.created_at);
        digest((
            self.target.dataset.uri(),
            built,
            reuse_index.map(|r| r.uuid),
        ))
    }
}

fn digest(value: impl Hash) -> u128 {
    let mut hasher = Xxh3::new();
    value.hash(&mut hasher);
    hasher.digest128()
}
