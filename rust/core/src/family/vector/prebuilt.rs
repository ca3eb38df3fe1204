//! Has Lance's builder take the graphs that workers built, where it would build its own.
//!
//! The builder does not tell a sub-index its IVF partition, but it writes them in order. So the
//! graphs wait here from when their codes are read, and each must match the codes it is given to.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use lance::{Error, Result};
use lance_core::deepsize::{Context, DeepSizeOf};
use lance_core::utils::row_addr_remap::RowAddrRemap;
use lance_index::metrics::MetricsCollector;
use lance_index::prefilter::PreFilter;
use lance_index::vector::hnsw::HNSW;
use lance_index::vector::storage::VectorStore;
use lance_index::vector::v3::subindex::IvfSubIndex;
use xxhash_rust::xxh3::Xxh3;

/// By IVF partition: a digest of its row ids, and its graph.
#[derive(Debug, Clone, Default)]
pub(super) struct Waiting(Arc<Mutex<BTreeMap<usize, (u64, RecordBatch)>>>);

impl Waiting {
    pub fn add(&self, partition: usize, row_ids: &[u64], graph: RecordBatch) {
        let mut graphs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        graphs.insert(partition, (digest(row_ids.iter()), graph));
    }
}

fn digest<'a>(row_ids: impl Iterator<Item = &'a u64>) -> u64 {
    let mut digest = Xxh3::new();
    row_ids.for_each(|id| digest.update(&id.to_le_bytes()));
    digest.digest()
}

#[derive(Debug)]
pub(super) struct Prebuilt {
    graphs: Waiting,
    digest: u64,
}

impl IvfSubIndex for Prebuilt {
    type QueryParams = <HNSW as IvfSubIndex>::QueryParams;
    type BuildParams = Waiting;

    fn name() -> &'static str {
        HNSW::name()
    }

    fn metadata_key() -> &'static str {
        HNSW::metadata_key()
    }

    fn schema() -> SchemaRef {
        HNSW::schema()
    }

    fn index_vectors(storage: &impl VectorStore, graphs: Waiting) -> Result<Self> {
        let digest = digest(storage.row_ids());
        Ok(Self { graphs, digest })
    }

    fn to_batch(&self) -> Result<RecordBatch> {
        let mut graphs = (self.graphs.0.lock()).unwrap_or_else(PoisonError::into_inner);
        match graphs.pop_first() {
            Some((_, (digest, graph))) if digest == self.digest => Ok(graph),
            _ => Err(Error::internal("a graph does not match its codes")),
        }
    }

    fn load(_: RecordBatch) -> Result<Self> {
        Err(only_written())
    }

    fn search(
        &self,
        _: ArrayRef,
        _: usize,
        _: Self::QueryParams,
        _: &impl VectorStore,
        _: Arc<dyn PreFilter>,
        _: &dyn MetricsCollector,
    ) -> Result<RecordBatch> {
        Err(only_written())
    }

    fn remap(&self, _: &RowAddrRemap, _: &impl VectorStore) -> Result<Self> {
        Err(only_written())
    }
}

fn only_written() -> Error {
    Error::internal("a prebuilt graph can only be written")
}

impl DeepSizeOf for Prebuilt {
    fn deep_size_of_children(&self, _: &mut Context) -> usize {
        0
    }
}
