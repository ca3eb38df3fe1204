//! Rows that hold a key, before the deleted ones are left out.

use futures::FutureExt;
use lance::Dataset;
use lance::io::deletion::read_dataset_deletion_file;

use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::base::limits;
use crate::table::fragments;

/// A row's address, and the place of a key.
pub(super) type Hit = (u64, u32);

#[derive(Default)]
pub(super) struct Hits(Vec<Hit>);

/// Hits in address order, one fragment at a time.
pub(super) fn by_fragment(hits: &[Hit]) -> Vec<(u32, &[Hit])> {
    let groups = hits.chunk_by(|a, b| a.0 >> 32 == b.0 >> 32);
    groups.map(|own| ((own[0].0 >> 32) as u32, own)).collect()
}

impl Hits {
    /// Each of the rows holds each of the keys.
    pub fn add(&mut self, addresses: &[u64], keys: &[u64]) -> Result<()> {
        let count = self.0.len() + addresses.len() * keys.len();
        limits::LOOKUP_ROWS.check(count, "the answer to the keys")?;
        for address in addresses {
            (self.0).extend(keys.iter().map(|key| (*address, *key as u32)));
        }
        Ok(())
    }

    /// Those of rows that are not deleted, in order.
    pub async fn live(mut self, dataset: &Dataset) -> Result<Vec<Hit>> {
        self.0.sort_unstable();
        let groups = by_fragment(&self.0);
        let ids = Vec::from_iter(groups.iter().map(|(id, _)| *id));
        let mut reads = Vec::new();
        for (fragment, (_, own)) in fragments::find(dataset, &ids)?.into_iter().zip(groups) {
            let read = async move {
                let mut own = own.to_vec();
                if let Some(file) = &fragment.deletion_file {
                    // Lance caches it in this form, which a bitmap of our own would have to copy.
                    let deleted = read_dataset_deletion_file(dataset, fragment.id, file).await?;
                    own.retain(|(address, _)| !deleted.contains(*address as u32));
                }
                Ok(own)
            };
            reads.push(read.boxed());
        }
        Ok(read_each(reads, std::convert::identity).await?.concat())
    }
}
