//! A commit handler that writes one version only, and leaves all else to the table's own.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use lance_io::object_store::ObjectStore;
use lance_table::format::{IndexMetadata, Manifest, Transaction};
use lance_table::io::commit::{
    CommitError, CommitHandler, ManifestLocation, ManifestNamingScheme, ManifestWriter,
    PredecessorIdentity,
};
use object_store::path::Path;

/// Changes a manifest, and its list of segments, just before they are written.
pub(crate) type Edit = Arc<dyn Fn(&mut Manifest, &mut Vec<IndexMetadata>) + Send + Sync>;

pub(super) struct ExactVersion {
    pub version: u64,
    pub edit: Edit,
    pub inner: Arc<dyn CommitHandler>,
}

impl ExactVersion {
    fn prepare(
        &self,
        manifest: &mut Manifest,
        indices: Option<Vec<IndexMetadata>>,
    ) -> Result<Option<Vec<IndexMetadata>>, CommitError> {
        if manifest.version != self.version {
            return Err(CommitError::CommitConflict);
        }
        let mut indices = indices.unwrap_or_default();
        (self.edit)(manifest, &mut indices);
        Ok((!indices.is_empty()).then_some(indices))
    }
}

impl fmt::Debug for ExactVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} as version {}", self.inner, self.version)
    }
}

// A method left to its default would look at the store's files, and so go round a catalog.
#[deny(clippy::missing_trait_methods)]
#[async_trait]
impl CommitHandler for ExactVersion {
    async fn commit(
        &self,
        manifest: &mut Manifest,
        indices: Option<Vec<IndexMetadata>>,
        base: &Path,
        store: &ObjectStore,
        writer: ManifestWriter,
        naming: ManifestNamingScheme,
        transaction: Option<Transaction>,
    ) -> Result<ManifestLocation, CommitError> {
        let indices = self.prepare(manifest, indices)?;
        self.inner
            .commit(manifest, indices, base, store, writer, naming, transaction)
            .await
    }

    async fn commit_after(
        &self,
        manifest: &mut Manifest,
        indices: Option<Vec<IndexMetadata>>,
        base: &Path,
        store: &ObjectStore,
        writer: ManifestWriter,
        naming: ManifestNamingScheme,
        transaction: Option<Transaction>,
        predecessor: &PredecessorIdentity,
    ) -> Result<ManifestLocation, CommitError> {
        let indices = self.prepare(manifest, indices)?;
        self.inner
            .commit_after(
                manifest,
                indices,
                base,
                store,
                writer,
                naming,
                transaction,
                predecessor,
            )
            .await
    }

    fn is_version_not_found_definitive(&self) -> bool {
        self.inner.is_version_not_found_definitive()
    }

    fn propagate_commit_error_after_success(&self) -> bool {
        self.inner.propagate_commit_error_after_success()
    }

    fn supports_predecessor_condition(&self) -> bool {
        self.inner.supports_predecessor_condition()
    }

    async fn resolve_latest_location(
        &self,
        base: &Path,
        store: &ObjectStore,
    ) -> lance::Result<ManifestLocation> {
        self.inner.resolve_latest_location(base, store).await
    }

    async fn resolve_version_location(
        &self,
        base: &Path,
        version: u64,
        store: &dyn object_store::ObjectStore,
    ) -> lance::Result<ManifestLocation> {
        self.inner
            .resolve_version_location(base, version, store)
            .await
    }

    async fn resolve_latest_identity(
        &self,
        base: &Path,
        store: &ObjectStore,
    ) -> lance::Result<Option<PredecessorIdentity>> {
        self.inner.resolve_latest_identity(base, store).await
    }

    async fn resolve_identity(
        &self,
        base: &Path,
        store: &ObjectStore,
        version: u64,
    ) -> lance::Result<Option<PredecessorIdentity>> {
        self.inner.resolve_identity(base, store, version).await
    }

    async fn version_exists(
        &self,
        base: &Path,
        version: u64,
        store: &dyn object_store::ObjectStore,
        naming: ManifestNamingScheme,
    ) -> lance::Result<bool> {
        self.inner
            .version_exists(base, version, store, naming)
            .await
    }

    fn list_detached_manifest_locations<'a>(
        &self,
        base: &Path,
        store: &'a ObjectStore,
    ) -> BoxStream<'a, lance::Result<ManifestLocation>> {
        self.inner.list_detached_manifest_locations(base, store)
    }

    fn list_manifest_locations<'a>(
        &self,
        base: &Path,
        store: &'a ObjectStore,
        descending: bool,
    ) -> BoxStream<'a, lance::Result<ManifestLocation>> {
        self.inner.list_manifest_locations(base, store, descending)
    }

    fn list_manifest_locations_since<'a>(
        &self,
        base: &Path,
        store: &'a ObjectStore,
        version: u64,
    ) -> BoxStream<'a, lance::Result<ManifestLocation>> {
        self.inner
            .list_manifest_locations_since(base, store, version)
    }

    async fn forget_version(&self, base: &Path, version: u64, identity: &str) -> lance::Result<()> {
        self.inner.forget_version(base, version, identity).await
    }

    async fn delete(&self, base: &Path) -> lance::Result<()> {
        self.inner.delete(base).await
    }
}
