//! Works out what an append with keys does to the version that it is about to follow.
//!
//! The writers have looked their keys up in some earlier version. What they found holds for each
//! fragment that has the same files and no deleted row alive again. Only the other fragments are
//! searched here, and a further try starts from the version of the one before. So the work between
//! reading a version and writing the next follows what others have committed meanwhile.
//!
//! An upserted row gets a new stable row id. Under its old one, an index would find it by its old
//! values as soon as a segment covered its new fragment.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema as ArrowSchema;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lance::Dataset;
use lance::dataset::fragment::{FileFragment, FragReadConfig};
use lance::dataset::transaction::Operation;
use lance_core::datatypes::Schema;
use lance_table::format::Fragment;
use roaring::{RoaringBitmap, RoaringTreemap};

use super::changelog::find;
use super::deletion_files::DeletionFiles;
use super::last_changes::LastChanges;
use super::written::Written;
use crate::base::concurrent::{CONCURRENT_READS, read_each};
use crate::base::error::{ErrorKind, Result};
use crate::job::Context;
use crate::table::snapshots::Snapshot;
use crate::table::{Table, fragments};

const KEYS_PER_BATCH: u32 = 1 << 16;

/// What the tries of one commit share.
pub(super) struct Upsert {
    /// Every changed key, once.
    keys: Vec<RecordBatch>,
    /// The new fragments, each with the rows that a later change supersedes.
    added: Vec<(Fragment, RoaringBitmap)>,
    /// Each key has been looked up in one of these versions. `None` is one that has been cleaned up.
    searched: Vec<Option<Arc<Dataset>>>,
    found: RoaringTreemap,
    deletion_files: DeletionFiles,
    /// The fragments that the last try wrote into its transaction.
    proposed: Vec<Fragment>,
}

impl Upsert {
    /// Gives `None` unless a part has a key. The parts must fit the schema of `latest`.
    pub async fn of(
        table: &Table,
        latest: &Arc<Dataset>,
        parts: &[Written],
    ) -> Result<Option<Self>> {
        let changes = Vec::from_iter(parts.iter().filter_map(|part| part.changes.as_ref()));
        let Some(first) = changes.first() else {
            return Ok(None);
        };
        let key = latest.schema().project_by_ids(&first.key, true);
        let last = last_changes(latest, &key, parts).await?;
        let (mut versions, mut found) = (Vec::new(), RoaringTreemap::new());
        for part in &changes {
            found |= part.found()?;
            if !versions.contains(&part.searched) {
                versions.push(part.searched);
            }
        }
        // Rows that were written without a key have not been looked up.
        versions.extend((changes.len() < parts.len()).then_some(None));
        let mut searched = Vec::new();
        for version in versions {
            searched.push(open(table, version).await?);
        }
        Ok(Some(Self {
            keys: last.keys()?,
            deletion_files: DeletionFiles::default(),
            proposed: Vec::new(),
            added: with_superseded_rows(parts, &last.live_rows()),
            searched,
            found,
        }))
    }

    /// The operation that makes the version after `latest`, and no other.
    pub async fn operation(&mut self, context: &Context, latest: &Dataset) -> Result<Operation> {
        // The same version, with the caches that outlive a commit.
        let cached = context.table().snapshot(Some(Snapshot::of(latest))).await?;
        self.search(context, &cached).await?;
        let (old, new) = tokio::join!(
            self.old_fragments(latest, &cached),
            self.new_fragments(latest)
        );
        let ((updated_fragments, removed_fragment_ids), new_fragments) = (old?, new?);
        self.proposed = [updated_fragments.as_slice(), new_fragments.as_slice()].concat();
        let only_adds = updated_fragments.is_empty() && removed_fragment_ids.is_empty();
        if only_adds && !new_fragments.is_empty() {
            let fragments = new_fragments;
            return Ok(Operation::Append { fragments });
        }
        Ok(Operation::Update {
            removed_fragment_ids,
            updated_fragments,
            new_fragments,
            fields_modified: Vec::new(),
            compacted_sstables: Vec::new(),
            fields_for_preserving_frag_bitmap: Vec::new(),
            // With a mode, Lance may count the new fragments as covered by the old rows' segments.
            update_mode: None,
            // Without one, a `merge_insert` on the key that overlaps this commit runs again.
            inserted_rows_filter: None,
            updated_fragment_offsets: None,
        })
    }

    /// Removes what earlier tries wrote, once the last has made `committed`.
    pub async fn tidy(&self, committed: &Dataset) -> Result<()> {
        let files = &self.deletion_files;
        files.remove_unused(committed, &self.proposed).await
    }

    /// Makes `found` hold for `now`.
    async fn search(&mut self, context: &Context, now: &Arc<Dataset>) -> Result<()> {
        let live = now.fragment_bitmap().as_ref();
        let mut known = live.clone();
        for then in &self.searched {
            match then {
                Some(then) => known &= unchanged(then, now).await?,
                None => known.clear(),
            }
        }
        let kept = self.found.bitmaps().filter(|(id, _)| known.contains(*id));
        let mut found = RoaringTreemap::from_bitmaps(kept.map(|(id, rows)| (id, rows.clone())));
        let others = live - known;
        if !others.is_empty() {
            found |= find(context, now, &self.keys, Some(&others)).await?;
        }
        (self.searched, self.found) = (vec![Some(now.clone())], found);
        Ok(())
    }

    /// The fragments that lose some of their rows, and the ids of those that lose all.
    async fn old_fragments(
        &self,
        latest: &Dataset,
        cached: &Dataset,
    ) -> Result<(Vec<Fragment>, Vec<u64>)> {
        let (ids, rows): (Vec<u32>, Vec<&RoaringBitmap>) = self.found.bitmaps().unzip();
        let touched = fragments::select(latest, &ids)?.into_iter().zip(rows);
        let outcomes = read_each(touched, |(fragment, rows)| async move {
            let (id, deleted) = (
                fragment.id,
                fragments::deleted_rows(cached, &fragment).await?,
            );
            if rows.is_subset(&deleted) {
                return Ok(None);
            }
            let rest = self.deletion_files.apply(latest, fragment, deleted | rows);
            Ok(Some((id, rest.await?)))
        });
        let (mut updated, mut removed) = (Vec::new(), Vec::new());
        for (id, rest) in outcomes.await?.into_iter().flatten() {
            match rest {
                Some(rest) => updated.push(rest),
                None => removed.push(id),
            }
        }
        Ok((updated, removed))
    }

    /// A deletion file is named after its fragment, so this counts on the ids that Lance will give.
    async fn new_fragments(&self, latest: &Dataset) -> Result<Vec<Fragment>> {
        let first = latest.manifest().max_fragment_id().map_or(0, |id| id + 1);
        let numbered = self.added.clone().into_iter().zip(first..);
        let new = read_each(numbered, |((fragment, superseded), id)| {
            (self.deletion_files).apply(latest, Fragment { id, ..fragment }, superseded)
        });
        let unnumbered = |fragment| Fragment { id: 0, ..fragment };
        Ok(new.await?.into_iter().flatten().map(unnumbered).collect())
    }
}

async fn open(table: &Table, version: Option<Snapshot>) -> Result<Option<Arc<Dataset>>> {
    if version.is_none() {
        return Ok(None);
    }
    match table.snapshot(version).await {
        Err(error) if matches!(error.kind(), ErrorKind::Stale | ErrorKind::NotFound) => Ok(None),
        opened => opened.map(Some),
    }
}

/// Plays the parts in turn. A row's place has the form of an address, with the fragments numbered
/// from 0.
async fn last_changes(
    latest: &Arc<Dataset>,
    key: &Schema,
    parts: &[Written],
) -> Result<LastChanges> {
    let mut last = LastChanges::new(Arc::new(ArrowSchema::from(key)))?;
    let all = parts.iter().flat_map(|part| &part.fragments);
    let reads = Vec::from_iter(all.map(|fragment| keys_of(latest, key, fragment)));
    let mut reads = stream::iter(reads).buffered(CONCURRENT_READS);
    let mut nth_fragment = 0;
    for part in parts {
        for _ in &part.fragments {
            let mut start: u64 = nth_fragment << 32;
            for keys in reads.try_next().await?.unwrap_or_default() {
                let place = |nth: usize| start + nth as u64;
                last.record(
                    keys.columns(),
                    |nth| 2 * place(nth) + 1,
                    |nth| Some(place(nth)),
                )?;
                start += keys.num_rows() as u64;
            }
            nth_fragment += 1;
        }
        let Some(changes) = &part.changes else {
            continue;
        };
        for keys in changes.deleted_keys()? {
            last.record(keys.columns(), |_| 2 * (nth_fragment << 32), |_| None)?;
        }
    }
    Ok(last)
}

/// Leaves out the fragments without a `live` row.
fn with_superseded_rows(
    parts: &[Written],
    live: &RoaringTreemap,
) -> Vec<(Fragment, RoaringBitmap)> {
    let written = Vec::from_iter(parts.iter().flat_map(|part| &part.fragments));
    let with_rest = |(nth, live): (u32, &RoaringBitmap)| {
        let (fragment, mut all) = (written[nth as usize].clone(), RoaringBitmap::new());
        all.insert_range(0..fragments::size(&fragment) as u32);
        (fragment, all - live)
    };
    live.bitmaps().map(with_rest).collect()
}

/// The keys of a fragment that no version names yet.
async fn keys_of(latest: &Arc<Dataset>, key: &Schema, new: &Fragment) -> Result<Vec<RecordBatch>> {
    let fragment = FileFragment::new(latest.clone(), new.clone());
    let reader = fragment
        .open(key, FragReadConfig::default())
        .boxed()
        .await?;
    let batches = reader.read_all(KEYS_PER_BATCH).await?;
    Ok(batches.buffered(2).try_collect().await?)
}

/// The fragments of `now` whose live rows were all live in `then`, with the same values.
async fn unchanged(then: &Dataset, now: &Dataset) -> Result<RoaringBitmap> {
    let earlier = fragments::by_id(then);
    let pairs = now.fragments().iter().filter_map(|new| {
        let old = *earlier.get(&(new.id as u32))?;
        (old.files == new.files && old.overlays == new.overlays).then_some((old, new))
    });
    let holding = read_each(Vec::from_iter(pairs), |(old, new)| async move {
        if old.deletion_file.is_none() || old.deletion_file == new.deletion_file {
            return Ok(Some(new.id as u32));
        }
        let deleted = fragments::deleted_rows(now, new).await?;
        // If a cleanup has taken the old file, the fragment is searched again.
        let before = fragments::deleted_rows(then, old).await;
        let holds = before.is_ok_and(|before| before.is_subset(&deleted));
        Ok(holds.then_some(new.id as u32))
    });
    Ok(holding.await?.into_iter().flatten().collect())
}
