//! The commit handler of a table whose versions its catalog manages.
//!
//! Lance's own has no time limit, and reports every failed commit as a conflict, whatever its cause.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use lance::io::commit::namespace_manifest::LanceNamespaceExternalManifestStore as Records;
use lance_io::object_store::ObjectStore;
use lance_table::format::{IndexMetadata, Manifest, Transaction};
use lance_table::io::commit::external_manifest::{
    ExternalManifestCommitHandler, ExternalManifestStore,
};
use lance_table::io::commit::{
    CommitError, CommitHandler, ManifestLocation, ManifestNamingScheme, ManifestWriter,
    write_version_hint,
};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use uuid::Uuid;

use super::namespace::Client;
use super::{Namespace, name};
use crate::base::error::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct Managed {
    pub namespace: Namespace,
    pub name: Vec<String>,
    /// The main branch's path in the store. The path of a request tells its branch.
    pub root: Path,
}

impl Managed {
    fn records(&self, client: Client) -> Records {
        Records::new(client, self.name.clone(), self.root.clone())
    }

    /// Lance's handler finds versions, and completes a commit that was recorded but not copied.
    fn reader(&self) -> ExternalManifestCommitHandler {
        ExternalManifestCommitHandler {
            external_manifest_store: Arc::new(self.clone()),
        }
    }
}

impl fmt::Debug for Managed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the catalog of {}", name::text(&self.name))
    }
}

/// It comes out of Lance as it went in.
fn through_lance(error: Error) -> lance::Error {
    lance::Error::namespace_source(Box::new(error))
}

#[async_trait]
impl ExternalManifestStore for Managed {
    async fn get(&self, base: &str, version: u64) -> lance::Result<String> {
        let get = |client| async move { self.records(client).get(base, version).await };
        let path = self.namespace.read(get);
        path.await.map_err(|error| match error.kind() {
            // Lance then looks in the store, for a version from before the catalog had the table.
            ErrorKind::NotFound => lance::Error::not_found(format!("{base}@{version}")),
            _ => through_lance(error),
        })
    }

    async fn get_latest_version(&self, base: &str) -> lance::Result<Option<(u64, String)>> {
        let get = |client| async move { self.records(client).get_latest_version(base).await };
        self.namespace.read(get).await.map_err(through_lance)
    }

    /// A reader offers a version that it found in the store alone. It need not be recorded.
    async fn put_if_not_exists(
        &self,
        _base: &str,
        _version: u64,
        _path: &str,
        _size: u64,
        _e_tag: Option<String>,
    ) -> lance::Result<()> {
        Ok(())
    }

    /// Failing keeps the staged manifest that the record names.
    async fn put_if_exists(
        &self,
        _base: &str,
        _version: u64,
        _path: &str,
        _size: u64,
        _e_tag: Option<String>,
    ) -> lance::Result<()> {
        let message = "a namespace's record of a version cannot be changed";
        Err(lance::Error::not_supported(message))
    }
}

#[async_trait]
impl CommitHandler for Managed {
    fn is_version_not_found_definitive(&self) -> bool {
        true
    }

    fn propagate_commit_error_after_success(&self) -> bool {
        false
    }

    async fn resolve_latest_location(
        &self,
        base: &Path,
        store: &ObjectStore,
    ) -> lance::Result<ManifestLocation> {
        self.reader().resolve_latest_location(base, store).await
    }

    async fn resolve_version_location(
        &self,
        base: &Path,
        version: u64,
        store: &dyn object_store::ObjectStore,
    ) -> lance::Result<ManifestLocation> {
        let reader = self.reader();
        reader.resolve_version_location(base, version, store).await
    }

    async fn version_exists(
        &self,
        base: &Path,
        version: u64,
        store: &dyn object_store::ObjectStore,
        naming: ManifestNamingScheme,
    ) -> lance::Result<bool> {
        let reader = self.reader();
        reader.version_exists(base, version, store, naming).await
    }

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
        let version = manifest.version;
        let staged = format!("{}-{}", naming.manifest_path(base, version), Uuid::new_v4());
        let staged = &Path::parse(staged).map_err(lance::Error::from)?;
        let written = writer(store, manifest, indices, staged, transaction).await?;
        let recorded = self.namespace.ask(|client| async move {
            let records = self.records(client);
            let (size, e_tag, files) = (written.size as u64, written.e_tag, store.inner.as_ref());
            (records.put(base, version, staged, size, e_tag, files, naming)).await
        });
        let error = match recorded.await {
            Ok(location) => {
                write_version_hint(store, base, version).await;
                return Ok(location);
            }
            Err(error) => error,
        };
        // After a conflict, Lance reads the version to see whether it is this commit after all.
        let winner = self.get(base.as_ref(), version).await;
        let was_rejected = matches!(error.kind(), ErrorKind::Conflict | ErrorKind::AlreadyExists);
        match winner {
            Ok(path) if path == staged.as_ref() => Err(CommitError::CommitConflict),
            Ok(_) => {
                // Lance's cleanup removes a staged manifest that stays.
                let _ = store.inner.delete(staged).await;
                Err(CommitError::CommitConflict)
            }
            Err(_) if was_rejected => Err(CommitError::CommitConflict),
            // The request may still arrive, which callers assume of every storage error.
            Err(_) => Err(through_lance(error.with_kind(ErrorKind::Storage)).into()),
        }
    }
}
