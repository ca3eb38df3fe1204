//! Describes a table's indexes.

use std::collections::BTreeMap;
use std::sync::Arc;

use lance::Dataset;
use lance_table::format::IndexMetadata;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Health, by_name};
use crate::base::error::Result;
use crate::job::Context;
use crate::kinds::{Kind, compatibility, target_of};
use crate::table;
use crate::table::column::Column;
use crate::table::fragments::{self, representative};

/// An index as it stands in the table's latest version.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct IndexInfo {
    /// Its name.
    pub name: String,
    /// The indexed column's path.
    pub column: String,
    /// Its type, or `unknown`.
    pub index_type: String,
    /// How it stands to the table.
    pub state: IndexState,
    /// Why it is damaged or unsupported.
    pub cause: Option<String>,
    /// The options that it was built with, as far as Lance records them.
    pub options: BTreeMap<String, String>,
    /// Its segments.
    pub segments: Vec<SegmentInfo>,
    /// The size of its files.
    pub size_bytes: u64,
    /// The live rows that it covers.
    pub indexed_rows: u64,
    /// The live rows that queries have to scan.
    pub unindexed_rows: u64,
    /// The fragments that it covers.
    pub indexed_fragments: usize,
    /// The fragments that it does not cover.
    pub unindexed_fragments: usize,
}

/// How an index stands to its table's latest version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IndexState {
    /// It covers every row.
    Current,
    /// It is right, but queries scan the rows that it does not cover. A refresh adds them.
    Behind,
    /// Lance's readers may fail on it, or get wrong answers from it. A refresh mends it.
    Damaged,
    /// This release cannot read it, and leaves it alone. A newer Lance wrote it, as a rule.
    Unsupported,
}

/// One segment of an index.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SegmentInfo {
    /// The name of its folder under `_indices`.
    pub uuid: Uuid,
    /// The fragments that it covers.
    pub fragments: usize,
    /// Their live rows.
    pub rows: u64,
    /// The size of its files.
    pub size_bytes: u64,
}

/// The table's indexes by name, whoever built them.
pub(crate) async fn list(context: &Context) -> Result<Vec<IndexInfo>> {
    let list = async {
        let dataset = context.table().chosen().await?;
        let mut indexes = Vec::new();
        for segments in by_name(table::segments(&dataset).await?) {
            indexes.push(describe(context, &dataset, &segments).await?);
        }
        Ok(indexes)
    };
    context.table().reporting(list).await
}

async fn describe(
    context: &Context,
    dataset: &Arc<Dataset>,
    segments: &[IndexMetadata],
) -> Result<IndexInfo> {
    let sample = representative(dataset, segments);
    let mut unsupported = segments.iter().find_map(compatibility::unsupported);
    let (mut damage, mut options) = (None, BTreeMap::new());
    match target_of(context, dataset, sample) {
        _ if unsupported.is_some() => {}
        Err(error) => unsupported = Some(error.to_string()),
        Ok((kind, target)) => {
            let health = Health::of(kind, &target, segments).await?;
            // A broken index must still show up, so that it can be dropped.
            options = health.options().await.unwrap_or_else(|error| {
                let error = context.table().report(error);
                log::warn!("cannot read the options of index {}: {error}", sample.name);
                BTreeMap::new()
            });
            damage = health.damage.into_values().next();
        }
    }
    let describe_segment = |segment: &IndexMetadata| {
        let covered = fragments::covered(dataset, [segment]);
        Ok(SegmentInfo {
            uuid: segment.uuid,
            fragments: covered.len(),
            rows: fragments::live_rows(dataset, &covered)?,
            size_bytes: segment.total_size_bytes().unwrap_or(0),
        })
    };
    let described: Vec<_> = (segments.iter().map(describe_segment)).collect::<Result<_>>()?;
    let covered = fragments::covered(dataset, segments);
    let indexed_rows = fragments::live_rows(dataset, &covered)?;
    let all_rows: u64 = dataset.fragments().iter().map(fragments::size).sum();
    let (state, cause) = match (unsupported, damage) {
        (Some(why), _) => (IndexState::Unsupported, Some(why)),
        (None, Some(damage)) => (IndexState::Damaged, Some(damage.cause)),
        (None, None) if indexed_rows < all_rows => (IndexState::Behind, None),
        (None, None) => (IndexState::Current, None),
    };
    let columns = sample.keyed_fields().iter();
    let columns = columns.filter_map(|id| Column::by_id(dataset.schema(), *id));
    Ok(IndexInfo {
        name: sample.name.clone(),
        column: columns.map(|c| c.path).collect::<Vec<_>>().join(", "),
        index_type: Kind::of(sample).map_or("unknown", |k| k.name).to_string(),
        state,
        cause: cause.map(|cause| context.table().storage.scrub(&cause)),
        options,
        size_bytes: described.iter().map(|segment| segment.size_bytes).sum(),
        segments: described,
        indexed_rows,
        unindexed_rows: all_rows - indexed_rows,
        indexed_fragments: covered.len(),
        unindexed_fragments: dataset.count_fragments() - covered.len(),
    })
}
