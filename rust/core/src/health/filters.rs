//! The health of the scalar indexes that serve a filter.

use std::collections::BTreeSet;
use std::sync::Arc;

use lance::Dataset;
use lance::index::DatasetIndexExt;

use crate::base::error::Result;
use crate::health::untrusted;
use crate::job::Context;
use crate::table::filter::Filter;

/// Those with a damaged segment. Lance opens an index whole, so its other segments go unused too.
pub(crate) async fn damaged_indexes(
    context: &Context,
    dataset: &Arc<Dataset>,
    filter: &Filter,
) -> Result<BTreeSet<String>> {
    let names = filter.indexes();
    let mut segments = dataset.load_indices().await?.to_vec();
    segments.retain(|segment| names.contains(&segment.name));
    let untrusted = untrusted(context, dataset, &segments).await?;
    segments.retain(|segment| untrusted.contains(&segment.uuid));
    Ok(segments.into_iter().map(|segment| segment.name).collect())
}
