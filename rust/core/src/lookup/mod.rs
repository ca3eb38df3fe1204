//! Finds the rows that hold some keys, at a cost that follows the keys and not the table.
//!
//! Each fragment is answered in one way: by the pages of a sound segment, by Lance from an index of
//! another layout, or from its own key columns.

mod evaluated;
mod hits;
mod keys;
mod probed;
pub(crate) mod request;
pub(crate) mod rows;
mod take;
mod unindexed;

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::FutureExt;
use lance::Dataset;
use lance::index::DatasetIndexExt;
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;

use self::hits::Hits;
use self::keys::Wanted;
pub(crate) use self::keys::check_key;
use crate::base::error::Result;
use crate::job::Context;
use crate::kinds::probe;
use crate::table::key_cache::KeyCache;

/// Live rows, each with a key that it holds. They ascend by address, and then by key.
pub(crate) struct Matches {
    /// Addresses, also where the table has stable row ids.
    pub addresses: Vec<u64>,
    /// Places among the keys that were given.
    pub keys: Vec<u32>,
}

/// All live rows that hold one of `keys`, in the fragments `within` or in all.
///
/// The columns of `keys` are named as the table's. A null equals nothing, and floats are equal by
/// their bits. What is read stays in the context's cache, for any version.
pub(crate) async fn find(
    context: &Context,
    dataset: &Arc<Dataset>,
    keys: &RecordBatch,
    within: Option<&RoaringBitmap>,
) -> Result<Matches> {
    let finding = Finding::new(context, dataset, keys).boxed().await?;
    finding.matches(within).boxed().await
}

/// One search for keys in one version.
struct Finding<'a> {
    context: &'a Context,
    dataset: &'a Arc<Dataset>,
    cache: &'a KeyCache,
    wanted: Wanted,
    /// Of the indexes that find the values of a key column.
    segments: Vec<IndexMetadata>,
}

impl<'a> Finding<'a> {
    async fn new(
        context: &'a Context,
        dataset: &'a Arc<Dataset>,
        keys: &RecordBatch,
    ) -> Result<Self> {
        let wanted = Wanted::new(dataset.schema(), keys)?;
        let serves = |segment: &&IndexMetadata| {
            let mut columns = wanted.columns.iter();
            columns.any(|column| segment.fields == [column.id]) && probe::finds_values(segment)
        };
        let listed = dataset.load_indices().await?;
        let segments = listed.iter().filter(serves).cloned().collect();
        let cache = context.table().key_cache()?;
        cache.follow(dataset, &listed);
        Ok(Self {
            context,
            dataset,
            cache,
            wanted,
            segments,
        })
    }

    async fn matches(&self, within: Option<&RoaringBitmap>) -> Result<Matches> {
        let live = self.dataset.fragment_bitmap().as_ref();
        let mut left = within.map_or_else(|| live.clone(), |within| live & within);
        let mut hits = Hits::default();
        if !self.wanted.sorted.all().is_empty() && !left.is_empty() {
            let answered = match probed::find(self, &left, &mut hits).boxed().await? {
                Some(answered) => answered,
                None => evaluated::find(self, &left, &mut hits).boxed().await?,
            };
            left -= answered;
            unindexed::find(self, &left, &mut hits).boxed().await?;
        }
        let (addresses, keys) = hits.live(self.dataset).await?.into_iter().unzip();
        Ok(Matches { addresses, keys })
    }
}
