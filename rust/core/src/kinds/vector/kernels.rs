//! Training and encoding by this project's own kernels, which compute in 32 bits.
//!
//! Lance trains on vectors of float64 and of bits, and encodes them.

use std::collections::HashSet;
use std::ops::Range;

use arrow::array::{Array, AsArray, BooleanArray, FixedSizeListArray, Float32Array, UInt8Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Float32Type};
use lance_arrow::FixedSizeListArrayExt;
use lance_index::vector::pq::ProductQuantizer;
use lance_indexer_kernels::Stop;
use lance_indexer_kernels::kmeans::{self, KMeans};
use lance_indexer_kernels::nearest::{Centroids, Metric, Tiles};
use lance_linalg::distance::DistanceType;
use rayon::prelude::*;

use crate::base::cores::stopped;
use crate::base::error::Result;

/// So many vectors are laid out at a time, which keeps them in the cache.
pub(super) const CHUNK_ROWS: usize = 256;

pub(super) fn supports(element: &DataType) -> bool {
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
pub(super) fn metric(metric: DistanceType) -> Metric {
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
        metric: self::metric(metric),
        max_iters,
        redos: 1,
        balances: true,
        isolates_outliers: true,
        stop,
    }
}

/// Which vectors are far from nearly all the others.
pub(super) fn outliers(sample: &FixedSizeListArray) -> Result<Vec<bool>> {
    let dimension = sample.value_length() as usize;
    Ok(kmeans::outliers(&floats(sample)?, dimension))
}

/// A sample for Lance's k-means: without its outliers, if at least `least` vectors remain.
pub(super) fn without(
    sample: FixedSizeListArray,
    outliers: &[bool],
    least: usize,
) -> Result<FixedSizeListArray> {
    let kept: BooleanArray = outliers.iter().map(|is| Some(!is)).collect();
    Ok(match kept.true_count() >= least {
        true => filter(&sample, &kept)?.as_fixed_size_list().clone(),
        false => sample,
    })
}

/// A product quantizer's codebook: `count` codewords for each sub-vector of `kmeans`'s dimension.
pub(super) fn codebook(
    sample: &FixedSizeListArray,
    outliers: &[bool],
    count: usize,
    kmeans: KMeans<'_>,
) -> Result<FixedSizeListArray> {
    let (numbers, dimension) = (floats(sample)?, sample.value_length() as usize);
    let train = |columns: Range<usize>| {
        let rows = numbers.chunks_exact(dimension);
        let points: Vec<f32> = rows
            .flat_map(|row| &row[columns.clone()])
            .copied()
            .collect();
        kmeans.train_apart(&points, outliers, count)
    };
    let columns: Vec<_> = sub_vectors(dimension, kmeans.dimension).collect();
    let codewords: Option<Vec<_>> = columns.into_par_iter().map(train).collect();
    vectors(codewords.ok_or_else(stopped)?.concat(), sample)
}

fn sub_vectors(dimension: usize, width: usize) -> impl Iterator<Item = Range<usize>> {
    (0..dimension).step_by(width).map(move |at| at..at + width)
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
            let sub_vectors = sub_vectors(dimension, dimension / self.codebooks.len());
            for (nth, (columns, codebook)) in sub_vectors.zip(&self.codebooks).enumerate() {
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
