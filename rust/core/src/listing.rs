//! Describes a table's indexes.

use std::collections::BTreeMap;
use std::sync::Arc;

use lance::Dataset;
use lance_table::format::IndexMetadata;
use serde::Serialize;
use uuid::Uuid;

use crate::builder::DistributedIndexBuilder;
use crate::column::Column;
use crate::error::{Error, Result};
use crate::family::{Kind, Target};
use crate::{fragments, table};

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

impl DistributedIndexBuilder {
    /// The table's indexes by name, whoever built them.
    pub async fn list(&self) -> Result<Vec<IndexInfo>> {
        let list = async {
            let dataset = self.table().latest().await?;
            let mut by_name: BTreeMap<String, Vec<IndexMetadata>> = BTreeMap::new();
            for segment in table::segments(&dataset).await? {
                let name = segment.name.clone();
                by_name.entry(name).or_default().push(segment);
            }
            let mut indexes = Vec::new();
            for segments in by_name.values() {
                indexes.push(self.describe(&dataset, segments).await?);
            }
            Ok(indexes)
        };
        self.table().reporting(list).await
    }

    async fn describe(
        &self,
        dataset: &Arc<Dataset>,
        segments: &[IndexMetadata],
    ) -> Result<IndexInfo> {
        let sample = representative(dataset, segments);
        let options = async {
            let (kind, target) = self.target_of(dataset, sample)?;
            kind.family.options_of(&target, sample).await
        };
        // A broken index must still show up, so that it can be dropped.
        let options = options.await.unwrap_or_else(|error| {
            let error = self.table().report(error);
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

    /// The kind and the column of a committed segment.
    pub(crate) fn target_of(
        &self,
        dataset: &Arc<Dataset>,
        segment: &IndexMetadata,
    ) -> Result<(Kind, Target)> {
        let unsupported = |why| Error::invalid(format!("index '{}' {why}", segment.name));
        let kind = Kind::of(segment)
            .ok_or_else(|| unsupported("is of a type that this release does not know"))?;
        let column = match segment.fields.as_slice() {
            [id] => Column::by_id(dataset.schema(), *id),
            _ => None,
        };
        let column = column.ok_or_else(|| unsupported("does not hold exactly one column"))?;
        let target = self.target(dataset.clone(), column, &segment.name, kind);
        Ok((kind, target))
    }
}

/// The segment to read an index's options and model from: the one that covers most. `segments` is
/// not empty.
pub(crate) fn representative<'a>(
    dataset: &Dataset,
    segments: &'a [IndexMetadata],
) -> &'a IndexMetadata {
    let covered = |s: &&IndexMetadata| fragments::coverage(dataset, [*s]).len();
    segments.iter().max_by_key(covered).unwrap_or(&segments[0])
}
