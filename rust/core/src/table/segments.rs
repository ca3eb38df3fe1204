//! Reads which indexes a version has.

use lance::Dataset;
use lance::index::DatasetIndexExt;
use lance::index::scalar::fetch_index_details;
use lance_table::format::IndexMetadata;
use lance_table::io::manifest::read_manifest_indexes;
use lance_table::system_index::is_system_index;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::options::suggestion;

/// Every segment in the manifest, with those that this Lance cannot read and its own.
pub(crate) async fn stored_segments(dataset: &Dataset) -> Result<Vec<IndexMetadata>> {
    let store = dataset.object_store(None).await?;
    Ok(read_manifest_indexes(&store, dataset.manifest_location(), dataset.manifest()).await?)
}

/// The segments of users' indexes, with the coverage that a query sees. That is none for a segment
/// that Lance will not use.
pub(crate) async fn segments(dataset: &Dataset) -> Result<Vec<IndexMetadata>> {
    let usable = dataset.load_indices().await?;
    let stored = stored_segments(dataset).await?;
    let mut segments = Vec::new();
    for segment in stored.into_iter().filter(|s| !is_system_index(s)) {
        let same = |s: &&IndexMetadata| s.uuid == segment.uuid && s.name == segment.name;
        let mut segment = usable.iter().find(same).cloned().unwrap_or(IndexMetadata {
            fragment_bitmap: None,
            ..segment
        });
        // The oldest releases record no details, and Lance infers the type from the files.
        if let (None, Some(&field)) = (&segment.index_details, segment.fields.first()) {
            let column = dataset.schema().field_path(field)?;
            segment.index_details = Some(fetch_index_details(dataset, &column, &segment).await?);
        }
        segments.push(segment);
    }
    Ok(segments)
}

/// The segments of the index called `name`. There are none if there is no such index.
pub(crate) async fn segments_named(dataset: &Dataset, name: &str) -> Result<Vec<IndexMetadata>> {
    let mut segments = segments(dataset).await?;
    segments.retain(|segment| segment.name == name);
    Ok(segments)
}

/// The segments of an index that must exist.
pub(crate) async fn existing_index(dataset: &Dataset, name: &str) -> Result<Vec<IndexMetadata>> {
    let (named, others): (Vec<_>, Vec<_>) = segments(dataset)
        .await?
        .into_iter()
        .partition(|segment| segment.name == name);
    if named.is_empty() {
        let others = others.iter().map(|segment| &segment.name);
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("no index '{name}'{}", suggestion(name, "indexes", others)),
        ));
    }
    Ok(named)
}
