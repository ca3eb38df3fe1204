//! A table as it will be once some rewritten fragments are committed.
//!
//! It exists only in the memory of each process that opens it, so it needs no commit, leaves nothing
//! to clean up, and works whoever keeps the table's versions.

use std::sync::Arc;

use lance::Dataset;
use lance::dataset::builder::DatasetBuilder;
use lance_table::format::{Fragment, Manifest, pb};
use lance_table::io::commit::CommitHandler;
use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::base::error::Result;

/// Fragments to show in the place of others, in every version.
pub(crate) struct Preview {
    /// Tells it from every other one.
    pub id: Uuid,
    pub removed: RoaringBitmap,
    /// Their ids are reserved.
    pub added: Vec<Fragment>,
}

impl Preview {
    /// The indexes stay as they are. The two share their caches, so `real` must not have been
    /// scanned: Lance caches row ids and masks by version.
    pub(super) async fn of(
        &self,
        real: &Dataset,
        handler: Arc<dyn CommitHandler>,
    ) -> Result<Dataset> {
        let mut hidden = self.removed.clone();
        hidden.extend(self.added.iter().map(|fragment| fragment.id as u32));
        let mut message = pb::Manifest::from(real.manifest());
        (message.fragments).retain(|fragment| !hidden.contains(fragment.id as u32));
        (message.fragments).extend(self.added.iter().map(pb::DataFragment::from));
        message.fragments.sort_by_key(|fragment| fragment.id);
        let opened = DatasetBuilder::load_by_uri(
            real.session(),
            Some(Manifest::try_from(message)?),
            None,
            real.uri().to_string(),
            None,
            real.object_store(None).await?,
            real.branch_location().path,
            handler,
            real.store_params().cloned(),
            None,
        );
        Ok(Box::pin(opened).await?)
    }
}
