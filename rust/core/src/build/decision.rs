//! Decides, for each folder that a task wrote, whether it is committed or deleted.
//!
//! **Invariant: a folder is never both named by a manifest and deleted, and until one of the two
//! has happened its attempt marker is in the journal, where `clean` finds it.** Any process may
//! stall or die between any two requests.
//!
//! 1. Whoever wants to commit or to delete a folder first creates `decision-<folder>-<turn>.json`,
//!    if it is absent. The one object that the store accepts binds everybody.
//! 2. [`Decision::Discard`] is final. [`Decision::Commit`] allows one manifest: that of the version
//!    which it names. Once that version exists, either it has the folder, which is final, or no
//!    late writer can add it, and the next turn is open. So a committer that died holds a folder
//!    only until the table's next version, which `clean` makes if nobody else does.
//! 3. Decisions are removed in the end, and a latecomer could then win a turn again. So a decision
//!    counts only if the folder's attempt marker is seen *after* it. That marker is written once,
//!    and removed after the final decision is carried out and before any decision is removed.
//! 4. A task may still be writing into a discarded folder. The marker stays until that task has
//!    ended or has been silent for a day, so that its later files are found too.
//!
//! Only the second half of the invariant rests on a clock, through the last rule.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use lance::Dataset;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use uuid::Uuid;

use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::build::copying;
use crate::build::journal::{Journal, Listing, attempt_marker, decision, subject_of};
use crate::format::output::remove_folder;
use crate::table::{Table, history};

/// Release 0.1.0 recorded a commit as `commit-<version>-<random>.json`, with its folders inside.
const OLD_COMMIT: &str = "commit-";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Decision {
    Commit { version: u64 },
    Discard,
}

/// A decision that cannot be decoded is judged by whether any version has the folder.
const DAMAGED: Decision = Decision::Commit { version: 0 };

/// Where a folder stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    /// Anybody may commit or discard it.
    Undecided,
    /// It may yet be committed as this version, and as no other.
    Claimed(u64),
    Committed,
    Discarded,
}

/// A journal's decisions, as seen from one listing and one version of the table.
///
/// Both may be out of date. That can cost a turn, but never a wrong decision.
pub(crate) struct Decisions<'a> {
    table: &'a Table,
    latest: Arc<Dataset>,
    journal: &'a Journal,
    pub listing: Listing,
    in_latest: HashSet<Uuid>,
    old_commits: HashMap<Uuid, u64>,
    /// The segments of each version that a decision has named.
    versions: Mutex<HashMap<u64, HashSet<Uuid>>>,
}

impl<'a> Decisions<'a> {
    pub async fn read(
        table: &'a Table,
        latest: &Arc<Dataset>,
        journal: &'a Journal,
    ) -> Result<Self> {
        let listing = journal.list().await?;
        let mut old_commits = HashMap::new();
        for name in listing.names(OLD_COMMIT) {
            let version = name.split('-').nth(1).and_then(|text| text.parse().ok());
            let version = version.unwrap_or(0);
            for folder in journal.read::<Vec<Uuid>>(name).await?.unwrap_or_default() {
                let last = old_commits.entry(folder).or_insert(version);
                *last = version.max(*last);
            }
        }
        Ok(Self {
            table,
            latest: latest.clone(),
            journal,
            listing,
            in_latest: history::segments_in(latest).await?,
            old_commits,
            versions: Mutex::default(),
        })
    }

    /// Ends the claims up to `version`, by having the table reach it.
    pub async fn fence(&mut self, version: u64) -> Result<()> {
        self.latest = self.table.fence(version).await?;
        Ok(())
    }

    /// Each folder that has an attempt marker. It writes nothing.
    pub async fn fates(&self) -> Result<Vec<(Uuid, Fate)>> {
        read_each(self.listing.attempts(), |folder| async move {
            Ok((folder, self.standing(folder).await?.0))
        })
        .await
    }

    /// Whether a later task or a commit could still use the folder.
    pub async fn is_usable(&self, folder: Uuid) -> Result<bool> {
        Ok(self.listing.has(&attempt_marker(folder))
            && self.standing(folder).await?.0 != Fate::Discarded)
    }

    /// Claims a folder for the next version. Its manifest may be written if the answer is
    /// [`Fate::Claimed`] with that version. Gives `None` if its attempt marker is gone.
    pub async fn claim(&self, folder: Uuid) -> Result<Option<Fate>> {
        if !self.listing.has(&attempt_marker(folder)) {
            return Ok(None);
        }
        let version = self.latest.version_id() + 1;
        let (fate, turn) = self.decide(folder, Decision::Commit { version }).await?;
        if self.journal.has(&attempt_marker(folder)).await? {
            return Ok(Some(fate));
        }
        self.journal.remove([decision(folder, turn)]).await?;
        Ok(None)
    }

    /// Deletes each folder that is neither committed nor claimed, and removes the journal's entries
    /// but for those of claimed folders and of running tasks.
    pub async fn close(&self) -> Result<()> {
        let fates = read_each(self.listing.attempts(), |folder| async move {
            Ok((folder, self.decide(folder, Decision::Discard).await?.0))
        });
        let mut fates = fates.await?;
        let now = &self.journal.list().await?;
        fates.retain(|(folder, _)| now.has(&attempt_marker(*folder)));

        let settled = read_each(fates.clone(), |(folder, fate)| async move {
            // Before the folder goes, or a completion could put a file there again.
            if fate == Fate::Discarded
                && let Err(error) = copying::abort(&self.latest, self.journal, now, folder).await
            {
                let error = self.table.report(error);
                log::warn!("an upload stays until a clean can abort it: {error}");
                return Ok(None);
            }
            Ok(match fate {
                Fate::Committed => Some(folder),
                Fate::Discarded if now.is_running(folder) => {
                    // The task's writes can make this fail. The marker stays for another try.
                    remove_folder(&self.latest, folder).await.ok();
                    None
                }
                Fate::Discarded => {
                    remove_folder(&self.latest, folder).await?;
                    Some(folder)
                }
                Fate::Undecided | Fate::Claimed(_) => None,
            })
        });
        let settled: HashSet<Uuid> = settled.await?.into_iter().flatten().collect();
        let markers: Vec<String> = settled.iter().copied().map(attempt_marker).collect();
        self.journal.remove(markers).await?;

        // A folder that only the second listing has may have a marker that it passed over.
        let known = self
            .listing
            .entries()
            .filter_map(|(name, _)| subject_of(name));
        let known: HashSet<Uuid> = known.collect();
        let has_ended = |folder: Uuid| {
            let is_orphan = !now.has(&attempt_marker(folder)) && !now.is_running(folder);
            settled.contains(&folder) || (known.contains(&folder) && is_orphan)
        };
        let is_claimed = fates
            .iter()
            .any(|(_, fate)| matches!(fate, Fate::Claimed(_)));
        let mut spent = Vec::new();
        for (name, _) in now.entries() {
            let is_spent = match subject_of(name) {
                Some(folder) => has_ended(folder) && name != attempt_marker(folder),
                None => !is_claimed && self.listing.has(name),
            };
            spent.extend(is_spent.then_some(name));
        }
        self.journal.remove(spent).await?;
        self.journal.remove_empty_directories().await
    }

    /// Proposes `wanted` until a decision stands. Gives the fate, and the turn of that decision.
    async fn decide(&self, folder: Uuid, wanted: Decision) -> Result<(Fate, usize)> {
        let (mut fate, mut turn) = self.standing(folder).await?;
        while fate == Fate::Undecided {
            let name = decision(folder, turn);
            let decided = match self.journal.create(&name, &wanted).await? {
                true => Some(wanted),
                false => self.journal.read_or(&name, Some(DAMAGED)).await?,
            };
            (fate, turn) = self.judge(folder, turn, decided).await?;
        }
        Ok((fate, turn))
    }

    /// The fate by the listing, with the turn that decided it or else the turn that is open.
    async fn standing(&self, folder: Uuid) -> Result<(Fate, usize)> {
        if self.in_latest.contains(&folder) {
            return Ok((Fate::Committed, 0));
        }
        if let Some(turn) = self.listing.last_turn(folder) {
            let name = decision(folder, turn);
            let decided = self.journal.read_or(&name, Some(DAMAGED)).await?;
            return self.judge(folder, turn, decided).await;
        }
        let old = self.old_commits.get(&folder);
        let old = old.map(|version| Decision::Commit { version: *version });
        Ok((self.judge(folder, 0, old).await?.0, 0))
    }

    async fn judge(
        &self,
        folder: Uuid,
        turn: usize,
        decided: Option<Decision>,
    ) -> Result<(Fate, usize)> {
        Ok(match decided {
            None => (Fate::Undecided, turn),
            Some(Decision::Discard) => (Fate::Discarded, turn),
            Some(Decision::Commit { version }) if version > self.latest.version_id() => {
                (Fate::Claimed(version), turn)
            }
            Some(Decision::Commit { version }) => match self.landed(folder, version).await? {
                true => (Fate::Committed, turn),
                false => (Fate::Undecided, turn + 1),
            },
        })
    }

    async fn landed(&self, folder: Uuid, version: u64) -> Result<bool> {
        let mut versions = self.versions.lock().await;
        if let Some(segments) = versions.get(&version) {
            return Ok(segments.contains(&folder));
        }
        let segments = match self.table.version(version).await? {
            Some(made) => history::segments_in(&made).await?,
            // It was cleaned up. A folder that no later version has is garbage to Lance too.
            None => history::segments_since(self.table, &self.latest, version).await?,
        };
        Ok(versions
            .entry(version)
            .or_insert(segments)
            .contains(&folder))
    }
}
