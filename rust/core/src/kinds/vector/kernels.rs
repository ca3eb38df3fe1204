//! Training and encoding by this project's own kernels, which compute in 32 bits.
//!
//! Vectors of float64 and of bits are left to Lance.

use std::collections::HashSet;
use std::ops::Range;

use arrow::array::{Array, AsArray, BooleanArray, FixedSizeListArray, Float32Array, UInt8Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Float32Type};
use lance_arrow::FixedSizeListArrayExt;
use lance_index::vector::pq::ProductQuantizer;
use lance_indexer_kernels::Stop;
use lance_indexer_kernels::kmeans::KMeans;
use lance_indexer_kernels::nearest::{Centroids, Metric, Tiles};
use lance_linalg::distance::DistanceType;
use rayon::prelude::*;

use crate::base::cores::stopped;
use crate::base::error::Result;

/// So many vectors are laid out at a time, which keeps them in the cache.
const CHUNK_ROWS: usize = 256;

pub(super) fn take(element: &DataType) -> bool {
    matches!(element, DataType::Float16 | DataType::Float32)
}

/// The vectors' numbers, end to end.
pub(super) fn floats(vectors: &FixedSizeListArray) -> Result<ScalarBuffer<f32>> {
    let count = vectors.len() * vectors.value_length() as usize;
    let values = cast(&vectors.values().slice(0, count), &DataType::Float32)?;
    Ok(values.as_primitive::<Float32Type>().values().clone())
}

/// Numbers as vectors of the same type as `like`.
pub(super) fn vectors(numbers: Vec<f32>, like: &FixedSizeListArray) -> Result<FixedSizeListArray> {
    let values = cast(&Float32Array::from(numbers), &like.value_type())?;
    Ok(FixedSizeListArray::try_new_from_values(
        values,
        like.value_length(),
    )?)
}

/// Only the first of equal centroids would get rows, and the others would use up a search's probes.
pub(super) fn distinct(centroids: &FixedSizeListArray) -> Result<FixedSizeListArray> {
    let (numbers, mut seen) = (floats(centroids)?, HashSet::<Vec<u32>>::new());
    // The sum makes both zeros one.
    let is_new = |row: &[f32]| seen.insert(row.iter().map(|x| (x + 0.0).to_bits()).collect());
    let rows = numbers.chunks_exact(centroids.value_length() as usize);
    let kept = BooleanArray::from(rows.map(is_new).collect::<Vec<bool>>());
    Ok(filter(centroids, &kept)?.as_fixed_size_list().clone())
}

/// Under the cosine metric vectors are normalised, and then the nearest is that by L2.
fn metric_for(metric: DistanceType) -> Metric {
    match metric {
        DistanceType::Dot => Metric::Dot,
        _ => Metric::L2,
    }
}

pub(super) fn kmeans(
    dimension: usize,
    metric: DistanceType,
    max_iters: usize,
    stop: Stop<'_>,
) -> KMeans<'_> {
    KMeans {
        dimension,
        metric: metric_for(metric),
        max_iters,
        redos: 1,
        evens_sizes: true,
        stop,
    }
}

/// A product quantizer's codebook: `count` codewords for each stretch of the vectors.
pub(super) fn codebook(
    sample: &FixedSizeListArray,
    count: usize,
    stretch: KMeans<'_>,
) -> Result<FixedSizeListArray> {
    let (numbers, dimension) = (floats(sample)?, sample.value_length() as usize);
    let train = |columns: Range<usize>| {
        let rows = numbers.chunks_exact(dimension);
        let points: Vec<f32> = rows
            .flat_map(|row| &row[columns.clone()])
            .copied()
            .collect();
        stretch.train(&points, count)
    };
    let stretches: Vec<_> = stretches(dimension, stretch.dimension).collect();
    let codewords: Option<Vec<_>> = stretches.into_par_iter().map(train).collect();
    vectors(codewords.ok_or_else(stopped)?.concat(), sample)
}

fn stretches(dimension: usize, width: usize) -> impl Iterator<Item = Range<usize>> {
    (0..dimension).step_by(width).map(move |at| at..at + width)
}

/// Assigns vectors to centroids.
pub(super) struct Assigner(Centroids);

impl Assigner {
    pub fn new(centroids: &FixedSizeListArray, metric: DistanceType) -> Result<Self> {
        let (numbers, dimension) = (floats(centroids)?, centroids.value_length() as usize);
        Ok(Self(Centroids::new(
            &numbers,
            dimension,
            metric_for(metric),
        )))
    }

    /// Each vector's centroid, and its distance from it.
    pub fn assign(&self, vectors: &FixedSizeListArray) -> Result<(Vec<u32>, Vec<f32>)> {
        let (numbers, dimension) = (floats(vectors)?, vectors.value_length() as usize);
        let chunks = numbers.par_chunks(CHUNK_ROWS * dimension);
        let found = chunks.flat_map_iter(|rows| {
            let tiles = Tiles::new(rows, dimension, 0..dimension);
            self.0.nearest(&tiles).collect::<Vec<_>>()
        });
        Ok(found.unzip())
    }
}

/// Gives the codes that Lance's product quantizer gives.
pub(super) struct ProductCoder {
    codebooks: Vec<Centroids>,
    dimension: usize,
    bits: usize,
}

impl ProductCoder {
    pub fn new(pq: &ProductQuantizer) -> Result<Self> {
        let width = pq.dimension / pq.num_sub_vectors;
        let codewords = floats(&pq.codebook)?;
        let codebooks = codewords.chunks(width << pq.num_bits);
        Ok(Self {
            codebooks: (codebooks.map(|words| Centroids::new(words, width, Metric::L2))).collect(),
            dimension: pq.dimension,
            bits: pq.num_bits as usize,
        })
    }

    pub fn encode(&self, vectors: &FixedSizeListArray) -> Result<FixedSizeListArray> {
        let (numbers, dimension) = (floats(vectors)?, self.dimension);
        let size = self.codebooks.len() * self.bits / 8;
        let mut codes = vec![0_u8; vectors.len() * size];
        let chunks = numbers.chunks(CHUNK_ROWS * dimension);
        for (rows, codes) in chunks.zip(codes.chunks_mut(CHUNK_ROWS * size)) {
            let stretches = stretches(dimension, dimension / self.codebooks.len());
            for (nth, (columns, codebook)) in stretches.zip(&self.codebooks).enumerate() {
                // Of two codes of four bits, the first is the lower half of their byte.
                let (byte, shift) = (nth * self.bits / 8, nth * self.bits % 8);
                let tiles = Tiles::new(rows, dimension, columns);
                let mut at = byte;
                codebook.nearest(&tiles).for_each(|(codeword, _)| {
                    codes[at] |= (codeword as u8) << shift;
                    at += size;
                });
            }
        }
        Ok(FixedSizeListArray::try_new_from_values(
            UInt8Array::from(codes),
            size as i32,
        )?)
    }
}
