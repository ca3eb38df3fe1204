//! One version that swaps fragments and segments together.
//!
//! Lance has no such operation: its `Rewrite` can only rename a segment. So the version is a
//! `Rewrite` whose list of segments is replaced just before the manifest is written.

use std::collections::HashSet;
use std::sync::Arc;

use lance::Dataset;
use lance::dataset::transaction::{Operation, RewriteGroup, RewrittenIndex, Transaction};
use lance_table::format::{Fragment, IndexMetadata, Manifest};
use uuid::Uuid;

use crate::base::error::Result;
use crate::build::commit::Swap;
use crate::table::sound_segments::SoundSegments;
use crate::table::{Table, fragments, stored_segments};

/// Commits as the version after `latest`, unless another writer takes that. No segment that stays
/// may cover an old fragment of `groups`.
pub(super) async fn commit_onto(
    table: &Table,
    latest: Arc<Dataset>,
    groups: Vec<RewriteGroup>,
    swap: Swap,
    sound: SoundSegments,
) -> Result<bool> {
    let mut segments = stored_segments(&latest).await?;
    segments.retain(|stored| swap.removed.iter().all(|it| it.uuid != stored.uuid));
    segments.extend(swap.added.iter().cloned());
    let record = sound.entry_after(latest.manifest(), &segments)?;

    let operation = match groups.is_empty() {
        true => Operation::CreateIndex {
            new_indices: swap.added,
            removed_indices: swap.removed,
        },
        false => rewrite(&latest, groups, &swap),
    };
    let highest = latest.manifest().max_fragment_id();
    let is_rewrite = matches!(operation, Operation::Rewrite { .. });
    let edit = move |manifest: &mut Manifest, list: &mut Vec<IndexMetadata>| {
        if is_rewrite {
            list.clone_from(&segments);
            give_back_id_zero(manifest, highest);
        }
        if !list.is_empty() {
            manifest.table_metadata_mut().extend([record.clone()]);
        }
    };
    let transaction = Transaction::new(latest.version_id(), operation, None);
    let committed = table.commit_onto_with(latest, transaction, Arc::new(edit));
    Ok(committed.await?.is_some())
}

/// Other writers judge conflicts by the transaction alone. So it also lists, as rewritten into
/// itself, each fragment that only changes its segment: whoever indexes or compacts one of those at
/// the same time must plan again, as after an index commit.
fn rewrite(latest: &Dataset, mut groups: Vec<RewriteGroup>, swap: &Swap) -> Operation {
    let old = groups.iter().flat_map(|group| &group.old_fragments);
    let old: HashSet<u64> = old.map(|fragment| fragment.id).collect();
    let indexed = fragments::named_by(&swap.added);
    let is_indexed = |it: &&Fragment| indexed.contains(it.id as u32) && !old.contains(&it.id);
    let unmoved = |fragment: &Fragment| RewriteGroup {
        old_fragments: vec![fragment.clone()],
        new_fragments: vec![fragment.clone()],
    };
    groups.extend(latest.fragments().iter().filter(is_indexed).map(unmoved));

    // With stable row ids, Lance refuses a group that straddles a segment, even one that is about
    // to go. It passes over a segment that is named as the result of a remap.
    let passed_over = |segment: &IndexMetadata| RewrittenIndex {
        old_id: Uuid::new_v4(),
        new_id: segment.uuid,
        new_index_details: (segment.index_details.as_deref().cloned()).unwrap_or_default(),
        new_index_version: segment.index_version as u32,
        new_index_files: None,
    };
    let straddled = swap.removed.iter();
    let straddled = straddled.filter(|_| latest.manifest().uses_stable_row_ids());
    Operation::Rewrite {
        groups,
        rewritten_indices: straddled.map(passed_over).collect(),
        frag_reuse_index: None,
    }
}

/// Lance takes the id 0 for none, and gives such a fragment the one after the `highest`.
fn give_back_id_zero(manifest: &mut Manifest, highest: Option<u64>) {
    if (manifest.fragments.last()).is_some_and(|last| Some(last.id) > highest) {
        let fragments = Arc::make_mut(&mut manifest.fragments);
        fragments.rotate_right(1);
        fragments[0].id = 0;
    }
}
