//! The record of each job's last commit, which tells whether a job's state belongs to the table.
//!
//! A job's appends form a chain: each names the one before it. The table matches a checkpoint when
//! the job's last append in the table is the checkpoint's last append. Checkpoint ids cannot tell,
//! because a job that is rewound uses them again.
//!
//! The record lies beside the [ledger](super::ledger), under a key of its own, since writers that
//! know only the ledger would drop new fields from it.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, future, stream};
use lance::Dataset;
use lance_table::format::Manifest;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::ledger::{self, Ticket};
use crate::base::error::Result;
use crate::table::Table;

pub(super) const KEY: &str = "lance_indexer.checkpoints";
const DOCUMENT: &str = "checkpoint record";
/// Every manifest carries the record, at about 150 bytes a job.
const JOBS_KEPT: usize = 1000;
const PARALLEL_MANIFEST_READS: usize = 8;

/// The place of an append in its job.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Checkpoint {
    /// Names the job through all its failovers and restores.
    pub job: Uuid,
    /// The engine's id of the checkpoint.
    pub id: u64,
    /// The job's last append with rows before this one. Their numbers count up through all series.
    pub previous: Option<Ticket>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Checkpoints {
    jobs: BTreeMap<Uuid, LastCommit>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct LastCommit {
    pub ticket: Ticket,
    pub checkpoint: u64,
    pub version: u64,
}

impl Checkpoints {
    pub fn of(manifest: &Manifest) -> Result<Self> {
        ledger::read(manifest, KEY, DOCUMENT)
    }

    pub fn encode(&self) -> Result<String> {
        ledger::to_text(DOCUMENT, self)
    }

    pub fn last_commit(&self, job: Uuid) -> Option<LastCommit> {
        self.jobs.get(&job).copied()
    }

    pub fn record(&mut self, checkpoint: Checkpoint, ticket: Ticket, version: u64) {
        let last = LastCommit {
            ticket,
            checkpoint: checkpoint.id,
            version,
        };
        self.jobs.insert(checkpoint.job, last);
        if self.jobs.len() > JOBS_KEPT
            && let Some(oldest) = self.jobs.values().map(|last| last.version).min()
        {
            self.jobs.retain(|_, last| last.version > oldest);
        }
    }
}

/// The length of a job's chain up to and with `last`.
pub(super) fn appends_through(last: Option<Ticket>) -> u64 {
    last.map_or(0, |ticket| ticket.number)
}

/// Finds a version in which the last append of `job` is one of `wanted`. Unless the table has been
/// restored, it is the newest.
pub(super) async fn matching_version(
    table: &Table,
    latest: &Dataset,
    job: Uuid,
    wanted: [Option<Ticket>; 2],
) -> Result<Option<u64>> {
    let refs = latest.version_refs().await?;
    let versions: Vec<u64> = refs.iter().map(|found| found.version).collect();
    let most = appends_through(wanted[0]).max(appends_through(wanted[1]));

    // The chain only grows between restores of the table, so a bisection finds where to look first.
    let (mut low, mut high) = (0, versions.len());
    while low < high {
        let middle = low.midpoint(high);
        match last_append_in(table, versions[middle], job).await? {
            Some((_, last)) if appends_through(last) > most => high = middle,
            _ => low = middle + 1,
        }
    }
    if low == 0 {
        return Ok(None);
    }
    let mut candidates = versions;
    candidates.rotate_left(low);
    candidates.reverse();
    let found = stream::iter(candidates)
        .map(|version| last_append_in(table, version, job))
        .buffered(PARALLEL_MANIFEST_READS)
        .try_filter_map(|seen| future::ok(seen.filter(|(_, last)| wanted.contains(last))));
    let found = std::pin::pin!(found).try_next().await?;
    Ok(found.map(|(version, _)| version))
}

/// Gives `None` for a version that has been cleaned up.
async fn last_append_in(
    table: &Table,
    version: u64,
    job: Uuid,
) -> Result<Option<(u64, Option<Ticket>)>> {
    let Some(dataset) = table.version(version).await? else {
        return Ok(None);
    };
    let last = Checkpoints::of(&dataset.manifest)?.last_commit(job);
    Ok(Some((version, last.map(|last| last.ticket))))
}
