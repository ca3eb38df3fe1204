//! Checks rewrites and builds against the latest version, and commits them onto that version only.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use lance::Dataset;
use lance::dataset::transaction::RewriteGroup;
use lance_table::format::{Fragment, IndexMetadata};
use roaring::RoaringBitmap;

use super::agenda::Agenda;
use super::receipts::{self, RECEIPT, Setbacks, entry};
use super::rewrite::Rewritten;
use super::{deletions, indexes, transaction};
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::build::commit::{Build, Committed, Swap};
use crate::build::journal::discarded;
use crate::build::plan::SegmentPlan;
use crate::build::results::SavedBuild;
use crate::job::Context;
use crate::table::commit::{until_known, until_won};
use crate::table::departures::{Departures, History};
use crate::table::fragments::{self, named};
use crate::table::stamp::FragmentStamp;
use crate::table::{check_writable, history};
use crate::write::DeletionFiles;

/// What a commit did.
pub(super) struct Landed {
    pub version: u64,
    /// The builds that have segments.
    pub indexes: Vec<Committed>,
}

/// A version that has the work, and the new fragments if this try made it. There is none if upserts
/// have left nothing to commit.
type Won = Option<(u64, Vec<Fragment>)>;

struct Commit<'a> {
    context: &'a Context,
    /// Shows the rewrites.
    preview: &'a Context,
    agenda: &'a Agenda,
    rewrites: &'a [Rewritten],
    saved: &'a [SavedBuild],
    /// Those of them that have segments.
    builds: Vec<Build<'a>>,
    deletion_files: DeletionFiles,
    history: History,
    /// Tries share its caches, so that each reads only the deletions since the one before.
    seen: Mutex<Arc<Dataset>>,
    /// Whether a manifest has been sent and not answered.
    is_in_doubt: AtomicBool,
}

/// Gives `None` if there is nothing to commit.
pub(super) async fn commit(
    context: &Context,
    preview: &Context,
    agenda: &Agenda,
    rewrites: &[Rewritten],
    saved: &[SavedBuild],
) -> Result<Option<Landed>> {
    let builds = saved.iter().filter(|build| !build.segments.is_empty());
    let builds = builds.map(Build::new).collect::<Result<Vec<_>>>()?;
    if builds.is_empty() && rewrites.is_empty() {
        return Ok(None);
    }
    let (table, first) = (context.table(), context.table().latest().await?);
    let whole = read_each(rewrites, |rewritten| rewritten.is_whole(&first)).await?;
    if whole.contains(&false) {
        return Err(discarded());
    }
    let commit = Commit {
        context,
        preview,
        agenda,
        rewrites,
        saved,
        builds,
        deletion_files: DeletionFiles::default(),
        history: History::default(),
        seen: Mutex::new(first.clone()),
        is_in_doubt: AtomicBool::new(false),
    };
    let outcome = until_known(|| until_won(|| commit.attempt())).await;
    if !commit.is_in_doubt.load(Ordering::Relaxed) {
        let used = match &outcome {
            Ok(Some((_, used))) => used.as_slice(),
            _ => &[],
        };
        if let Err(error) = commit.deletion_files.remove_unused(&first, used).await {
            log::warn!("unused deletion files remain: {}", table.report(error));
        }
    }
    let Some((version, _)) = outcome? else {
        return Ok(None);
    };
    // The dataset that Lance returns has the segments that the transaction alone would give.
    let latest = table.latest().await?;
    // A stalled commit can take the number of a version that a cleanup has removed.
    if !commit.has_landed(&latest).await? {
        return Err(Error::stale(
            "conflict: another writer has overtaken the commit",
        ));
    }
    for build in &commit.builds {
        build.tidy(table, &latest).await;
    }
    let indexes = commit.builds.iter().map(|it| it.summary(&latest, Some(0)));
    Ok(Some(Landed {
        version,
        indexes: indexes.collect(),
    }))
}

impl Commit<'_> {
    /// Gives `None` if another writer was in the way.
    async fn attempt(&self) -> Result<Option<Won>> {
        let (table, latest) = (self.context.table(), self.latest().await?);
        if self.has_landed(&latest).await? {
            // Perhaps by an earlier try, whose deletion files are then in use.
            self.is_in_doubt.store(true, Ordering::Relaxed);
            return Ok(Some(Some((latest.version_id(), Vec::new()))));
        }
        check_writable(latest.manifest())?;
        let deleted = self.checked_rewrites(&latest).await?;
        let swap = self.checked_builds(&latest, &deleted).await?;
        let secured = read_each(&self.builds, |build| build.secure(table, &latest));
        let groups = read_each(self.rewrites.iter().zip(deleted), |(rewritten, deleted)| {
            self.group(&latest, rewritten, deleted)
        });
        let (secured, groups) = tokio::join!(secured, groups);
        if secured?.contains(&false) {
            return Ok(None);
        }
        let (mut groups, version) = (groups?, latest.version_id() + 1);
        // Where upserts have replaced every row, segments name fragments that never come to be.
        groups.retain(|group| !group.old_fragments.is_empty());
        if groups.is_empty() && self.builds.is_empty() {
            return Ok(Some(None));
        }
        let new = Vec::from_iter(groups.iter().flat_map(|it| it.new_fragments.clone()));
        let mut sound = self.agenda.sound.clone();
        (swap.added.iter()).for_each(|segment| sound.add(segment, self.agenda.next_row_id));
        let outcome = transaction::commit_onto(table, latest, groups, swap, sound).await;
        self.is_in_doubt
            .fetch_or(outcome.is_err(), Ordering::Relaxed);
        Ok(outcome?.then_some(Some((version, new))))
    }

    async fn latest(&self) -> Result<Arc<Dataset>> {
        let seen = || self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let mut latest = Dataset::clone(&seen());
        Box::pin(latest.checkout_latest()).await?;
        let latest = Arc::new(latest);
        *seen() = latest.clone();
        Ok(latest)
    }

    async fn has_landed(&self, latest: &Dataset) -> Result<bool> {
        if let Some(build) = self.builds.first() {
            return build.is_in(latest).await;
        }
        let own: HashSet<&str> = self.rewrites.iter().flat_map(Rewritten::files).collect();
        Ok(history::data_files_in(latest).any(|name| own.contains(name)))
    }

    /// What others have done since the oldest version that the run has read.
    async fn departures(&self, latest: &Dataset) -> Result<Departures> {
        let built_on = self.planned_segments().map(|segment| segment.version);
        let first = built_on.fold(self.agenda.version, u64::min);
        self.history.since(latest, first).await
    }

    fn planned_segments(&self) -> impl Iterator<Item = &SegmentPlan> {
        self.saved.iter().flat_map(|build| &build.plan.0.segments)
    }

    /// The rows to delete from each new fragment of each rewrite.
    async fn checked_rewrites(&self, latest: &Dataset) -> Result<Vec<Vec<RoaringBitmap>>> {
        if self.rewrites.is_empty() {
            return Ok(Vec::new());
        }
        let journal = receipts::open(latest, self.agenda.settings.journal).await?;
        let listing = journal.list().await?;
        if !(self.rewrites.iter()).all(|it| listing.has(&entry(RECEIPT, it))) {
            return Err(discarded());
        }
        let is_reserved = |id: u32| receipts::is_reserved(latest, id.into());
        let (mut holding, mut spoilt) = (Vec::new(), RoaringBitmap::new());
        let superseded = match self.rewrites.iter().all(|it| it.has_source_in(latest)) {
            true => RoaringBitmap::new(),
            false => self.departures(latest).await?.superseded,
        };
        let carried = deletions::carried(latest, self.rewrites, &superseded).await?;
        for (rewritten, deleted) in self.rewrites.iter().zip(carried) {
            match deleted.filter(|_| rewritten.new_ids().all(is_reserved)) {
                Some(deleted) => holding.push(deleted),
                None => spoilt |= rewritten.source_ids(),
            }
        }
        if spoilt.is_empty() {
            return Ok(holding);
        }
        Setbacks::add(&journal, spoilt.len() as usize).await?;
        Err(Error::stale(format!(
            "conflict: another writer changed {} during the compaction",
            named(spoilt)
        )))
    }

    async fn checked_builds(
        &self,
        latest: &Arc<Dataset>,
        deleted: &[Vec<RoaringBitmap>],
    ) -> Result<Swap> {
        let previewed = Arc::new(self.preview.table().shown(Dataset::clone(latest)).await?);
        let mut all = Swap {
            removed: Vec::new(),
            added: Vec::new(),
        };
        let tolerates_others = self.agenda.settings.yields
            && (self.holds_no_moved_row(&previewed, deleted)
                || self.none_has_moved(latest).await?);
        for build in &self.builds {
            let swap = build
                .swap_beside(self.preview, &previewed, tolerates_others)
                .await?;
            self.check_coverage(latest, &swap)?;
            all.removed.extend(swap.removed);
            all.added.extend(swap.added);
        }
        if !self.rewrites.is_empty() {
            self.check_no_other_covers(latest, &all.removed).await?;
        }
        Ok(all)
    }

    /// With stable row ids, a segment that holds an updated row shows its old value as soon as
    /// another segment covers the new one.
    fn holds_no_moved_row(&self, previewed: &Dataset, deleted: &[Vec<RoaringBitmap>]) -> bool {
        let now = fragments::by_id(previewed);
        let segments = self.planned_segments();
        let is_whole =
            |it: &FragmentStamp| now.get(&it.id).is_some_and(|now| it.has_deletions_of(now));
        !previewed.manifest().uses_stable_row_ids()
            || (deleted.iter().flatten().all(RoaringBitmap::is_empty)
                && segments
                    .flat_map(|segment| &segment.fragments)
                    .all(is_whole))
    }

    /// Whether the history shows that the rows which the new segments have lost were only deleted,
    /// as an upsert's are.
    async fn none_has_moved(&self, latest: &Dataset) -> Result<bool> {
        let mut own: RoaringBitmap = self
            .rewrites
            .iter()
            .flat_map(Rewritten::source_ids)
            .collect();
        own.extend(self.planned_segments().flat_map(SegmentPlan::fragment_ids));
        let since = self.departures(latest).await?;
        let may_have_moved = since.may_have_updates || since.has_overwrite || since.has_restore;
        Ok(!may_have_moved && since.compacted.is_disjoint(&own))
    }

    /// Someone may have created or refreshed an index meanwhile.
    async fn check_no_other_covers(
        &self,
        latest: &Dataset,
        removed: &[IndexMetadata],
    ) -> Result<()> {
        let sources: RoaringBitmap =
            (self.rewrites.iter().flat_map(Rewritten::source_ids)).collect();
        let mut staying = indexes::footprints(latest).await?;
        staying.retain(|(segment, _)| removed.iter().all(|it| it.uuid != segment.uuid));
        match staying
            .iter()
            .find(|(_, under)| !under.is_disjoint(&sources))
        {
            None => Ok(()),
            Some((segment, _)) => Err(Error::stale(format!(
                "conflict: index '{}' has come to cover fragments that were being compacted",
                segment.name
            ))),
        }
    }

    /// Requires that one index goes on covering the rows that it covers. With stable row ids, Lance
    /// adds to a segment the fragments that an update moves its rows to. Those count as new rows.
    fn check_coverage(&self, latest: &Dataset, swap: &Swap) -> Result<()> {
        let mut owed = fragments::coverage(latest, &swap.removed);
        let was_compacted = |it: &Rewritten| !it.source_ids().is_subset(latest.fragment_bitmap());
        if !self.rewrites.iter().any(was_compacted) {
            owed.remove_range(self.agenda.next_fragment_id..);
        }
        for rewritten in self.rewrites {
            let sources = rewritten.source_ids();
            if !owed.is_disjoint(&sources) {
                owed -= sources;
                owed.extend(rewritten.new_ids());
            }
        }
        owed -= fragments::named_by(&swap.added);
        match swap.removed.first().filter(|_| !owed.is_empty()) {
            None => Ok(()),
            Some(segment) => Err(Error::stale(format!(
                "conflict: another writer moved rows of index '{}' to {}",
                segment.name,
                named(owed)
            ))),
        }
    }

    async fn group(
        &self,
        latest: &Dataset,
        rewritten: &Rewritten,
        deleted: Vec<RoaringBitmap>,
    ) -> Result<RewriteGroup> {
        let old = Vec::from_iter(rewritten.source_ids() & latest.fragment_bitmap().as_ref());
        let mut new_fragments = Vec::new();
        for (fragment, deleted) in rewritten.fragments.iter().zip(deleted) {
            let apply = (self.deletion_files).apply(latest, fragment.clone(), deleted);
            new_fragments.extend(apply.await?);
        }
        Ok(RewriteGroup {
            old_fragments: fragments::select(latest, &old)?,
            new_fragments,
        })
    }
}
