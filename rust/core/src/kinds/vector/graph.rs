//! The HNSW graph of one IVF partition's codes, in Lance's format.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float32Array, ListArray, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float16Type, Float32Type, Float64Type, UInt8Type};
use half::slice::HalfFloatSliceExt;
use lance_index::vector::hnsw::builder::HnswBuildParams;
use lance_index::vector::hnsw::{HNSW, HnswMetadata};
use lance_index::vector::quantizer::{Quantization, Quantizer};
use lance_index::vector::storage::VectorStore;
use lance_index::vector::v3::subindex::IvfSubIndex;
use lance_indexer_kernels::Stop;
use lance_indexer_kernels::graph::{self, Codes, Edge, Graph, Options, Space};
use lance_indexer_kernels::nearest::Metric;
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

pub(super) fn options(params: &HnswBuildParams) -> Options {
    Options {
        m: params.m,
        ef_construction: params.ef_construction,
        max_level: params.max_level.into(),
    }
}

pub(super) fn build(
    nodes: RecordBatch,
    quantizer: Quantizer,
    metric: DistanceType,
    params: HnswBuildParams,
    stop: Stop<'_>,
) -> Result<EncodedGraph> {
    let rows = nodes[quantizer.column()].as_fixed_size_list();
    let (numbers, length) = (rows.values(), rows.value_length() as usize);
    let bytes = || numbers.as_primitive::<UInt8Type>().values();
    // Edges record the distances that Lance will search by, since its remaps read them.
    let link = |dimension, codes: Codes<'_>, between: Between| {
        let space = Space {
            count: rows.len(),
            dimension,
            codes,
            metric: match metric {
                DistanceType::Dot => Metric::Dot,
                _ => Metric::L2,
            },
            between: &between,
        };
        graph::build(&space, options(&params), stop)
    };
    let graph = match quantizer {
        Quantizer::Flat(flat) => {
            let convert = |node: usize, point: &mut [f32]| to_f32(numbers, node * length, point);
            let codes = match numbers.as_primitive_opt::<Float32Type>() {
                Some(floats) => Codes::Floats(floats.values()),
                None => Codes::Other(&convert),
            };
            link(length, codes, between(flat, metric, &nodes)?)
        }
        Quantizer::FlatBin(flat) => {
            let between = between(flat, metric, &nodes)?;
            link(8 * length, Codes::Bits(bytes()), between)
        }
        Quantizer::Scalar(sq) => {
            let Range { start, end } = sq.bounds();
            let codes = Codes::Scalar {
                codes: bytes(),
                least: start as f32,
                step: (end - start) as f32 / f32::from(u8::MAX),
            };
            link(length, codes, between(sq, metric, &nodes)?)
        }
        Quantizer::Product(pq) => {
            let codebook = cast(pq.codebook.values(), &DataType::Float32)?;
            let codes = Codes::Product {
                codes: bytes(),
                bits: pq.num_bits as usize,
                codebook: codebook.as_primitive::<Float32Type>().values(),
                width: pq.dimension / pq.num_sub_vectors,
            };
            link(pq.dimension, codes, between(pq, metric, &nodes)?)
        }
        Quantizer::Rabit(_) => return Err(Error::invalid("Lance has no graph over RQ codes")),
    };
    drop(nodes);
    encode(&graph.ok_or_else(stopped)?, params)
}

type Between = Box<dyn Fn(u32, u32) -> f32 + Sync>;

fn between<Q>(quantizer: Q, metric: DistanceType, nodes: &RecordBatch) -> Result<Between>
where
    Q: Quantization<Storage: 'static>,
{
    let storage = storage(quantizer, metric, vec![nodes.clone()])?;
    Ok(Box::new(move |a, b| storage.dist_between(a, b)))
}

/// From 16 or 64 bits.
fn to_f32(numbers: &ArrayRef, first: usize, point: &mut [f32]) {
    match numbers.as_primitive_opt::<Float16Type>() {
        Some(halves) => halves.values()[first..][..point.len()].convert_to_f32_slice(point),
        None => {
            let doubles = &numbers.as_primitive::<Float64Type>().values()[first..];
            (point.iter_mut().zip(doubles)).for_each(|(x, double)| *x = *double as f32);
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
