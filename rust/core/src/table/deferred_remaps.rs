//! Compactions that left the indexes' files as they were (`defer_index_remap`).
//!
//! The table's fragment reuse index records what they moved, and Lance translates a segment's
//! addresses through it whenever it reads them.

use std::sync::Arc;

use lance::Dataset;
use lance::index::DatasetIndexExt;
use lance_table::format::IndexMetadata;
use lance_table::system_index::frag_reuse::{
    CompactFragReuseIndex, FRAG_REUSE_INDEX_NAME, FragDigest, FragReuseGroup,
};
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::base::error::Result;

/// The fragment reuse index's entry, which a table has from its first deferred remap on.
pub(crate) async fn entry(dataset: &Dataset) -> Result<Option<IndexMetadata>> {
    let indices = dataset.load_indices().await?;
    let entry = indices.iter().find(|i| i.name == FRAG_REUSE_INDEX_NAME);
    Ok(entry.cloned())
}

/// What the deferred compactions moved, oldest first.
pub(crate) struct DeferredRemaps(Arc<CompactFragReuseIndex>);

impl DeferredRemaps {
    /// `None` also for the later, tagged form of the record, which Lance keeps to itself.
    pub async fn of(dataset: &Dataset) -> Result<Option<Self>> {
        Ok(dataset.frag_reuse_index().await?.map(Self))
    }

    pub fn remap_rows(&self, addresses: &RoaringTreemap) -> RoaringTreemap {
        self.0.remap_row_ids_roaring_tree_map(addresses)
    }

    /// The fragments that the rows of `fragments` have moved to, with those that stayed.
    pub fn remap_fragments(&self, mut fragments: RoaringBitmap) -> RoaringBitmap {
        for group in self.groups_since(0) {
            let old = ids(&group.old_frags);
            if !fragments.is_disjoint(&old) {
                fragments = (fragments - old) | ids(&group.new_frags);
            }
        }
        fragments
    }

    /// What was written after `version`, and not compacted again in the same way.
    pub fn written_since(&self, version: u64) -> RoaringBitmap {
        let groups = self.groups_since(version);
        groups.fold(RoaringBitmap::new(), |written, group| {
            (written - ids(&group.old_frags)) | ids(&group.new_frags)
        })
    }

    /// Those of `fragments` with rows that come from a fragment that was written after `fragment`
    /// in another way: by an append, an update or a plain compaction. Fragment ids only grow.
    pub fn with_source_after(&self, fragments: &RoaringBitmap, fragment: u32) -> RoaringBitmap {
        let mut later = fragments.clone();
        later.extend(self.groups_since(0).flat_map(|g| ids(&g.old_frags)));
        later.remove_range(..=fragment);
        later -= self.0.details.new_frag_bitmap();
        self.remap_fragments(later) & fragments
    }

    fn groups_since(&self, version: u64) -> impl Iterator<Item = &FragReuseGroup> {
        let compactions = self.0.details.versions.iter();
        let since = compactions.filter(move |compaction| compaction.dataset_version >= version);
        since.flat_map(|compaction| &compaction.groups)
    }
}

fn ids(fragments: &[FragDigest]) -> RoaringBitmap {
    fragments.iter().map(|f| f.id as u32).collect()
}
