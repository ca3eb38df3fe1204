//! The record of an unfinished build, in `<table>/_index_builds/<request digest>/`.
//!
//! | File | Written |
//! |---|---|
//! | `plan.json` | by planning, for a later run to resume |
//! | `attempt-<uuid>` | before a task writes into `_indices/<uuid>` |
//! | `partition-<segment>-<n>.json`, `segment-<segment>.json` | when a task is done: its receipt |
//! | `commit-<version>-<uuid>.json` | before a commit as that version: the segments in it |
//! | `heartbeat` | every few seconds while a task runs |
//!
//! A commit writes its marker and then looks for the receipts. [`Journal::close`] removes the
//! receipts and then looks for markers. So either the commit sees that its files are about to go, or
//! they stay.

use std::collections::HashSet;
use std::future::Future;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lance::Dataset;
use lance_io::object_store::ObjectStore;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::base::concurrent::read_each;
use crate::base::document;
use crate::base::error::Result;
use crate::format::output::folder_of;
use crate::table::{Table, is_absent, stored_segments};

const FOLDER: &str = "_index_builds";
const ENTRY: &str = "journal entry";
pub(crate) const PLAN: &str = "plan.json";
pub(crate) const HEARTBEAT_PERIOD: Duration = Duration::from_secs(10);

pub(crate) fn partition_receipt(segment_id: Uuid, partition: usize) -> String {
    format!("partition-{segment_id}-{partition}.json")
}

pub(crate) fn segment_receipt(segment_id: Uuid) -> String {
    format!("segment-{segment_id}.json")
}

pub(crate) fn attempt_marker(attempt: Uuid) -> String {
    format!("attempt-{attempt}")
}

pub(crate) fn commit_marker(version: u64) -> String {
    format!("commit-{version}-{}.json", Uuid::new_v4())
}

pub(crate) struct Journal {
    dataset: Arc<Dataset>,
    store: Arc<ObjectStore>,
    folder: Path,
}

impl Journal {
    pub async fn open(dataset: &Arc<Dataset>, id: Uuid) -> Result<Self> {
        Ok(Self {
            dataset: dataset.clone(),
            store: dataset.object_store(None).await?,
            folder: root(dataset).join(id.to_string()),
        })
    }

    /// The journals of all unfinished builds of a table.
    pub async fn all(dataset: &Arc<Dataset>) -> Result<Vec<Self>> {
        let store = dataset.object_store(None).await?;
        let names = store.read_dir(root(dataset)).await?;
        let ids = names.iter().filter_map(|name| name.parse().ok());
        read_each(ids.collect::<Vec<_>>(), |id| Self::open(dataset, id)).await
    }

    fn path(&self, name: &str) -> Path {
        self.folder.clone().join(name)
    }

    pub async fn files(&self) -> Result<Vec<ObjectMeta>> {
        let files = self.store.list(Some(self.folder.clone()));
        Ok(files.try_collect().await?)
    }

    pub async fn names(&self) -> Result<HashSet<String>> {
        let files = self.files().await?;
        let names = files.iter().filter_map(|file| file.location.filename());
        Ok(names.map(str::to_string).collect())
    }

    pub async fn touch(&self, name: &str) -> Result<()> {
        self.store.inner.put(&self.path(name), "".into()).await?;
        Ok(())
    }

    pub async fn write(&self, name: &str, value: &(impl Serialize + Sync)) -> Result<()> {
        let bytes = document::encode(ENTRY, value)?;
        self.store.inner.put(&self.path(name), bytes.into()).await?;
        Ok(())
    }

    /// An entry that cannot be decoded counts as absent, so that its work is done again.
    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let bytes = match self.store.inner.get(&self.path(name)).await {
            Ok(entry) => entry.bytes().await?,
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        Ok(document::decode(ENTRY, &bytes)
            .inspect_err(|error| log::warn!("ignoring {name} of an earlier run: {error}"))
            .ok())
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        match self.store.inner.delete(&self.path(name)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Runs a task, and shows meanwhile that the build is alive.
    pub async fn while_beating<T>(&self, task: impl Future<Output = T>) -> T {
        let beat = async {
            loop {
                tokio::time::sleep(HEARTBEAT_PERIOD).await;
                self.beat().await;
            }
        };
        tokio::select! {
            done = task => done,
            never = beat => never,
        }
    }

    /// As [`Journal::while_beating`], for a task that is a stream. It beats at its start too.
    pub fn beating<T: Send + 'static>(self, items: BoxStream<'static, T>) -> BoxStream<'static, T> {
        let next = |(journal, mut items, mut due): (Self, BoxStream<'static, T>, Instant)| async move {
            if due <= Instant::now() {
                journal.beat().await;
                due = Instant::now() + HEARTBEAT_PERIOD;
            }
            Some((items.next().await?, (journal, items, due)))
        };
        stream::unfold((self, items, Instant::now()), next)
            .fuse()
            .boxed()
    }

    async fn beat(&self) {
        if self.touch("heartbeat").await.is_err() {
            log::warn!("could not write the build's heartbeat");
        }
    }

    /// Each commit that was begun: the version that it was to make, and its segments.
    async fn commits(&self) -> Result<Vec<(u64, Vec<Uuid>)>> {
        let mut commits = Vec::new();
        for name in self.names().await? {
            let version = name.strip_prefix("commit-");
            let version = version.and_then(|rest| rest.split('-').next()?.parse().ok());
            if let Some(version) = version {
                commits.extend(self.read(&name).await?.map(|uuids| (version, uuids)));
            }
        }
        Ok(commits)
    }

    /// The segments that were committed, or may have been in a version since cleaned up, by a run
    /// that died before it closed the journal.
    pub async fn landed(&self, table: &Table) -> Result<HashSet<Uuid>> {
        let mut landed = HashSet::new();
        for (version, uuids) in self.commits().await? {
            let has_them = match table.version(version).await? {
                Some(made) => {
                    let stored = stored_segments(&made).await?;
                    stored.iter().any(|segment| uuids.contains(&segment.uuid))
                }
                None => version <= self.dataset.version_id(),
            };
            if has_them {
                landed.extend(uuids);
            }
        }
        Ok(landed)
    }

    /// The index folders that tasks began, but for those in `committed`.
    pub async fn attempts(&self, committed: &HashSet<Uuid>) -> Result<Vec<Path>> {
        let in_use = stored_segments(&self.dataset).await?;
        let in_use: HashSet<Uuid> = in_use.iter().map(|segment| segment.uuid).collect();
        let names = self.names().await?;
        Ok(names
            .iter()
            .filter_map(|name| name.strip_prefix("attempt-")?.parse().ok())
            .filter(|uuid| !committed.contains(uuid) && !in_use.contains(uuid))
            .map(|uuid| folder_of(&self.dataset, uuid))
            .collect())
    }

    /// Forgets the commits that were begun and did not land. Only for a build that nobody runs.
    pub async fn forget_failed_commits(&self, landed: &HashSet<Uuid>) -> Result<()> {
        for name in self.names().await? {
            if name.starts_with("commit-") {
                let uuids: Vec<Uuid> = self.read(&name).await?.unwrap_or_default();
                if !uuids.iter().any(|uuid| landed.contains(uuid)) {
                    self.remove(&name).await?;
                }
            }
        }
        Ok(())
    }

    /// Removes the journal, and every attempt that no commit names.
    pub async fn close(&self) -> Result<()> {
        let names = self.names().await?;
        let receipts = names.iter().filter(|name| name.starts_with("segment-"));
        read_each(receipts.collect::<Vec<_>>(), |name| self.remove(name)).await?;
        let commits = self.commits().await?.into_iter();
        let committed = commits.flat_map(|(_, uuids)| uuids).collect();
        let attempts = self.attempts(&committed).await?;
        read_each(attempts, |folder| self.remove_folder(folder)).await?;
        self.remove_folder(self.folder.clone()).await
    }

    async fn remove_folder(&self, folder: Path) -> Result<()> {
        match self.store.remove_dir_all(folder).await {
            Err(error) if !is_absent(&error) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn root(dataset: &Dataset) -> Path {
    let indices = dataset.indices_dir();
    let mut parts: Vec<_> = indices.parts().collect();
    parts.pop();
    Path::from_iter(parts).join(FOLDER)
}
