//! What Lance's readers and compactions do with the committed segments of each kind.

use std::sync::Arc;

use lance::index::scalar::{IndexDetails, load_segment_details, load_segment_params};
use lance_index::pbold;
use lance_table::format::IndexMetadata;
use prost::Name;
use prost_types::Any;

use super::Kind;
use crate::base::error::{Error, ErrorKind, Result};
use crate::table::{Target, stored_segments};

/// How a kind takes a compaction that defers its remap.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DeferredRemap {
    /// Its reader translates the old addresses, and so does the next plain compaction.
    Kept,
    /// Its reader translates them, but a plain compaction remaps the untranslated ones.
    LostInCompaction,
    /// Its reader does not translate them.
    Ignored,
}

impl Kind {
    pub fn deferred_remap(self, segment: &IndexMetadata) -> DeferredRemap {
        match self.name {
            "fm" => DeferredRemap::Ignored,
            "bitmap" | "label_list" => DeferredRemap::Kept,
            _ if is(segment, IndexDetails::is_vector) => DeferredRemap::Kept,
            _ => DeferredRemap::LostInCompaction,
        }
    }
}

/// Whether the segment answers top-k searches, where a dead row takes the place of a live one.
pub(crate) fn ranks_rows(segment: &IndexMetadata) -> bool {
    is(segment, |details| {
        details.is_vector() || details.supports_fts() || details.supports_minhash()
    })
}

/// Whether Lance hides the segment's rows outside its own fragments. For other kinds it hides only
/// those outside the whole index's.
pub(crate) fn is_masked_by_segment(segment: &IndexMetadata) -> bool {
    is(segment, IndexDetails::is_vector)
}

/// Why this release cannot read the segment, if it cannot.
pub(crate) fn unsupported(segment: &IndexMetadata) -> Option<String> {
    let details = segment.index_details.clone().map(IndexDetails)?;
    let newest = details.index_version().ok();
    match newest.filter(|_| Kind::of(segment).is_some()) {
        None => Some(format!(
            "its type, {}, is not one that this release knows",
            details.0.type_url.trim_start_matches('/')
        )),
        Some(newest) if i64::from(segment.index_version) > i64::from(newest) => Some(format!(
            "a newer release of Lance wrote it in format version {}, and this one reads up to {newest}",
            segment.index_version
        )),
        Some(_) if segment.fields.len() != 1 => {
            Some("it does not hold exactly one column".to_string())
        }
        Some(_) => None,
    }
}

/// Whether Lance queries the segments as one index. They are of one type, and not empty.
pub(crate) async fn agree(target: &Target, segments: &[IndexMetadata]) -> Result<bool> {
    let first = &segments[0];
    if segments
        .iter()
        .all(|s| s.index_details == first.index_details)
    {
        return Ok(true);
    }
    if is(first, IndexDetails::supports_fts) {
        let shared = load_segment_details(&target.dataset, &target.column.path, segments).await;
        return match shared.map_err(Error::from) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(false),
            other => other.map(|_| true),
        };
    }
    Ok(is(first, IndexDetails::is_vector)
        || segments.iter().all(|s| type_url(s) == type_url(first)))
}

/// Whether an older release described the segment so that it would not [`agree`] with a new one.
pub(crate) async fn is_outdated(target: &Target, segment: &IndexMetadata) -> Result<bool> {
    // Some releases put these messages in another package.
    let current = [
        pbold::BTreeIndexDetails::type_url(),
        pbold::BitmapIndexDetails::type_url(),
        pbold::LabelListIndexDetails::type_url(),
        pbold::NGramIndexDetails::type_url(),
        pbold::ZoneMapIndexDetails::type_url(),
        pbold::InvertedIndexDetails::type_url(),
    ];
    let stored = stored_segments(&target.dataset).await?;
    let stored = stored.into_iter().find(|s| s.uuid == segment.uuid);
    let Some(details) = stored.and_then(|stored| stored.index_details) else {
        return Ok(true);
    };
    let message = details.type_url.rsplit('.').next();
    let is_moved = |url: &String| url.rsplit('.').next() == message && *url != details.type_url;
    if current.iter().any(is_moved) {
        return Ok(true);
    }
    if !is(segment, IndexDetails::supports_fts) {
        return Ok(false);
    }
    // Early full-text segments have their options only in their files. A new one has both.
    if details.value.is_empty() {
        return Ok(true);
    }
    let (dataset, only) = (&target.dataset, std::slice::from_ref(segment));
    let recorded = load_segment_details(dataset, &target.column.path, only).await?;
    let params = load_segment_params(dataset, segment).await?;
    let rewritten = pbold::InvertedIndexDetails {
        document_granularity: recorded.document_granularity,
        ..pbold::InvertedIndexDetails::try_from(&params)?
    };
    let twin = IndexMetadata {
        index_details: Some(Arc::new(Any::from_msg(&rewritten)?)),
        ..segment.clone()
    };
    Ok(!agree(target, &[segment.clone(), twin]).await?)
}

fn is(segment: &IndexMetadata, test: impl Fn(&IndexDetails) -> bool) -> bool {
    let details = segment.index_details.clone();
    details.is_some_and(|details| test(&IndexDetails(details)))
}

fn type_url(segment: &IndexMetadata) -> Option<&str> {
    Some(&segment.index_details.as_ref()?.type_url)
}
