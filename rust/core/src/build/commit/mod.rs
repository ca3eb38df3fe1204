//! The last stage: checks a build against the latest version, and commits onto that version only.

pub(crate) mod chosen_uuid;
pub(crate) mod guard;

use std::sync::Arc;

use chrono::DateTime;
use lance::Dataset;
use lance::dataset::transaction::{Operation, Transaction};
use lance_table::format::IndexMetadata;
use serde::Serialize;
use uuid::Uuid;

use crate::base::concurrent::read_each;
use crate::base::error::{Error, ErrorKind, Result};
use crate::build::journal::{Journal, commit_marker, segment_receipt};
use crate::build::plan::{Change, Plan};
use crate::build::results::{self, SegmentResult};
use crate::job::Context;
use crate::kinds::Kind;
use crate::table::commit::until_won;
use crate::table::{self, Table, fragments};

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
struct Build<'a> {
    plan: &'a Plan,
    results: Vec<SegmentResult>,
}

/// Commits a plan's segments, if they still hold on the table's latest version.
pub(crate) async fn commit_index(
    context: &Context,
    plan: &Plan,
    segments: &[SegmentResult],
) -> Result<Committed> {
    let commit = async {
        context.table().check_is(plan.table_uri())?;
        let results = results::segments_of(plan, segments)?;
        let build = Build { plan, results };
        until_won(|| try_commit(context, &build)).await
    };
    context.table().reporting(commit).await
}

/// Drops an index. Older versions of the table keep it until they are cleaned up.
pub(crate) async fn drop_index(context: &Context, name: &str) -> Result<()> {
    let try_drop = || async {
        let latest = context.table().latest_writable().await?;
        let segments = table::existing_index(&latest, name).await?;
        Ok(swap_segments(context.table(), latest, segments, Vec::new())
            .await?
            .map(drop))
    };
    context.table().reporting(until_won(try_drop)).await
}

async fn try_commit(context: &Context, build: &Build<'_>) -> Result<Option<Committed>> {
    let latest = context.table().latest_writable().await?;
    let existing = table::segments_named(&latest, build.plan.index_name()).await?;
    let journal = Journal::open(&latest, build.plan.0.journal).await?;
    if build.results.is_empty() {
        return Ok(Some(build.summary(&latest, None)));
    }
    if build.is_among(&existing) {
        if build.is_recorded_in(&journal).await? {
            close(context, &journal).await;
        }
        return Ok(Some(build.summary(&latest, None)));
    }
    let removed = build.replaced_among(&latest, existing)?;
    let added = checked_segments(context, build, &latest).await?;
    let landed = journal.landed(context.table()).await?;
    if added.iter().any(|segment| landed.contains(&segment.uuid)) {
        return Err(committed_before());
    }

    let marker = commit_marker(latest.version_id() + 1);
    journal.write(&marker, &build.uuids()).await?;
    let replaced = removed.len();
    let outcome = async {
        build.ready_files(&latest, &journal).await?;
        swap_segments(context.table(), latest.clone(), removed, added).await
    };
    match outcome.await {
        Ok(Some(committed)) => {
            close(context, &journal).await;
            Ok(Some(build.summary(&committed, Some(replaced))))
        }
        Err(error) if error.kind() == ErrorKind::CommitUnknown => Err(error),
        lost_or_refused => {
            journal.remove(&marker).await?;
            lost_or_refused.map(|_| None)
        }
    }
}

async fn checked_segments(
    context: &Context,
    build: &Build<'_>,
    latest: &Arc<Dataset>,
) -> Result<Vec<IndexMetadata>> {
    let plan = &build.plan.0;
    let column = plan.column.find_in(latest)?;
    let target = context.target(
        latest.clone(),
        column,
        &plan.name,
        Kind::named(&plan.kind)?.name,
    );
    let mut segments = Vec::new();
    for (planned, result) in plan.segments.iter().zip(&build.results) {
        guard::check(latest, &target.column, planned).await?;
        segments.push(IndexMetadata {
            uuid: plan.uuid.unwrap_or(result.output.uuid),
            dataset_version: planned.version,
            created_at: DateTime::from_timestamp_millis(result.created_at_millis),
            ..result.output.to_metadata(&target, &planned.fragment_ids())
        });
    }
    Ok(segments)
}

/// The index is committed whether or not this works.
async fn close(context: &Context, journal: &Journal) {
    if let Err(error) = journal.close().await {
        let error = context.table().report(error);
        log::warn!("the build's working files remain until a clean: {error}");
    }
}

impl Build<'_> {
    fn uuids(&self) -> Vec<Uuid> {
        let chosen = self.plan.0.uuid;
        let results = self.results.iter();
        results.map(|r| chosen.unwrap_or(r.output.uuid)).collect()
    }

    /// Whether the index has one of the build's segments, perhaps remapped by a compaction.
    fn is_among(&self, existing: &[IndexMetadata]) -> bool {
        let planned = self.plan.0.segments.iter();
        planned.zip(&self.results).any(|(planned, result)| {
            existing.iter().any(|segment| {
                let created_at = segment.created_at.map(|time| time.timestamp_millis());
                let remapped = created_at == Some(result.created_at_millis)
                    && segment.fragment_bitmap != Some(planned.fragment_ids().iter().collect());
                let as_chosen = self.plan.0.uuid == Some(segment.uuid)
                    && created_at == Some(result.created_at_millis);
                segment.uuid == result.output.uuid || as_chosen || remapped
            })
        })
    }

    async fn is_recorded_in(&self, journal: &Journal) -> Result<bool> {
        let names = journal.names().await?;
        let mut segments = self.plan.0.segments.iter();
        Ok(segments.all(|segment| names.contains(&segment_receipt(segment.id))))
    }

    /// Picks the segments that the commit removes, if the index is still what the plan took it for.
    fn replaced_among(
        &self,
        latest: &Dataset,
        existing: Vec<IndexMetadata>,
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
                if staying.iter().any(|segment| !kept.contains(&segment.uuid))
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

    async fn ready_files(&self, latest: &Dataset, journal: &Journal) -> Result<()> {
        if !self.is_recorded_in(journal).await? {
            return Err(committed_before());
        }
        read_each(&self.results, |result| result.output.check_files(latest)).await?;
        if let (Some(uuid), [result]) = (self.plan.0.uuid, self.results.as_slice()) {
            chosen_uuid::copy(latest, journal, &result.output, uuid).await?;
        }
        Ok(())
    }

    fn summary(&self, dataset: &Dataset, replaced: Option<usize>) -> Committed {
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
            fragments: plan.segments.iter().map(|s| s.fragments.len()).sum(),
            rows: self.plan.rows(),
            size_bytes: files.map(|(_, size)| size).sum(),
        }
    }
}

fn committed_before() -> Error {
    Error::new(
        ErrorKind::Conflict,
        "conflict: this build was committed before and its index has since been dropped or \
         replaced, or another run or a clean removed it; build the index again",
    )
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
