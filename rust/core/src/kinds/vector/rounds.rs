//! Trains IVF centroids in tasks, where their sample is too large for one.
//!
//! The driver finds coarse groups in a small sample. In the first round, tasks read the large
//! sample and say which group each member is in. In the second, each task reads the members of a
//! few groups and runs all iterations of k-means for those groups' centroids. So
//! there are two barriers in all, and no vectors pass through the driver.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, FixedSizeListArray};
use lance_indexer_kernels::Stop;
use lance_indexer_kernels::kmeans::{MAX_FLAT, apportion};
use serde::{Deserialize, Serialize};

use super::assigner::Assigner;
use super::kernels;
use super::matrix::Matrix;
use super::sample::{Reducer, Sampler, joined};
use super::settings::Settings;
use super::train;
use super::vectors::Shape;
use crate::base::cores::stopped;
use crate::base::document::base64_bytes;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::Training;
use crate::table::Target;

/// A task holds its vectors up to four times: as read, joined, by group, and laid out.
const COPIES: usize = 4;
const SAMPLES_PER_GROUP: usize = 128;
/// The label of a member that an index would not hold.
const NO_GROUP: u16 = u16::MAX;

#[derive(Serialize, Deserialize)]
struct State {
    settings: Settings,
    fragments: Vec<u32>,
    centroids: usize,
    sample_size: usize,
    /// The most members that a task holds at once.
    task_members: usize,
    workers: usize,
    round: Round,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Round {
    Label {
        groups: Matrix,
    },
    Cluster {
        labels: Labels,
        tasks: Vec<GroupRange>,
    },
}

/// The group of each member: a little-endian u16.
#[derive(Serialize, Deserialize)]
struct Labels(#[serde(with = "base64_bytes")] Vec<u8>);

impl Labels {
    fn iter(&self) -> impl Iterator<Item = usize> {
        let labels = self.0.as_chunks().0.iter();
        labels.map(|label| u16::from_le_bytes(*label).into())
    }
}

/// Neighbouring groups, for one task.
#[derive(Default, Serialize, Deserialize)]
struct GroupRange {
    first: usize,
    /// Each group's members and centroids.
    groups: Vec<(usize, usize)>,
}

impl State {
    fn sampler<'a>(&'a self, target: &'a Target) -> Result<Sampler<'a>> {
        Ok(Sampler {
            target,
            fragments: &self.fragments,
            metric: self.settings.metric()?,
        })
    }

    fn into_round(self, tasks: usize) -> Result<Training> {
        let state = Opaque::new(&self)?;
        Ok(Training::Round { state, tasks })
    }

    async fn finish(self, target: &Target) -> Result<Training> {
        let settings = train::complete(&self.sampler(target)?, self.settings.clone()).await?;
        Ok(Training::Done(Opaque::new(&settings)?))
    }
}

/// The first round, unless one node should train.
pub(super) async fn start(
    sampler: &Sampler<'_>,
    settings: &Settings,
    workers: usize,
) -> Result<Option<Training>> {
    let (target, rows) = (sampler.target, sampler.rows()?);
    let shape = Shape::of(target)?;
    let centroids = train::partition_count(sampler, settings).await?;
    let sample_size = rows.min(centroids * settings.sample_rate);
    let task_members = (target.memory_budget / COPIES / (4 * shape.dimension)).max(MAX_FLAT);
    // The rounds number the sample's rows, which very old manifests do not count.
    let is_counted = (target.dataset.fragments().iter()).all(|f| f.num_rows().is_some());
    let is_possible =
        kernels::supports(&shape.element) && !shape.multiple && is_counted && centroids <= rows;
    let is_wanted = settings.centroids.is_none() && settings.streaming_rate().is_none();
    if !is_possible || !is_wanted || centroids <= MAX_FLAT || sample_size <= task_members {
        return Ok(None);
    }

    // Groups differ in size, so an average one is to fill half a task.
    let count = (centroids.isqrt().max(2 * sample_size / task_members))
        .min(centroids / 4)
        .min(NO_GROUP.into());
    let size = train::sample_size(sampler, count, sample_size.min(count * SAMPLES_PER_GROUP))?;
    let sample = read(sampler, size, (0..size).collect()).await?;
    if sample.len() * 2 < size || sample.len() < count {
        return Ok(None);
    }
    let (metric, max_iters) = (sampler.metric, settings.max_iters);
    let groups = target.cores.start()?.run(move |stop: Stop<'_>| {
        let kmeans = kernels::kmeans(shape.dimension, metric, max_iters, stop);
        let groups = kmeans.train(&kernels::floats(&sample)?, count);
        Matrix::new(&kernels::vectors(groups.ok_or_else(stopped)?, &sample)?)
    });
    let groups = groups.await?;
    let workers = workers.min(count);
    let state = State {
        settings: settings.clone(),
        fragments: sampler.fragments.to_vec(),
        centroids,
        sample_size,
        task_members,
        workers,
        round: Round::Label { groups },
    };
    state.into_round(workers).map(Some)
}

pub(super) async fn run(target: &Target, state: &Opaque, task: usize) -> Result<Opaque> {
    let state: State = state.read()?;
    match &state.round {
        Round::Label { groups } => {
            let start = |task| task * state.sample_size / state.workers;
            let members = start(task)..start(task + 1);
            Opaque::new(&label(target, &state, groups, members).await?)
        }
        Round::Cluster { labels, tasks } => {
            let range = tasks.get(task).ok_or_else(malformed)?;
            Opaque::new(&cluster(target, &state, labels, range).await?)
        }
    }
}

async fn label(
    target: &Target,
    state: &State,
    groups: &Matrix,
    members: Range<usize>,
) -> Result<Labels> {
    let (sampler, threads) = (state.sampler(target)?, target.cores.start()?);
    let (groups, metric) = (groups.rows()?, sampler.metric);
    let prepare = move |stop: Stop<'_>| Assigner::new(&groups, metric, stop);
    let assigner = threads.run(prepare).await?;
    let label: Reducer<Vec<u8>> = Arc::new(move |vectors, kept| {
        let mut found = assigner.assign(&vectors)?.0.into_iter();
        let labels = kept.values().iter().flat_map(|is_kept| {
            let group = is_kept.then(|| found.next()).flatten();
            group.map_or(NO_GROUP, |group| group as u16).to_le_bytes()
        });
        Ok(labels.collect())
    });
    let labels = sampler.read_with(state.sample_size, members.collect(), 1, label);
    Ok(Labels(labels.await?.concat()))
}

/// Those of some members of a sample of `size` rows that an index would hold.
async fn read(
    sampler: &Sampler<'_>,
    size: usize,
    members: Vec<usize>,
) -> Result<FixedSizeListArray> {
    let keep: Reducer<_> = Arc::new(|vectors, _| Ok(vectors));
    let batches = sampler.read_with(size, members, 1, keep).await?;
    joined(batches, &Shape::of(sampler.target)?)
}

async fn cluster(
    target: &Target,
    state: &State,
    labels: &Labels,
    range: &GroupRange,
) -> Result<Matrix> {
    // A group that is too large for a task is subsampled.
    let steps = range.groups.iter();
    let steps: Vec<usize> = steps
        .map(|(members, centroids)| (members / state.task_members.max(*centroids)).max(1))
        .collect();
    let (mut seen, mut members, mut groups) = (vec![0_usize; steps.len()], Vec::new(), Vec::new());
    for (member, label) in labels.iter().enumerate() {
        let group = label.wrapping_sub(range.first);
        if let Some(seen) = seen.get_mut(group) {
            if seen.is_multiple_of(steps[group]) {
                members.push(member);
                groups.push(group);
            }
            *seen += 1;
        }
    }
    let sampler = state.sampler(target)?;
    let sample = read(&sampler, state.sample_size, members).await?;
    if sample.len() != groups.len() {
        return Err(malformed());
    }
    let (metric, max_iters) = (sampler.metric, state.settings.max_iters);
    let counts: Vec<usize> = range.groups.iter().map(|group| group.1).collect();
    let train = move |stop: Stop<'_>| {
        let (numbers, dimension) = (kernels::floats(&sample)?, sample.value_length() as usize);
        let kmeans = kernels::kmeans(dimension, metric, max_iters, stop);
        let centroids = kmeans.train_groups(&numbers, groups.into_iter(), &counts);
        Matrix::new(&kernels::vectors(centroids.ok_or_else(stopped)?, &sample)?)
    };
    target.cores.start()?.run(train).await
}

pub(super) async fn advance(
    target: &Target,
    state: &Opaque,
    results: Vec<Opaque>,
) -> Result<Training> {
    let mut state: State = state.read()?;
    let Round::Label { groups } = &state.round else {
        let parts = results.iter().map(|part| part.read::<Matrix>()?.rows());
        let parts = parts.collect::<Result<Vec<FixedSizeListArray>>>()?;
        let all = kernels::distinct(&joined(parts, &Shape::of(target)?)?)?;
        state.settings.centroids = Some(Matrix::new(&all)?);
        return state.finish(target).await;
    };
    let mut labels = Labels(Vec::new());
    for part in results {
        labels.0.extend(part.read::<Labels>()?.0);
    }
    let mut sizes = vec![0; groups.rows()?.len()];
    for label in labels.iter() {
        sizes.get_mut(label).into_iter().for_each(|size| *size += 1);
    }
    let members: usize = sizes.iter().sum();
    if members < state.centroids {
        return state.finish(target).await;
    }
    let most = state.task_members.min(members.div_ceil(state.workers));
    let (mut tasks, mut held) = (Vec::<GroupRange>::new(), usize::MAX);
    for (first, group) in sizes
        .iter()
        .copied()
        .zip(apportion(&sizes, state.centroids))
        .enumerate()
    {
        if group.1 > 0 && held.saturating_add(group.0) > most {
            tasks.push(GroupRange {
                first,
                groups: Vec::new(),
            });
            held = 0;
        }
        if let Some(range) = tasks.last_mut() {
            range.groups.push(group);
            held += group.0;
        }
    }
    let count = tasks.len();
    state.round = Round::Cluster { labels, tasks };
    state.into_round(count)
}

fn malformed() -> Error {
    Error::invalid("the draft is malformed")
}
