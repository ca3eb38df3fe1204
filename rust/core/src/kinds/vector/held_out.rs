//! Searches graphs for a table's own vectors as if each one's row were not in the index.
//!
//! A node's edges lead straight to its nearest rows, so a graph finds those far more easily than a new
//! vector's. A filter would not help, since Lance also follows the edges of the nodes that it hides.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use futures::FutureExt;
use futures::future::BoxFuture;
use lance::index::prefilter::{DatasetPreFilter, PreFilter};
use lance::index::vector::ivf::v2::IVFIndex;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::vector::flat::index::{FlatBinQuantizer, FlatQuantizer};
use lance_index::vector::hnsw::HNSW;
use lance_index::vector::pq::ProductQuantizer;
use lance_index::vector::quantizer::Quantization;
use lance_index::vector::sq::ScalarQuantizer;
use lance_index::vector::storage::{DistCalculator, VectorStore};
use lance_index::vector::v3::subindex::IvfSubIndex;
use lance_index::vector::{DIST_COL, Query, VectorIndex};
use lance_linalg::distance::DistanceType;

use super::probes::Probes;
use super::{has_model, open};
use crate::base::error::{Error, Result};
use crate::family::search::{Hit, Searching, hits_of, top};

/// The best rows of an index with graphs for each vector, without the row of the same place in `own`.
///
/// Under the cosine metric the vectors have length 1.
pub(crate) async fn search_graphs(
    on: &Searching,
    vectors: &[Vec<f64>],
    own: &[u64],
) -> Result<Vec<Hit>> {
    let settings = on.settings.read()?;
    let probes = Probes::new(on, &settings, vectors)?;
    let mut hits = Vec::new();
    for segment in on.segments.iter().filter(|segment| has_model(segment)) {
        let unknown = || Error::internal("the segment has no graphs of a known kind");
        let index = open(&on.target, segment).await?.ok_or_else(unknown)?;
        let segments = std::slice::from_ref(segment);
        let live = DatasetPreFilter::new(on.target.dataset.clone(), segments, None);
        live.wait_for_ready().await?;
        let live: Arc<dyn PreFilter> = Arc::new(live);
        for (nth, &row) in own.iter().enumerate() {
            let query = probes.query(probes.vectors.value(nth))?;
            let search = search_as::<ScalarQuantizer>(&*index, &query, row, &live)
                .or_else(|| search_as::<ProductQuantizer>(&*index, &query, row, &live))
                .or_else(|| search_as::<FlatQuantizer>(&*index, &query, row, &live))
                .or_else(|| search_as::<FlatBinQuantizer>(&*index, &query, row, &live));
            let found = search.ok_or_else(unknown)?.await?;
            let query = nth as u32;
            hits.extend(found.into_iter().map(|hit| Hit { query, ..hit }));
        }
        hits = top(hits, on.limit, |distance| distance);
    }
    Ok(hits)
}

/// `None` if the index has another quantizer.
fn search_as<'a, Q: Quantization + 'static>(
    index: &'a dyn VectorIndex,
    query: &'a Query,
    row: u64,
    live: &'a Arc<dyn PreFilter>,
) -> Option<BoxFuture<'a, Result<Vec<Hit>>>> {
    let index: &IVFIndex<HNSW, Q> = index.as_any().downcast_ref()?;
    let search = async move {
        let (partitions, distances) = index.find_partitions(query)?;
        let (mut hits, metrics) = (Vec::new(), &NoOpMetricsCollector);
        for (&partition, &dist_q_c) in partitions.values().iter().zip(distances.values()) {
            let part = index.load_partition(partition as usize, true, metrics);
            let part = part.await?;
            let mut query = index.preprocess_query(partition as usize, query)?;
            query.dist_q_c = dist_q_c;
            let (codes, key) = (&part.storage, query.key.clone());
            let (codes, params) = (Without { codes, row }, (&query).into());
            let found = (part.index).search(key, query.k, params, &codes, live.clone(), metrics)?;
            hits.extend(hits_of(&found, DIST_COL, "")?);
            hits = top(hits, query.k, |distance| distance);
        }
        Ok(hits)
    };
    Some(search.boxed())
}

/// A partition's codes, of which one row's is infinitely far from any query.
#[derive(Clone)]
struct Without<'a, S> {
    codes: &'a S,
    row: u64,
}

struct Distances<'a, S: VectorStore + 'a> {
    true_ones: S::DistanceCalculator<'a>,
    without: Without<'a, S>,
}

impl<S: VectorStore> DistCalculator for Distances<'_, S> {
    fn distance(&self, id: u32) -> f32 {
        match self.without.row_id(id) == self.without.row {
            true => f32::INFINITY,
            false => self.true_ones.distance(id),
        }
    }

    fn distance_all(&self, _: usize) -> Vec<f32> {
        let ids = 0..self.without.len() as u32;
        ids.map(|id| self.distance(id)).collect()
    }
}

impl<S: VectorStore> VectorStore for Without<'_, S> {
    type DistanceCalculator<'a>
        = Distances<'a, S>
    where
        Self: 'a;

    fn dist_calculator(&self, query: ArrayRef, dist_q_c: f32) -> Distances<'_, S> {
        Distances {
            true_ones: self.codes.dist_calculator(query, dist_q_c),
            without: self.clone(),
        }
    }

    fn dist_calculator_from_id(&self, id: u32) -> Distances<'_, S> {
        Distances {
            true_ones: self.codes.dist_calculator_from_id(id),
            without: self.clone(),
        }
    }

    fn as_any(&self) -> &dyn Any {
        self.codes.as_any()
    }

    fn schema(&self) -> &SchemaRef {
        self.codes.schema()
    }

    fn to_batches(&self) -> lance::Result<impl Iterator<Item = RecordBatch> + Send> {
        self.codes.to_batches()
    }

    fn len(&self) -> usize {
        self.codes.len()
    }

    fn distance_type(&self) -> DistanceType {
        self.codes.distance_type()
    }

    fn row_id(&self, id: u32) -> u64 {
        self.codes.row_id(id)
    }

    fn row_ids(&self) -> impl Iterator<Item = &u64> {
        self.codes.row_ids()
    }

    fn append_batch(&self, _: RecordBatch, _: &str) -> lance::Result<Self> {
        Err(lance::Error::not_supported("these codes are only searched"))
    }
}
