//! Trains the one model that all workers share: on the driver, and in tasks where it is large.
//!
//! The driver runs k-means on the sample that it can hold. If that is too small, its centroids are
//! only seeds, and it groups neighbouring ones. In one round, tasks read the large sample and say
//! which group each member's nearest seed is in. In the next, each task reads the members of a group
//! and goes on with k-means for its seeds. A large PQ codebook takes a last round. So there are at
//! most three barriers, and no vectors pass through the driver.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, FixedSizeListArray};
use arrow::compute::filter;
use lance_indexer_kernels::Stop;
use serde::{Deserialize, Serialize};

use super::assigner::Assigner;
use super::clustering::Clustering;
use super::codebooks::Shares;
use super::matrix::Matrix;
use super::sample::{Reducer, Sampler, joined};
use super::settings::Settings;
use super::vectors::Shape;
use super::{codebooks, kernels, sizing, train, train_quantizer};
use crate::base::document::base64_bytes;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::Training;
use crate::table::Target;

/// The driver trains alone: so many centroids, or with this many vectors for each, or with this
/// many hundredths of the sample that was asked for.
const FEW_CENTROIDS: usize = 256;
const AMPLE_SAMPLE_RATE: usize = 64;
const AMPLE_SHARE: usize = 40;
const SEED_SAMPLE_RATE: usize = 16;
const MIN_SEEDS_PER_GROUP: usize = 8;
const GROUPING_ITERS: usize = 10;
/// Each task first prepares the seeds, which costs as much as labelling this many members for each.
const MIN_MEMBERS_PER_SEED: usize = 2;
/// The label of a member that an index would not hold.
const NO_GROUP: u16 = u16::MAX;

#[derive(Serialize, Deserialize)]
struct State {
    /// Until the last round, its centroids are the seeds.
    settings: Settings,
    fragments: Vec<u32>,
    workers: usize,
    round: Round,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Round {
    Label { seeding: Seeding, tasks: usize },
    Cluster { seeding: Seeding, members: Labels },
    Codebook(Shares),
}

#[derive(Serialize, Deserialize)]
struct Seeding {
    /// The size of the sample that gave the seeds, and that of the large one.
    seen: usize,
    sample_size: usize,
    /// Numbered without gaps.
    groups: Vec<u16>,
}

/// The group of each member: a little-endian u16.
#[derive(Serialize, Deserialize)]
struct Labels(#[serde(with = "base64_bytes")] Vec<u8>);

impl Labels {
    fn iter(&self) -> impl Iterator<Item = u16> {
        self.0.as_chunks().0.iter().copied().map(u16::from_le_bytes)
    }
}

fn round(
    sampler: &Sampler<'_>,
    settings: Settings,
    workers: usize,
    round: Round,
) -> Result<Training> {
    let tasks = match &round {
        Round::Label { tasks, .. } => *tasks,
        Round::Cluster { seeding, .. } => {
            usize::from(*seeding.groups.iter().max().unwrap_or(&0)) + 1
        }
        Round::Codebook(shares) => shares.count,
    };
    let state = Opaque::new(&State {
        settings,
        fragments: sampler.fragments.to_vec(),
        workers,
        round,
    })?;
    Ok(Training::Round { state, tasks })
}

/// The first round, or the model if it needs none.
pub(super) async fn start(
    sampler: &Sampler<'_>,
    mut settings: Settings,
    workers: usize,
) -> Result<Training> {
    if settings.centroids.is_some() {
        return go_on_to_quantizer(sampler, settings, workers).await;
    }
    let (target, shape) = (sampler.target, Shape::of(sampler.target)?);
    let count = sizing::partition_count(sampler, &settings).await?;
    let sample_size = sampler.rows()?.min(count * settings.sample_rate);
    let held = sizing::task_points(target, &shape, count);
    // The rounds number the sample's rows, which very old manifests do not count.
    let is_counted = (target.dataset.fragments().iter()).all(|f| f.num_rows().is_some());
    let is_alone = count <= FEW_CENTROIDS
        || held >= (count * AMPLE_SAMPLE_RATE).min(sample_size * AMPLE_SHARE / 100)
        || shape.is_binary()
        || shape.multiple
        || !is_counted
        || settings.streaming_rate().is_some();
    let most = match is_alone {
        true => sizing::driver_points(target, &shape, count),
        false => held.min(count * SEED_SAMPLE_RATE),
    };
    let (seeds, seen) = train::centroids(sampler, &settings, count, most).await?;
    settings.centroids = Some(Matrix::new(&seeds)?);
    if is_alone || seeds.len() <= FEW_CENTROIDS {
        return go_on_to_quantizer(sampler, settings, workers).await;
    }

    // Groups differ in size, so an average one is to fill half a task.
    let groups = (2 * sample_size / sizing::task_points(target, &shape, 1))
        .min(seeds.len() / MIN_SEEDS_PER_GROUP)
        .min(NO_GROUP.into());
    let metric = sampler.metric;
    let group = move |stop: Stop<'_>| {
        let clustering = Clustering::new(&seeds, groups, metric, GROUPING_ITERS)?;
        clustering.group(&seeds, groups, stop)
    };
    let groups = target.cores.start()?.run(group).await?;
    let mut filled = groups.clone();
    filled.sort_unstable();
    filled.dedup();
    let number = |group: &u32| filled.partition_point(|other| other < group) as u16;
    let seeding = Seeding {
        seen,
        sample_size,
        groups: groups.iter().map(number).collect(),
    };
    let tasks = workers.min(sample_size.div_ceil(count * MIN_MEMBERS_PER_SEED));
    round(sampler, settings, workers, Round::Label { seeding, tasks })
}

/// `settings` has its final centroids.
async fn go_on_to_quantizer(
    sampler: &Sampler<'_>,
    mut settings: Settings,
    workers: usize,
) -> Result<Training> {
    if !settings.quantizer.is_trained() {
        if let Some(shares) = Shares::for_tasks(sampler, &settings, workers).await? {
            return round(sampler, settings, workers, Round::Codebook(shares));
        }
        settings.quantizer = train_quantizer::train(sampler, &settings).await?;
    }
    Ok(Training::Done(Opaque::new(&settings)?))
}

pub(super) async fn run(target: &Target, state: &Opaque, task: usize) -> Result<Opaque> {
    let State {
        settings,
        fragments,
        round,
        ..
    } = state.read()?;
    let sampler = &Sampler {
        target,
        fragments: &fragments,
        metric: settings.metric()?,
    };
    match round {
        Round::Label { seeding, tasks } => {
            let start = |task| task * seeding.sample_size / tasks;
            let members = (start(task)..start(task + 1)).collect();
            Opaque::new(&label(sampler, &settings, seeding, members).await?)
        }
        Round::Cluster { seeding, members } => {
            Opaque::new(&cluster(sampler, &settings, &seeding, &members, task as u16).await?)
        }
        Round::Codebook(shares) => Opaque::new(&shares.train(sampler, &settings, task).await?),
    }
}

async fn label(
    sampler: &Sampler<'_>,
    settings: &Settings,
    seeding: Seeding,
    members: Vec<usize>,
) -> Result<Labels> {
    let (seeds, metric, groups) = (settings.centroids()?, sampler.metric, seeding.groups);
    if seeds.len() != groups.len() {
        return Err(Error::invalid("the draft is malformed"));
    }
    let prepare = move |stop: Stop<'_>| Assigner::new(&seeds, metric, stop);
    let threads = sampler.target.cores.start()?;
    let assigner = threads.clone().run(prepare).await?;
    let label: Reducer<Vec<u8>> = Arc::new(move |vectors, kept| {
        let mut found = assigner.assign(&vectors)?.0.into_iter();
        let labels = kept.values().iter().flat_map(|is_kept| {
            let seed = is_kept.then(|| found.next()).flatten();
            seed.map_or(NO_GROUP, |seed| groups[seed as usize])
                .to_le_bytes()
        });
        Ok(labels.collect())
    });
    let labels = sampler.read_with(seeding.sample_size, members, 1, label);
    Ok(Labels(labels.await?.concat()))
}

async fn cluster(
    sampler: &Sampler<'_>,
    settings: &Settings,
    seeding: &Seeding,
    labels: &Labels,
    group: u16,
) -> Result<Matrix> {
    let (target, metric, max_iters) = (sampler.target, sampler.metric, settings.max_iters);
    let is_own: BooleanArray = seeding.groups.iter().map(|it| Some(*it == group)).collect();
    let seeds = filter(&settings.centroids()?, &is_own)?;
    let seeds = seeds.as_fixed_size_list().clone();
    let own = labels.iter().enumerate().filter(|(_, it)| *it == group);
    let own: Vec<usize> = own.map(|(member, _)| member).collect();
    // A group that is too large for a task is thinned.
    let count = (own.len()).min(sizing::task_points(
        target,
        &Shape::of(target)?,
        seeds.len(),
    ));
    let members = (0..count).map(|nth| own[nth * own.len() / count]).collect();

    let (threads, like) = (target.cores.start()?, seeds.clone());
    let prepare = move |_: Stop<'_>| Clustering::new(&like, like.len(), metric, max_iters);
    let clustering = threads.clone().run(prepare).await?;
    let parts = sampler.read_with(seeding.sample_size, members, 1, clustering.reducer());
    let parts = parts.await?;
    let refine = move |stop: Stop<'_>| Matrix::new(&clustering.refine(parts, seeds, stop)?);
    threads.run(refine).await
}

pub(super) async fn advance(
    target: &Target,
    state: &Opaque,
    results: Vec<Opaque>,
) -> Result<Training> {
    let state: State = state.read()?;
    let (mut settings, workers) = (state.settings, state.workers);
    let sampler = &Sampler {
        target,
        fragments: &state.fragments,
        metric: settings.metric()?,
    };
    let matrices = || {
        let parts = results.iter().map(|part| part.read::<Matrix>()?.rows());
        parts.collect::<Result<Vec<FixedSizeListArray>>>()
    };
    match state.round {
        Round::Label { seeding, .. } => {
            let mut members = Labels(Vec::new());
            for part in &results {
                members.0.extend(part.read::<Labels>()?.0);
            }
            // Where most rows are null, the driver has seen more vectors than the tasks.
            if members.iter().filter(|label| *label != NO_GROUP).count() > seeding.seen {
                return round(
                    sampler,
                    settings,
                    workers,
                    Round::Cluster { seeding, members },
                );
            }
        }
        Round::Cluster { .. } => {
            let all = kernels::distinct(&joined(matrices()?, &Shape::of(target)?)?)?;
            settings.centroids = Some(Matrix::new(&all)?);
        }
        Round::Codebook(_) => {
            settings.quantizer = codebooks::join(sampler, &settings, matrices()?)?
        }
    }
    go_on_to_quantizer(sampler, settings, workers).await
}
