//! The last stage: checks a build against the latest version, and commits onto that version only.

pub(crate) mod chosen_uuid;
pub(crate) mod guard;

use std::sync::{Arc, OnceLock};

use chrono::DateTime;
use lance::Dataset;
use lance::dataset::transaction::{Operation, Transaction};
use lance_table::format::IndexMetadata;
use serde::Serialize;
use uuid::Uuid;

use self::chosen_uuid::Reservation;
use crate::base::concurrent::read_each;
use crate::base::error::{Error, ErrorKind, Result};
use crate::build::decision::{Decisions, Fate};
use crate::build::journal::{Journal, attempt_marker, discarded};
use crate::build::plan::{Change, Plan};
use crate::build::results::{self, SavedBuild, SegmentResult};
use crate::job::Context;
use crate::kinds::Kind;
use crate::table::commit::{until_known, until_won};
use crate::table::departures::History;
use crate::table::{self, Table, check_writable, fragments};

/// What a commit did.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Committed {
    /// The index's name.
    pub name: String,
    /// The indexed column's path.
    pub column: String,
    /// The index's type.
    pub index_type: String,
    /// A table version that has the index.
    pub version: u64,
    /// False if there was nothing to do, or the build had been committed before.
    pub changed: bool,
    /// The segments that the build wrote.
    pub segments: Vec<Uuid>,
    /// How many segments they replaced.
    pub replaced_segments: usize,
    /// The fragments that they cover.
    pub fragments: usize,
    /// The rows in them.
    pub rows: u64,
    /// The size of their files.
    pub size_bytes: u64,
}

/// A plan with the result of each of its segments, in order.
pub(crate) struct Build<'a> {
    plan: &'a Plan,
    results: Vec<SegmentResult>,
    /// Where the user chose the one segment's UUID.
    reservation: Option<Reservation>,
    history: History,
}

/// What a commit does to the segments of one index.
pub(crate) struct Swap {
    pub removed: Vec<IndexMetadata>,
    pub added: Vec<IndexMetadata>,
}

/// Commits a plan's segments, if they still hold on the table's latest version.
///
/// After a lost reply it commits again for some seconds, until it knows the outcome.
pub(crate) async fn commit_index(
    context: &Context,
    plan: &Plan,
    segments: &[SegmentResult],
) -> Result<Committed> {
    let (plan, segments) = (plan.clone(), segments.to_vec());
    let mut committed = commit_all(context, &[SavedBuild { plan, segments }]).await?;
    Ok(committed.remove(0))
}

/// Likewise for the builds of several indexes, which one version gets all or none of.
pub(crate) async fn commit_all(context: &Context, saved: &[SavedBuild]) -> Result<Vec<Committed>> {
    let run = async {
        let mut builds = Vec::new();
        for build in saved {
            context.table().check_is(build.plan.table_uri())?;
            builds.push(Build::new(build)?);
        }
        until_known(|| commit(context, &builds)).await
    };
    context.table().reporting(run).await
}

/// Drops an index. Older versions of the table keep it until they are cleaned up.
pub(crate) async fn drop_index(context: &Context, name: &str) -> Result<()> {
    let table = context.table();
    let unanswered: OnceLock<Vec<Uuid>> = OnceLock::new();
    let try_drop = || async {
        let latest = table.latest_writable().await?;
        if let Some(dropped) = unanswered.get() {
            // An index of that name with other segments is a new one, and stays.
            let left = table::segments_named(&latest, name).await?;
            if !left.iter().any(|segment| dropped.contains(&segment.uuid)) {
                return Ok(Some(()));
            }
        }
        let segments = table::existing_index(&latest, name).await?;
        let uuids: Vec<Uuid> = segments.iter().map(|segment| segment.uuid).collect();
        let outcome = swap_segments(table, latest, segments, Vec::new()).await;
        if outcome.is_err() {
            unanswered.get_or_init(|| uuids);
        }
        Ok(outcome?.map(drop))
    };
    table.reporting(until_known(|| until_won(try_drop))).await
}

async fn commit(context: &Context, builds: &[Build<'_>]) -> Result<Vec<Committed>> {
    let table = context.table();
    let error = match until_won(|| try_commit(context, builds)).await {
        Err(error) if error.kind() != ErrorKind::CommitUnknown => error,
        outcome => return outcome,
    };
    // Another commit of the same builds may have landed meanwhile, and tidied their files away.
    if let Ok(latest) = table.latest().await
        && let Ok(pending) = not_yet_committed(table, builds, &latest).await
        && pending.is_empty()
    {
        return Ok(builds.iter().map(|it| it.summary(&latest, None)).collect());
    }
    if matches!(error.kind(), ErrorKind::Stale | ErrorKind::Conflict) {
        for build in builds {
            if let Some(reservation) = &build.reservation {
                warn_of_leftovers(table, reservation.give_up(table).await);
            }
        }
    }
    Err(error)
}

/// Gives `None` if another writer was in the way.
async fn try_commit(context: &Context, builds: &[Build<'_>]) -> Result<Option<Vec<Committed>>> {
    let table = context.table();
    let mut latest = table.latest().await?;
    let pending = not_yet_committed(table, builds, &latest).await?;
    let mut replaced = vec![None; builds.len()];
    if !pending.is_empty() {
        check_writable(latest.manifest())?;
        let (mut removed, mut added) = (Vec::new(), Vec::new());
        for &nth in &pending {
            let swap = builds[nth].swap_on(context, &latest).await?;
            replaced[nth] = Some(swap.removed.len());
            removed.extend(swap.removed);
            added.extend(swap.added);
        }
        let ready = read_each(pending.clone(), |nth| builds[nth].secure(table, &latest));
        if ready.await?.contains(&false) {
            return Ok(None);
        }
        let Some(committed) = swap_segments(table, latest, removed, added).await? else {
            return Ok(None);
        };
        latest = Arc::new(committed);
        for nth in pending {
            builds[nth].tidy(table, &latest).await;
        }
    }
    let summaries = builds.iter().zip(replaced);
    let summaries = summaries.map(|(build, replaced)| build.summary(&latest, replaced));
    Ok(Some(summaries.collect()))
}

/// The places of the builds that would change `latest`. Those that it has are tidied.
async fn not_yet_committed(
    table: &Table,
    builds: &[Build<'_>],
    latest: &Arc<Dataset>,
) -> Result<Vec<usize>> {
    let mut pending = Vec::new();
    for (nth, build) in builds.iter().enumerate() {
        if build.results.is_empty() {
            continue;
        }
        match build.is_in(latest).await? {
            true => build.tidy(table, latest).await,
            false => pending.push(nth),
        }
    }
    Ok(pending)
}

/// The commit's outcome stands whether or not the tidying after it works.
fn warn_of_leftovers(table: &Table, tidied: Result<()>) {
    if let Err(error) = tidied {
        let error = table.report(error);
        log::warn!("the build's working files remain until a clean: {error}");
    }
}

impl<'a> Build<'a> {
    pub fn new(SavedBuild { plan, segments }: &'a SavedBuild) -> Result<Self> {
        let results = results::segments_of(plan, segments)?;
        let chosen = plan.0.uuid.zip(results.first());
        Ok(Self {
            reservation: chosen.map(|(uuid, only)| Reservation::new(uuid, only.output.clone())),
            history: History::default(),
            plan,
            results,
        })
    }

    /// Whether `latest` has been given this build.
    pub async fn is_in(&self, latest: &Dataset) -> Result<bool> {
        let existing = table::segments_named(latest, self.plan.index_name()).await?;
        Ok(self.is_among(latest, &existing))
    }

    /// Fails unless the build holds on `latest`.
    pub async fn swap_on(&self, context: &Context, latest: &Arc<Dataset>) -> Result<Swap> {
        self.swap_beside(context, latest, false).await
    }

    /// With `tolerates_others`, segments that someone else has added for other fragments may stay.
    pub async fn swap_beside(
        &self,
        context: &Context,
        latest: &Arc<Dataset>,
        tolerates_others: bool,
    ) -> Result<Swap> {
        let plan = &self.plan.0;
        let existing = table::segments_named(latest, &plan.name).await?;
        let removed = self.replaced_among(latest, existing, tolerates_others)?;
        let (column, kind) = (plan.column.find_in(latest)?, Kind::named(&plan.kind)?);
        let target = context.target(latest.clone(), column, &plan.name, kind.name);
        let mut added = Vec::new();
        for (planned, result) in plan.segments.iter().zip(&self.results) {
            guard::check(latest, &target.column, planned, &self.history).await?;
            added.push(IndexMetadata {
                uuid: plan.uuid.unwrap_or(result.output.uuid),
                dataset_version: planned.version,
                created_at: DateTime::from_timestamp_millis(result.created_at_millis),
                ..result.output.to_metadata(&target, &planned.fragment_ids())
            });
        }
        Ok(Swap { removed, added })
    }

    /// Keeps the segments' files for the version after `latest`. Gives `false` if another writer
    /// is in the way.
    pub async fn secure(&self, table: &Table, latest: &Arc<Dataset>) -> Result<bool> {
        match &self.reservation {
            None => self.claim(table, latest).await,
            Some(reservation) => self.copy(table, latest, reservation).await,
        }
    }

    /// Removes the working files of a build that `latest` has.
    pub async fn tidy(&self, table: &Table, latest: &Arc<Dataset>) {
        warn_of_leftovers(table, self.close_journal(table, latest).await);
    }

    fn uuids(&self) -> Vec<Uuid> {
        let chosen = self.plan.0.uuid;
        let results = self.results.iter();
        results.map(|r| chosen.unwrap_or(r.output.uuid)).collect()
    }

    /// Whether the index has one of the build's segments, perhaps remapped by a compaction.
    fn is_among(&self, latest: &Dataset, existing: &[IndexMetadata]) -> bool {
        let planned = self.plan.0.segments.iter();
        planned.zip(&self.results).any(|(planned, result)| {
            let live = latest.fragment_bitmap();
            let has_lost_fragments = planned.fragments.iter().any(|it| !live.contains(it.id));
            existing.iter().any(|segment| {
                let created_at = segment.created_at.map(|time| time.timestamp_millis());
                let remapped = has_lost_fragments
                    && created_at == Some(result.created_at_millis)
                    && segment.fragment_bitmap != Some(planned.fragment_ids().iter().collect());
                let as_chosen = self.plan.0.uuid == Some(segment.uuid)
                    && created_at == Some(result.created_at_millis);
                segment.uuid == result.output.uuid || as_chosen || remapped
            })
        })
    }

    /// Picks the segments that the commit removes, if the index is still what the plan took it for.
    fn replaced_among(
        &self,
        latest: &Dataset,
        existing: Vec<IndexMetadata>,
        tolerates_others: bool,
    ) -> Result<Vec<IndexMetadata>> {
        let name = self.plan.index_name();
        let conflict = |what| {
            let message = format!("conflict: index '{name}' was {what} while this build ran");
            Err(Error::new(ErrorKind::Conflict, message))
        };
        match &self.plan.0.change {
            Change::Create if !existing.is_empty() => conflict("created by someone else"),
            Change::Replace { existed: true } | Change::Upkeep { .. } if existing.is_empty() => {
                conflict("dropped")
            }
            Change::Create | Change::Replace { .. } => Ok(existing),
            Change::Upkeep { kept, retired } => {
                let (removed, staying): (Vec<_>, Vec<_>) = existing
                    .into_iter()
                    .partition(|segment| retired.contains(&segment.uuid));
                let taken = fragments::coverage(latest, &staying);
                let mut ours = self.plan.0.segments.iter().flat_map(|s| &s.fragments);
                // A segment that is still there shows that the index was not replaced.
                let is_tolerated = tolerates_others && !removed.is_empty();
                if staying
                    .iter()
                    .any(|segment| !is_tolerated && !kept.contains(&segment.uuid))
                    || ours.any(|stamp| taken.contains(stamp.id))
                {
                    return Err(Error::stale(format!(
                        "conflict: the segments of index '{name}' changed while this build ran"
                    )));
                }
                Ok(removed)
            }
        }
    }

    async fn check_files(&self, latest: &Dataset) -> Result<()> {
        read_each(&self.results, |result| result.check_files(latest)).await?;
        Ok(())
    }

    /// Claims every segment for the version after `latest`, unless that version is already taken.
    async fn claim(&self, table: &Table, latest: &Arc<Dataset>) -> Result<bool> {
        self.check_files(latest).await?;
        let journal = Journal::open(latest, self.plan.0.journal).await?;
        let decisions = Decisions::read(table, latest, &journal).await?;
        let fates = read_each(&self.results, |result| decisions.claim(result.output.uuid));
        let fates = fates.await?;
        if fates.contains(&Some(Fate::Discarded)) {
            return Err(discarded());
        }
        if fates.contains(&None) || fates.contains(&Some(Fate::Committed)) {
            // Files that outlive their attempt marker were committed.
            self.check_files(latest).await?;
            return Err(Error::new(
                ErrorKind::Conflict,
                "conflict: this build was committed before and its index has since been dropped \
                 or replaced, or its journal was deleted; build the index again",
            ));
        }
        let next = Some(Fate::Claimed(latest.version_id() + 1));
        Ok(fates.iter().all(|fate| *fate == next))
    }

    /// Copies the one segment to its chosen UUID, unless a rival holds that.
    async fn copy(
        &self,
        table: &Table,
        latest: &Dataset,
        reservation: &Reservation,
    ) -> Result<bool> {
        if !reservation.hold(table, latest).await? {
            return Ok(false);
        }
        let copied = reservation.copy(latest).await;
        // Afterwards, so that it also explains a copy whose source was discarded.
        self.check_files(latest).await?;
        copied.map(|()| true)
    }

    /// Closes the journal of a build that `latest` has, unless that was done before: by now it may
    /// be a later run's.
    async fn close_journal(&self, table: &Table, latest: &Arc<Dataset>) -> Result<()> {
        if let Some(reservation) = &self.reservation {
            reservation.finish(latest).await?;
        }
        let journal = Journal::open(latest, self.plan.0.journal).await?;
        let decisions = Decisions::read(table, latest, &journal).await?;
        let is_listed = |it: &SegmentResult| decisions.listing.has(&attempt_marker(it.output.uuid));
        match self.results.iter().any(is_listed) {
            true => decisions.close().await,
            false => journal.remove_empty_directories().await,
        }
    }

    /// `replaced` is `None` where nothing was committed.
    pub fn summary(&self, dataset: &Dataset, replaced: Option<usize>) -> Committed {
        let plan = &self.plan.0;
        let files = self.results.iter().flat_map(|result| &result.output.files);
        Committed {
            name: plan.name.clone(),
            column: plan.column.path.clone(),
            index_type: plan.kind.clone(),
            version: dataset.version_id(),
            changed: replaced.is_some(),
            segments: self.uuids(),
            replaced_segments: replaced.unwrap_or(0),
            fragments: plan.segments.iter().map(|s| s.covered().count()).sum(),
            rows: self.plan.rows(),
            size_bytes: files.map(|(_, size)| size).sum(),
        }
    }
}

async fn swap_segments(
    table: &Table,
    latest: Arc<Dataset>,
    removed_indices: Vec<IndexMetadata>,
    new_indices: Vec<IndexMetadata>,
) -> Result<Option<Dataset>> {
    let operation = Operation::CreateIndex {
        new_indices,
        removed_indices,
    };
    let transaction = Transaction::new(latest.version_id(), operation, None);
    table.commit_onto(latest, transaction).await
}
