//! Gives a segment the UUID that the user chose.
//!
//! Attempts cannot write there, because two of them would mix their files.

use futures::StreamExt;
use lance::Dataset;
use object_store::path::Path;
use uuid::Uuid;

use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::build::journal::{Journal, attempt_marker};
use crate::format::output::{Output, folder_of};
use crate::table::stored_segments;

/// Refuses a UUID that a segment has, in this version or an older one.
pub(crate) async fn check_unused(dataset: &Dataset, journal: &Journal, uuid: Uuid) -> Result<()> {
    let store = dataset.object_store(None).await?;
    let first_file = store.list(Some(folder_of(dataset, uuid))).next().await;
    let has_files = first_file.transpose()?.is_some();
    let is_own = journal.names().await?.contains(&attempt_marker(uuid));
    let segments = stored_segments(dataset).await?;
    if (has_files && !is_own) || segments.iter().any(|segment| segment.uuid == uuid) {
        return Err(Error::invalid(format!(
            "the index UUID {uuid} is in use; choose another"
        )));
    }
    Ok(())
}

pub(super) async fn copy(
    dataset: &Dataset,
    journal: &Journal,
    output: &Output,
    uuid: Uuid,
) -> Result<()> {
    check_unused(dataset, journal, uuid).await?;
    journal.touch(&attempt_marker(uuid)).await?;
    let store = &dataset.object_store(None).await?;
    let file = |folder, name: &str| {
        let folder = folder_of(dataset, folder);
        Path::parse(format!("{folder}/{name}")).map_err(|error| Error::invalid(error.to_string()))
    };
    read_each(&output.files, |(name, _)| async move {
        let (from, to) = (file(output.uuid, name)?, file(uuid, name)?);
        Ok(store.copy_bulk(&from, store, &to).await?)
    })
    .await?;
    Ok(())
}
