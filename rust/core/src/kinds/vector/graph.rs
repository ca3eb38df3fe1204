//! The HNSW graph of one IVF partition's codes, in Lance's format.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, ListArray, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use lance_index::vector::hnsw::builder::HnswBuildParams;
use lance_index::vector::hnsw::{HNSW, HnswMetadata};
use lance_index::vector::quantizer::Quantizer;
use lance_index::vector::storage::{DistCalculator, VectorStore};
use lance_index::vector::v3::subindex::IvfSubIndex;
use lance_indexer_kernels::Stop;
use lance_indexer_kernels::graph::{self, Edge, Graph, Options, Space};
use lance_linalg::distance::DistanceType;

use super::quantizer::storage;
use crate::base::cores::stopped;
use crate::base::error::{Error, Result};

/// Nodes are numbered in the order of their codes.
pub(super) struct EncodedGraph {
    /// A row for each node of each level.
    pub rows: RecordBatch,
    /// Lance's JSON, with the entry and where each level starts.
    pub metadata: String,
}

pub(super) fn build(
    codes: Vec<RecordBatch>,
    quantizer: Quantizer,
    metric: DistanceType,
    params: HnswBuildParams,
    stop: Stop<'_>,
) -> Result<EncodedGraph> {
    let options = Options {
        m: params.m,
        ef_construction: params.ef_construction,
        max_level: params.max_level.into(),
    };
    let graph = match quantizer {
        Quantizer::Flat(flat) => CodeSpace(storage(flat, metric, codes)?).build(options, stop),
        Quantizer::FlatBin(flat) => CodeSpace(storage(flat, metric, codes)?).build(options, stop),
        Quantizer::Product(pq) => CodeSpace(storage(pq, metric, codes)?).build(options, stop),
        Quantizer::Scalar(sq) => CodeSpace(storage(sq, metric, codes)?).build(options, stop),
        Quantizer::Rabit(_) => return Err(Error::invalid("Lance has no graph over RQ codes")),
    };
    encode(&graph.ok_or_else(stopped)?, params)
}

/// Codes, with the distances that Lance will search them by.
struct CodeSpace<S>(S);

impl<S: VectorStore> CodeSpace<S> {
    fn build(&self, options: Options, stop: Stop<'_>) -> Option<Graph> {
        graph::build(self, options, stop)
    }
}

impl<S: VectorStore> Space for CodeSpace<S> {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn between(&self, a: u32, b: u32) -> f32 {
        self.0.dist_between(a, b)
    }

    fn around(&self, node: u32) -> impl Fn(&[u32], &mut Vec<f32>) {
        /// The codes of fewer nodes stay in the cache.
        const CACHED_NODES: usize = 1 << 13;
        let (calculator, is_large) = (
            self.0.dist_calculator_from_id(node),
            self.count() > CACHED_NODES,
        );
        move |others, distances| {
            if is_large {
                others.iter().for_each(|other| calculator.prefetch(*other));
            }
            distances.extend(others.iter().map(|other| calculator.distance(*other)));
        }
    }
}

fn encode(graph: &Graph, params: HnswBuildParams) -> Result<EncodedGraph> {
    let nodes = || graph.levels.iter().flatten();
    let edges = || nodes().flat_map(|(_, edges)| edges);
    let offsets = OffsetBuffer::from_lengths(nodes().map(|(_, edges)| edges.len()));
    let lists = |values: ArrayRef| {
        let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        ListArray::try_new(item, offsets.clone(), values, None)
    };
    let ids: Vec<u32> = nodes().map(|(node, _)| *node).collect();
    let (neighbours, distances): (Vec<u32>, Vec<f32>) =
        edges().map(|edge: &Edge| (edge.to, edge.distance)).unzip();
    let columns: Vec<ArrayRef> = vec![
        Arc::new(UInt32Array::from(ids)),
        Arc::new(lists(Arc::new(UInt32Array::from(neighbours)))?),
        Arc::new(lists(Arc::new(Float32Array::from(distances)))?),
    ];
    let start_of = |level: usize| graph.levels.iter().take(level).map(Vec::len).sum();
    Ok(EncodedGraph {
        rows: RecordBatch::try_new(HNSW::schema(), columns)?,
        metadata: serde_json::to_string(&HnswMetadata {
            entry_point: graph.entry,
            level_offsets: (0..=params.max_level.into()).map(start_of).collect(),
            params,
        })?,
    })
}
