//! The table source: the one place that knows how a table is identified, found and opened.
//!
//! Nothing outside this folder builds a dataset or a commit handler from a location.

use std::collections::VecDeque;
use std::future::Future;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lance::Dataset;
use lance::dataset::builder::DatasetBuilder;
use lance::session::Session;
use lance_io::object_store::ObjectStoreRegistry;
use lance_table::format::is_detached_version;
use lance_table::io::commit::{CommitHandler, ConditionalPutCommitHandler};
use tokio::sync::Mutex;
use uuid::Uuid;

use crate::base::error::{Error, ErrorKind, Result};
use crate::table::address::Source;
use crate::table::catalog::TableLocation;
use crate::table::handlers::KeptHandler;
use crate::table::key_cache::KeyCache;
use crate::table::snapshots::{self, Snapshot, Snapshots};
use crate::table::storage::Storage;
use crate::table::versions::At;
use crate::table::{Preview, check_writable};

pub(super) const INDEX_CACHE_BYTES: usize = 256 << 20;
const METADATA_CACHE_BYTES: usize = 64 << 20;
const KEPT_VERSIONS: usize = 4;
/// How long queries go on trusting that a name leads where it led. Builds and commits always ask.
const NAME_LIFETIME: Duration = Duration::from_secs(1);

type Pinned = VecDeque<(Uuid, Arc<Dataset>)>;

/// Clones share their caches.
#[derive(Clone)]
pub(crate) struct Table {
    /// As the user gave it.
    pub source: Source,
    pub storage: Arc<Storage>,
    /// The object store of each URI scheme.
    pub stores: Arc<ObjectStoreRegistry>,
    pinned: Arc<Mutex<Pinned>>,
    pub(super) kept_handler: Arc<Mutex<Option<KeptHandler>>>,
    snapshots: Arc<Snapshots>,
    /// The version that every query reads, with no request to find it.
    held: Option<Arc<Dataset>>,
    key_cache: Arc<OnceLock<Arc<KeyCache>>>,
    /// Shown in every version that is opened.
    pub(super) preview: Option<Arc<Preview>>,
    /// The size of the index cache that searches and reads share.
    pub query_cache_bytes: usize,
}

impl Table {
    pub fn new(source: Source, storage: Arc<Storage>, query_cache_bytes: usize) -> Self {
        Self {
            source,
            storage,
            snapshots: Arc::default(),
            held: None,
            key_cache: Arc::default(),
            preview: None,
            query_cache_bytes,
            stores: Arc::default(),
            pinned: Arc::default(),
            kept_handler: Arc::default(),
        }
    }

    /// What plans call the table and its branch, the same on every worker. It cannot be opened.
    pub fn uri(&self) -> Result<String> {
        self.source.identity()
    }

    /// The root of the table, with any keys that its catalog vends.
    pub async fn location(&self) -> Result<TableLocation> {
        self.locate(Duration::MAX).await
    }

    pub(super) async fn locate(&self, max_age: Duration) -> Result<TableLocation> {
        match &self.storage.locator {
            Some(locator) => locator.locate(max_age).await,
            None => self.source.without_catalog(),
        }
    }

    /// Takes the location and the keys that a driver got from the catalog.
    pub fn update_location(&self, location: TableLocation) -> Result<()> {
        let locator = self.storage.locator.as_ref();
        let locator = locator.filter(|locator| locator.namespace().is_none());
        let not_a_workers = || Error::invalid("only a worker's builder is given its location");
        locator.ok_or_else(not_a_workers)?.update(location);
        Ok(())
    }

    /// Whether the table's name, if it has one, still leads to `dataset`.
    pub(super) async fn leads_to(&self, dataset: &Dataset) -> Result<bool> {
        if self.storage.locator.is_none() {
            return Ok(true);
        }
        let root = self.locate(NAME_LIFETIME).await?.uri;
        Ok(self.source.on_branch(root)? == dataset.uri())
    }

    /// Each opening gets caches of its own, since a table can be deleted and written again.
    pub(super) fn session(&self, index_cache_bytes: usize) -> Arc<Session> {
        let stores = self.stores.clone();
        Arc::new(Session::new(
            index_cache_bytes,
            METADATA_CACHE_BYTES,
            stores,
        ))
    }

    /// The given version or else the latest, if it exists.
    async fn open(&self, version: Option<u64>, cache_bytes: usize) -> Result<Option<Dataset>> {
        // A table can be dropped, and its name given to another.
        let max_age = version.map_or(Duration::ZERO, |_| Duration::MAX);
        let location = self.locate(max_age).await?;
        self.storage.check_identity(&location.uri)?;
        let handler: Arc<dyn CommitHandler> = match version {
            // Lance's handler for DynamoDB would record it, as the latest version.
            Some(version) if is_detached_version(version) => Arc::new(ConditionalPutCommitHandler),
            _ => self.handler(&location).await?,
        };
        let mut opener = DatasetBuilder::from_uri(self.source.on_branch(location.uri)?)
            .with_store_params(self.storage.params())
            .with_commit_handler(handler)
            .with_session(self.session(cache_bytes));
        if let Some(version) = version {
            opener = opener.with_version(version);
        }
        let dataset = match Box::pin(opener.load()).await {
            Err(error) if is_absent(&error) => return Ok(None),
            opened => opened?,
        };
        // The files of a branch can outlive it.
        if let (Some(branch), None) = (&self.source.branch, version) {
            match dataset.branches().get(branch).await {
                Err(lance::Error::RefNotFound { .. }) => return Ok(None),
                found => drop(found?),
            }
        }
        Ok(Some(self.shown(dataset).await?))
    }

    /// The table with fragments that are not committed yet, to build indexes on.
    pub fn previewing(&self, preview: Preview) -> Self {
        Self {
            preview: Some(Arc::new(preview)),
            ..self.clone()
        }
    }

    /// A version as this table shows it.
    pub async fn shown(&self, dataset: Dataset) -> Result<Dataset> {
        let Some(preview) = &self.preview else {
            return Ok(dataset);
        };
        let handler = self.handler(&self.location().await?).await?;
        preview.of(&dataset, handler).await
    }

    pub async fn latest(&self) -> Result<Arc<Dataset>> {
        // A cleanup can remove the version that was found as the latest before it is read.
        for _ in 0..2 {
            if let Some(latest) = self.open(None, INDEX_CACHE_BYTES).await? {
                return Ok(Arc::new(latest));
            }
        }
        Err(self.source.missing())
    }

    /// The version that the user asked to read, or else the latest.
    pub async fn chosen(&self) -> Result<Arc<Dataset>> {
        if let Some(held) = &self.held {
            return Ok(held.clone());
        }
        let latest = Arc::unwrap_or_clone(self.latest().await?);
        Ok(Arc::new(self.source.choose(latest).await?))
    }

    /// The latest version, for work that ends in a commit. Refuses, as bad input, a table that this
    /// release cannot safely write.
    pub async fn latest_writable(&self) -> Result<Arc<Dataset>> {
        self.source.check_is_latest()?;
        let latest = self.latest().await?;
        check_writable(latest.manifest())?;
        Ok(latest)
    }

    /// The table at `version`, unless that has been cleaned up.
    pub async fn version(&self, version: u64) -> Result<Option<Arc<Dataset>>> {
        self.version_with_cache(version, INDEX_CACHE_BYTES).await
    }

    /// As [`Table::version`], keeping at most `index_cache_bytes` of the indexes that it opens.
    pub async fn version_with_cache(
        &self,
        version: u64,
        index_cache_bytes: usize,
    ) -> Result<Option<Arc<Dataset>>> {
        let dataset = self.open(Some(version), index_cache_bytes).await?;
        Ok(dataset.map(Arc::new))
    }

    /// A version to query, or else the chosen one. Its indexes stay in the cache for later queries.
    pub async fn snapshot(&self, wanted: Option<Snapshot>) -> Result<Arc<Dataset>> {
        match &self.held {
            Some(held) if wanted.is_none_or(|wanted| wanted == Snapshot::of(held)) => {
                Ok(held.clone())
            }
            _ => Box::pin(self.snapshots.open(self, wanted)).await,
        }
    }

    /// The table as the chosen version has it now, for reading only and with the same caches.
    pub async fn holding_version(&self) -> Result<Self> {
        let (dataset, mut table) = (self.snapshot(None).await?, self.clone());
        table.source.at = Some(At::Number(dataset.version_id()));
        table.held = Some(dataset);
        Ok(table)
    }

    /// What lookups have read. It may be as large as the index cache.
    pub fn key_cache(&self) -> Result<&KeyCache> {
        let table = self.uri()?;
        Ok((self.key_cache).get_or_init(|| KeyCache::shared(table, self.query_cache_bytes)))
    }

    pub async fn open_for_queries(&self, version: Option<u64>) -> Result<Dataset> {
        let dataset = self.open(version, self.query_cache_bytes).await?;
        dataset.ok_or_else(|| version.map_or_else(|| self.source.missing(), snapshots::gone))
    }

    /// Opens a version once for all tasks that name the same `key`.
    pub async fn pinned(
        &self,
        key: Uuid,
        open: impl Future<Output = Result<Arc<Dataset>>>,
    ) -> Result<Arc<Dataset>> {
        let preview = self.preview.as_ref().map_or(0, |it| it.id.as_u128());
        let key = Uuid::from_u128(key.as_u128() ^ preview);
        let mut pinned = self.pinned.lock().await;
        if let Some((_, dataset)) = pinned.iter().find(|(known, _)| *known == key) {
            return Ok(dataset.clone());
        }
        let dataset = open.await?;
        pinned.truncate(KEPT_VERSIONS - 1);
        pinned.push_front((key, dataset.clone()));
        Ok(dataset)
    }

    /// Refuses a plan that was made for another table.
    pub fn check_is(&self, planned: &str) -> Result<()> {
        if self.uri()? == planned {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the plan is for another table, {planned}"
        )))
    }

    /// A read that fails because a cleanup took the version's files is a reason to plan again.
    pub async fn stale_if_gone<T>(&self, version: u64, result: Result<T>) -> Result<T> {
        match result {
            Err(error)
                if matches!(error.kind(), ErrorKind::Storage | ErrorKind::NotFound)
                    && matches!(self.version(version).await, Ok(None)) =>
            {
                Err(error
                    .at(snapshots::gone(version))
                    .with_kind(ErrorKind::Stale))
            }
            other => other,
        }
    }

    /// Runs an operation, so that its error names the table and no credential.
    pub fn reporting<T>(
        &self,
        operation: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        // On the heap, or the caller's future would be as large as Lance's.
        let operation = Box::pin(operation);
        async move { operation.await.map_err(|error| self.report(error)) }
    }

    pub fn report(&self, error: Error) -> Error {
        use ErrorKind::{CommitUnknown, Internal, Storage};
        let may_be_refusal = matches!(error.kind(), Storage | CommitUnknown | Internal);
        let expiry = self.storage.expiry().filter(|_| may_be_refusal);
        let places = expiry.into_iter().chain(self.source.label());
        let error = places.fold(error, Error::at);
        error.map_messages(&|message| self.storage.scrub(message))
    }
}

pub(crate) fn is_absent(error: &lance::Error) -> bool {
    use lance::Error::{DatasetNotFound, VersionNotFound};
    // Lance's reader of small objects wraps the store's answer in an I/O error.
    matches!(error, DatasetNotFound { .. } | VersionNotFound { .. }) || error.is_not_found()
}
