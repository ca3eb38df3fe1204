//! Who decides what a table's versions are: its catalog, DynamoDB, or its store.

use std::sync::Arc;

use lance_io::object_store::ObjectStore;
use lance_table::io::commit::{CommitHandler, commit_handler_from_url};

use crate::base::error::{Error, Result};
use crate::table::Table;
use crate::table::catalog::{Managed, TableLocation};

/// A URI and its handler. The one for DynamoDB has a client, which is slow to set up.
pub(super) type KeptHandler = (String, Arc<dyn CommitHandler>);

impl Table {
    /// The handler for a commit. A catalog that manages the table's versions gets every one.
    pub(super) async fn commit_handler(&self) -> Result<Arc<dyn CommitHandler>> {
        let location = self.location().await?;
        self.check_may_commit(&location)?;
        self.handler(&location).await
    }

    pub(super) fn check_may_commit(&self, location: &TableLocation) -> Result<()> {
        if self.preview.is_some() {
            return Err(Error::internal(
                "a preview of the table cannot be committed to",
            ));
        }
        if location.managed && self.managed(location)?.is_none() {
            return Err(Error::invalid(
                "its catalog manages its versions, so a worker's builder cannot commit to it",
            ));
        }
        self.source.check_is_latest()
    }

    /// Decides what the table's versions are, for readers and writers alike.
    pub(super) async fn handler(&self, location: &TableLocation) -> Result<Arc<dyn CommitHandler>> {
        if let Some(managed) = self.managed(location)? {
            return Ok(managed);
        }
        let mut kept = self.kept_handler.lock().await;
        if let Some((_, handler)) = kept.as_ref().filter(|(uri, _)| *uri == location.uri) {
            return Ok(handler.clone());
        }
        let params = Some(self.storage.params());
        let handler = Box::pin(commit_handler_from_url(&location.uri, &params)).await?;
        *kept = Some((location.uri.clone(), handler.clone()));
        Ok(handler)
    }

    /// A worker has none, and reads from the store the versions that its driver found.
    pub(super) fn managed(
        &self,
        location: &TableLocation,
    ) -> Result<Option<Arc<dyn CommitHandler>>> {
        let locator = self.storage.locator.as_ref().filter(|_| location.managed);
        let Some((namespace, name)) = locator.and_then(|l| Some((l.namespace()?, l.name.clone())))
        else {
            return Ok(None);
        };
        let root = ObjectStore::extract_path_from_uri(self.stores.clone(), &location.uri)?;
        Ok(Some(Arc::new(Managed {
            namespace,
            name,
            root,
        })))
    }
}
