//! Describes a table's indexes.

use std::collections::BTreeMap;
use std::sync::Arc;

use lance::Dataset;
use lance_table::format::IndexMetadata;
use serde::Serialize;
use uuid::Uuid;

use crate::base::error::Result;
use crate::job::Context;
use crate::kinds::{Kind, target_of};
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
        let dataset = context.table().latest().await?;
        let mut by_name: BTreeMap<String, Vec<IndexMetadata>> = BTreeMap::new();
        for segment in table::segments(&dataset).await? {
            let name = segment.name.clone();
            by_name.entry(name).or_default().push(segment);
        }
        let mut indexes = Vec::new();
        for segments in by_name.values() {
            indexes.push(describe(context, &dataset, segments).await?);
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
    let options = async {
        let (kind, target) = target_of(context, dataset, sample)?;
        kind.family.options_of(&target, sample).await
    };
    // A broken index must still show up, so that it can be dropped.
    let options = options.await.unwrap_or_else(|error| {
        let error = context.table().report(error);
        log::warn!("cannot read the options of index {}: {error}", sample.name);
        BTreeMap::new()
    });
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
    let columns = sample.keyed_fields().iter();
    let columns = columns.filter_map(|id| Column::by_id(dataset.schema(), *id));
    Ok(IndexInfo {
        name: sample.name.clone(),
        column: columns.map(|c| c.path).collect::<Vec<_>>().join(", "),
        index_type: Kind::of(sample).map_or("unknown", |k| k.name).to_string(),
        options,
        size_bytes: described.iter().map(|segment| segment.size_bytes).sum(),
        segments: described,
        indexed_rows,
        unindexed_rows: all_rows - indexed_rows,
        indexed_fragments: covered.len(),
        unindexed_fragments: dataset.count_fragments() - covered.len(),
    })
}
