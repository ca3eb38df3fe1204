//! Trains a product quantizer, some sub-vectors at a time: in tasks, or in passes on the driver.
//!
//! Each share reads the same sample and keeps its own columns, so the codebook does not depend on
//! how it was divided.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, FixedSizeListArray};
use arrow::compute::concat;
use lance_arrow::FixedSizeListArrayExt;
use lance_indexer_kernels::codebook::Trainer;
use lance_indexer_kernels::simd::dot;
use lance_indexer_kernels::{Stop, outliers};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::coordinates::Coordinates;
use super::encoder::Residuals;
use super::kernels::floats;
use super::matrix::Matrix;
use super::quantizer::QuantizerSettings;
use super::sample::{Reducer, Sampler};
use super::settings::Settings;
use super::train::require;
use super::vectors::Shape;
use crate::base::cores::stopped;
use crate::base::error::{Error, Result};

/// However wide the vectors are, PQ gets this many for each codeword.
const MIN_SAMPLE_RATE: usize = 64;
/// With fewer multiplications in an iteration, all of them take less time than a round of tasks.
const MIN_WORK_FOR_TASKS: usize = 1 << 32;
/// More tasks would spend most of their time on reading the same sample.
const MAX_TASKS_FOR_SPEED: usize = 4;
const MIN_TASK_SAMPLE_BYTES: usize = 16 << 20;

/// How a codebook's training is divided.
#[derive(Serialize, Deserialize)]
pub(super) struct Shares {
    pub count: usize,
    sub_vectors: usize,
    codewords: usize,
    redos: usize,
    sample_size: usize,
}

/// What a share keeps of a batch of the sample.
struct Part {
    /// The squared length of each whole vector.
    squares: Vec<f32>,
    /// For each of its sub-vectors, the points end to end.
    points: Vec<Vec<f32>>,
}

impl Shares {
    /// As few as fit the memory, if the quantizer is a product quantizer.
    pub async fn fewest(sampler: &Sampler<'_>, settings: &Settings) -> Result<Option<Self>> {
        let QuantizerSettings::Product {
            sub_vectors,
            bits,
            kmeans_redos,
            ..
        } = settings.quantizer
        else {
            return Ok(None);
        };
        let (codewords, capacity) = (1 << bits, sampler.capacity()?);
        let most = (2 * capacity).max(MIN_SAMPLE_RATE * codewords);
        let sample_size = most.min(settings.sample_rate * codewords);
        let expected = sample_size.min(sampler.estimated_vectors().await?);
        Ok(Some(Self {
            count: expected.div_ceil(capacity).clamp(1, sub_vectors),
            sub_vectors,
            codewords,
            redos: kmeans_redos,
            sample_size,
        }))
    }

    /// One for each task, if there is a codebook that is worth a round.
    pub async fn for_tasks(
        sampler: &Sampler<'_>,
        settings: &Settings,
        workers: usize,
    ) -> Result<Option<Self>> {
        let Some(mut shares) = Self::fewest(sampler, settings).await? else {
            return Ok(None);
        };
        let numbers =
            shares.sample_size.min(sampler.rows()?) * Shape::of(sampler.target)?.dimension;
        let is_worth = numbers * shares.codewords * shares.redos >= MIN_WORK_FOR_TASKS;
        let task_bytes = (sampler.target.memory_budget / 2).max(MIN_TASK_SAMPLE_BYTES);
        let fitting = (numbers * size_of::<f32>()).div_ceil(task_bytes);
        let count = (shares.count.max(fitting)).max(workers.min(MAX_TASKS_FOR_SPEED));
        shares.count = count.min(shares.sub_vectors);
        Ok((is_worth && workers > 1).then_some(shares))
    }

    /// The codewords of the `nth` share's sub-vectors, one after another.
    pub async fn train(
        &self,
        sampler: &Sampler<'_>,
        settings: &Settings,
        nth: usize,
    ) -> Result<Matrix> {
        let (shape, threads) = (Shape::of(sampler.target)?, sampler.target.cores.start()?);
        let start = |nth: usize| nth * self.sub_vectors / self.count;
        let (own, width) = (
            start(nth)..start(nth + 1),
            shape.dimension / self.sub_vectors,
        );
        let mut residuals = None;
        if settings.quantizer.needs_residuals(sampler.metric) {
            let centroids = settings.centroids()?;
            let prepare = move |stop: Stop<'_>| Residuals::new(centroids, stop);
            residuals = Some(threads.clone().run(prepare).await?);
        }
        // Under the dot product, the longest vectors are the answers to most queries.
        let (has_outliers, count) = (residuals.is_some(), own.len());
        let reduce: Reducer<Part> = Arc::new(move |vectors, _| match &residuals {
            Some(residuals) => Part::of(&residuals.of(vectors)?, own.clone(), width),
            None => Part::of(&vectors, own.clone(), width),
        });
        let (codewords, redos, max_iters) = (self.codewords, self.redos, settings.max_iters);
        let parts = sampler
            .draw_with(codewords, self.sample_size, reduce)
            .await?;
        let squares: Vec<f32> = parts
            .iter()
            .flat_map(|part| &part.squares)
            .copied()
            .collect();
        require(sampler, squares.len(), codewords, "its quantizer")?;
        let train = move |stop: Stop<'_>| {
            let outliers = match has_outliers {
                true => outliers::by_squares(&squares),
                false => vec![false; squares.len()],
            };
            let trainer = Trainer {
                dimension: width,
                max_iters,
                redos,
                stop,
            };
            let train = |nth: usize| {
                let points: Vec<&[f32]> = parts.iter().map(|part| &part.points[nth][..]).collect();
                trainer.train(&points.concat(), &outliers, codewords)
            };
            let trained: Option<Vec<_>> = (0..count).into_par_iter().map(train).collect();
            let like = Shape {
                dimension: width,
                ..shape
            };
            let numbers = trained.ok_or_else(stopped)?.concat();
            Matrix::new(&Coordinates::plain(&like.zeros(0)?).vectors(numbers)?)
        };
        threads.run(train).await
    }
}

impl Part {
    fn of(vectors: &FixedSizeListArray, sub_vectors: Range<usize>, width: usize) -> Result<Self> {
        let (numbers, mut squares) = (floats(vectors)?, Vec::new());
        let empty = |_| Vec::with_capacity(vectors.len() * width);
        let mut points: Vec<Vec<f32>> = sub_vectors.clone().map(empty).collect();
        for row in numbers.chunks_exact(vectors.value_length() as usize) {
            squares.push(dot(row, row));
            let own = row[sub_vectors.start * width..].chunks_exact(width);
            (points.iter_mut().zip(own)).for_each(|(points, own)| points.extend_from_slice(own));
        }
        Ok(Self { squares, points })
    }
}

/// The quantizer with the codewords of all shares, in order.
pub(super) fn join(
    sampler: &Sampler<'_>,
    settings: &Settings,
    shares: Vec<FixedSizeListArray>,
) -> Result<QuantizerSettings> {
    let mut quantizer = settings.quantizer.clone();
    let QuantizerSettings::Product { codebook, .. } = &mut quantizer else {
        return Err(Error::invalid("the draft is malformed"));
    };
    // Lance keeps them in rows of the vectors' dimension.
    let numbers: Vec<_> = shares.iter().map(|part| part.values().as_ref()).collect();
    let dimension = Shape::of(sampler.target)?.dimension as i32;
    let rows = FixedSizeListArray::try_new_from_values(concat(&numbers)?, dimension)?;
    *codebook = Some(Matrix::new(&rows)?);
    Ok(quantizer)
}
