//! The record of an unfinished build, in `<table>/_index_builds/<request digest>/`.
//!
//! Equal requests share a journal, whether they run one after the other or side by side.
//!
//! | Entry | Written |
//! |---|---|
//! | `plan.json` | by planning, for a later run to resume |
//! | `running-<uuid>` | from the start of an attempt at a task until its end, every few seconds |
//! | `attempt-<uuid>` | once, before a task writes into `_indices/<uuid>`: its attempt marker |
//! | `partition-<segment>-<n>.json`, `segment-<segment>.json` | when a task is done: its receipt |
//! | `note-<uuid>.json` | with a partition whose note is long: see [`super::notes`] |
//! | `upload-<uuid>-<n>.json` | from the start of an upload into that folder until its completion |
//! | `copy-<uuid>-<turn>-<task>-<random>` | at the start of each attempt at a copy task |
//! | `decision-<uuid>-<turn>.json` | to commit or to discard a folder: see [`super::decision`] |
//! | `heartbeat-<random>` | every few seconds while a task that has no folder runs |

use std::collections::{BTreeMap, HashSet};
use std::future::Future;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lance::Dataset;
use lance_io::object_store::ObjectStore;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt, PutMode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::base::concurrent::read_each;
use crate::base::document;
use crate::base::error::{Error, ErrorKind, Result};
use crate::format::output::{remove_files, retry_request};

const FOLDER: &str = "_index_builds";
const ENTRY: &str = "journal entry";
pub(crate) const PLAN: &str = "plan.json";
pub(crate) const HEARTBEAT_PERIOD: Duration = Duration::from_secs(10);
/// A process that has been silent for this long is taken never to write again.
const DEAD_AFTER: Duration = Duration::from_secs(24 * 3600);

pub(crate) fn partition_receipt(segment_id: Uuid, partition: usize) -> String {
    format!("partition-{segment_id}-{partition}.json")
}

pub(crate) fn segment_receipt(segment_id: Uuid) -> String {
    format!("segment-{segment_id}.json")
}

pub(crate) fn attempt_marker(folder: Uuid) -> String {
    format!("attempt-{folder}")
}

pub(crate) fn decision(folder: Uuid, turn: usize) -> String {
    format!("decision-{folder}-{turn}.json")
}

pub(crate) fn upload_record(folder: Uuid, nth: usize) -> String {
    format!("upload-{folder}-{nth}.json")
}

/// The start of the name of each attempt's marker.
pub(crate) fn copy_marker(folder: Uuid, turn: usize, task: usize) -> String {
    format!("copy-{folder}-{turn}-{task}-")
}

pub(crate) fn note(folder: Uuid) -> String {
    format!("note-{folder}.json")
}

/// Each task has its own, since stores limit the rate of writes to one object.
fn new_heartbeat() -> String {
    format!("heartbeat-{}", Uuid::new_v4())
}

fn running(folder: Uuid) -> String {
    format!("running-{folder}")
}

/// The index folder that a marker, a decision or an upload is about.
pub(crate) fn subject_of(name: &str) -> Option<Uuid> {
    let (kind, rest) = name.split_once('-')?;
    let uuid = rest.get(..uuid::fmt::Hyphenated::LENGTH)?.parse().ok();
    uuid.filter(|_| {
        matches!(
            kind,
            "attempt" | "running" | "note" | "decision" | "upload" | "copy"
        )
    })
}

/// How long ago a file was written, by this node's clock.
pub(crate) fn age(file: &ObjectMeta) -> Duration {
    let age = chrono::Utc::now() - file.last_modified;
    age.to_std().unwrap_or_default()
}

/// A journal's entries. A store does not list them all at one instant.
#[derive(Clone)]
pub(crate) struct Listing(BTreeMap<String, ObjectMeta>);

impl Listing {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &ObjectMeta)> {
        self.0.iter().map(|(name, file)| (name.as_str(), file))
    }

    /// The names that start with `prefix`.
    pub fn names<'a>(&'a self, prefix: &str) -> Vec<&'a str> {
        let from = self.0.range(prefix.to_string()..);
        let names = from.map(|(name, _)| name.as_str());
        names.take_while(|name| name.starts_with(prefix)).collect()
    }

    /// The folders that have an attempt marker.
    pub fn attempts(&self) -> Vec<Uuid> {
        let markers = self.names("attempt-").into_iter();
        markers.filter_map(subject_of).collect()
    }

    /// The records of the uploads into a folder.
    pub fn uploads(&self, folder: Uuid) -> Vec<&str> {
        self.names(&format!("upload-{folder}-"))
    }

    pub fn last_turn(&self, folder: Uuid) -> Option<usize> {
        let prefix = format!("decision-{folder}-");
        let turn = |name: &str| name[prefix.len()..].strip_suffix(".json")?.parse().ok();
        self.names(&prefix).into_iter().filter_map(turn).max()
    }

    /// Whether the entry is there, and its writer may be alive.
    pub fn is_recent(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|file| age(file) < DEAD_AFTER)
    }

    /// Whether a task may yet write into `folder`.
    pub fn is_running(&self, folder: Uuid) -> bool {
        self.is_recent(&running(folder))
    }
}

pub(crate) struct Journal {
    store: Arc<ObjectStore>,
    root: Path,
    pub id: Uuid,
}

impl Journal {
    pub async fn open(dataset: &Dataset, id: Uuid) -> Result<Self> {
        Self::open_in(FOLDER, dataset, id).await
    }

    /// A journal of other work than a build, in another of the table's folders.
    pub async fn open_in(folder: &str, dataset: &Dataset, id: Uuid) -> Result<Self> {
        Ok(Self {
            store: dataset.object_store(None).await?,
            root: root(folder, dataset),
            id,
        })
    }

    /// The journals of all unfinished builds of a table.
    pub async fn all(dataset: &Dataset) -> Result<Vec<Self>> {
        Self::all_in(FOLDER, dataset).await
    }

    pub async fn all_in(folder: &str, dataset: &Dataset) -> Result<Vec<Self>> {
        let store = dataset.object_store(None).await?;
        let names = store.read_dir(root(folder, dataset)).await?;
        let ids = names.iter().filter_map(|name| name.parse().ok());
        read_each(ids.collect::<Vec<_>>(), |id| {
            Self::open_in(folder, dataset, id)
        })
        .await
    }

    fn folder(&self) -> Path {
        self.root.clone().join(self.id.to_string())
    }

    fn path(&self, name: &str) -> Path {
        self.folder().join(name)
    }

    pub async fn list(&self) -> Result<Listing> {
        let files: Vec<ObjectMeta> = self.store.list(Some(self.folder())).try_collect().await?;
        let named = |file: ObjectMeta| Some((file.location.filename()?.to_string(), file));
        Ok(Listing(files.into_iter().filter_map(named).collect()))
    }

    pub async fn has(&self, name: &str) -> Result<bool> {
        Ok(self.store.exists(&self.path(name)).await?)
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

    /// Writes an entry unless it is there, atomically. After `false`, the entry that is there may
    /// still be this one, if a reply was lost.
    pub async fn create(&self, name: &str, value: &(impl Serialize + Sync)) -> Result<bool> {
        let (path, bytes) = (self.path(name), document::encode(ENTRY, value)?);
        retry_request(|| self.put_if_absent(&path, bytes.clone())).await
    }

    async fn put_if_absent(&self, path: &Path, bytes: Vec<u8>) -> Result<bool> {
        use object_store::Error::{AlreadyExists, Precondition};
        let store = &self.store.inner;
        match store
            .put_opts(path, bytes.into(), PutMode::Create.into())
            .await
        {
            Ok(_) => Ok(true),
            Err(AlreadyExists { .. } | Precondition { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// An entry that cannot be decoded counts as absent, so that its work is done again.
    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.read_or(name, None).await
    }

    /// As [`Journal::read`], with `damaged` in place of an entry that cannot be decoded.
    pub async fn read_or<T: DeserializeOwned>(
        &self,
        name: &str,
        damaged: Option<T>,
    ) -> Result<Option<T>> {
        let read = async { self.store.inner.get(&self.path(name)).await?.bytes().await };
        let bytes = match read.await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            read => read?,
        };
        Ok(document::decode(ENTRY, &bytes)
            .inspect_err(|error| log::warn!("ignoring {name} of an earlier run: {error}"))
            .ok()
            .or(damaged))
    }

    /// Removes those of the entries that are there, in any order.
    pub async fn remove(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        let paths = names.into_iter().map(|name| self.path(name.as_ref()));
        let paths: Vec<Path> = paths.collect();
        remove_files(&self.store, paths).await
    }

    /// Removes the directories that emptied journals leave on a file system.
    pub async fn remove_empty_directories(&self) -> Result<()> {
        let (root, store) = (self.root.clone(), &self.store);
        let remove = store.remove_empty_dirs(root, HashSet::new(), HashSet::new(), None);
        Ok(remove.await?)
    }

    /// Runs one attempt at a task, which `write`s into a new folder of the given name.
    ///
    /// Fails as stale if the folder was discarded meanwhile, whatever the task made of that.
    pub async fn attempt<T, F>(&self, write: impl FnOnce(Uuid) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let folder = Uuid::new_v4();
        self.touch(&running(folder)).await?;
        self.touch(&attempt_marker(folder)).await?;
        self.writing_into(folder, write(folder)).await
    }

    /// As [`Journal::attempt`], for more writes into the folder of an attempt that has ended.
    pub async fn continue_attempt<T>(
        &self,
        folder: Uuid,
        write: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.touch(&running(folder)).await?;
        let write = async {
            self.check_is_kept(folder).await?;
            write.await
        };
        self.writing_into(folder, write).await
    }

    /// Keeps a folder's `running` marker fresh during `write`, and then removes it.
    async fn writing_into<T>(
        &self,
        folder: Uuid,
        write: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let marker = running(folder);
        let written = self.while_touching(&marker, write).await;
        if self.remove([&marker]).await.is_err() {
            log::warn!("could not record the end of a task; its markers remain until a clean");
        }
        match self.check_is_kept(folder).await {
            Ok(()) => written,
            Err(error) if error.kind() == ErrorKind::Stale => Err(error),
            Err(error) => written.and(Err(error)),
        }
    }

    /// Fails as stale if an unfinished folder was discarded.
    pub async fn check_is_kept(&self, folder: Uuid) -> Result<()> {
        // Nobody knows the folder yet to commit it, so any decision is to discard it.
        match self.has(&decision(folder, 0)).await? || !self.has(&attempt_marker(folder)).await? {
            true => Err(discarded()),
            false => Ok(()),
        }
    }

    /// Runs a task, and shows meanwhile that the build is alive.
    pub async fn while_beating<T>(&self, task: impl Future<Output = T>) -> T {
        self.while_touching(&new_heartbeat(), task).await
    }

    async fn while_touching<T>(&self, name: &str, task: impl Future<Output = T>) -> T {
        let beat = async {
            loop {
                tokio::time::sleep(HEARTBEAT_PERIOD).await;
                self.beat(name).await;
            }
        };
        tokio::select! {
            done = task => done,
            never = beat => never,
        }
    }

    /// As [`Journal::while_beating`], for a task that is a stream. It beats at its start too.
    pub fn beating<T: Send + 'static>(self, items: BoxStream<'static, T>) -> BoxStream<'static, T> {
        let beater = Arc::new((self, new_heartbeat()));
        let next = move |(mut items, mut due): (BoxStream<'static, T>, Instant)| {
            let beater = beater.clone();
            async move {
                if due <= Instant::now() {
                    let (journal, name) = &*beater;
                    journal.beat(name).await;
                    due = Instant::now() + HEARTBEAT_PERIOD;
                }
                Some((items.next().await?, (items, due)))
            }
        };
        stream::unfold((items, Instant::now()), next).fuse().boxed()
    }

    async fn beat(&self, name: &str) {
        if self.touch(name).await.is_err() {
            log::warn!("could not write the build's heartbeat");
        }
    }
}

/// What a build learns when its files were taken from under it.
pub(crate) fn discarded() -> Error {
    Error::stale(
        "conflict: another run of the same request or a clean removed this build's files; build \
         the index again",
    )
}

fn root(folder: &str, dataset: &Dataset) -> Path {
    let indices = dataset.indices_dir();
    let mut parts: Vec<_> = indices.parts().collect();
    parts.pop();
    Path::from_iter(parts).join(folder)
}
