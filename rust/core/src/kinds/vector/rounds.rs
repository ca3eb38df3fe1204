//! Trains IVF centroids in tasks, where their sample is too large for one.
//!
//! The driver finds coarse groups in a small sample. In the first round, tasks read the large
//! sample and say which group each member is in. In the second, each task reads the members of a
//! few groups and runs all iterations of k-means for those groups' share of the centroids. So
//! there are two barriers in all, and no vectors pass through the driver.

use std::ops::Range;

use arrow::array::{Array, AsArray, FixedSizeListArray};
use arrow::compute::concat;
use lance_indexer_kernels::Stop;
use lance_indexer_kernels::kmeans::{MOST_FLAT, shares};
use serde::{Deserialize, Serialize};

use super::kernels::{self, Assigner};
use super::matrix::Matrix;
use super::sample::Source;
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
    Label { groups: Matrix },
    Cluster { labels: Labels, tasks: Vec<Share> },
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
struct Share {
    first: usize,
    /// Each group's members and centroids.
    groups: Vec<(usize, usize)>,
}

impl State {
    fn source<'a>(&'a self, target: &'a Target) -> Result<Source<'a>> {
        Ok(Source {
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
        let settings = train::complete(&self.source(target)?, self.settings.clone()).await?;
        Ok(Training::Done(Opaque::new(&settings)?))
    }
}

/// The first round, unless one node should train.
pub(super) async fn start(
    source: &Source<'_>,
    settings: &Settings,
    workers: usize,
) -> Result<Option<Training>> {
    let (target, rows) = (source.target, source.rows()?);
    let shape = Shape::of(target)?;
    let centroids = train::partition_count(settings, rows)?;
    let sample_size = rows.min(centroids * settings.sample_rate);
    let task_members = (target.memory_budget / COPIES / (4 * shape.dimension)).max(MOST_FLAT);
    let is_possible = kernels::take(&shape.element) && source.can_read()? && centroids <= rows;
    let is_wanted = settings.centroids.is_none() && settings.streams().is_none();
    if !is_possible || !is_wanted || centroids <= MOST_FLAT || sample_size <= task_members {
        return Ok(None);
    }

    // Groups differ in size, so an average one is to fill half a task.
    let count = (centroids.isqrt().max(2 * sample_size / task_members))
        .min(centroids / 4)
        .min(NO_GROUP.into());
    let size = sample_size.min(count * SAMPLES_PER_GROUP);
    let (sample, _) = source.read(size, 0..size).await?;
    if sample.len() * 2 < size || sample.len() < count {
        return Ok(None);
    }
    let (metric, max_iters) = (source.metric, settings.max_iters);
    let groups = target.cores.start()?.run(move |stop: Stop<'_>| {
        let kmeans = kernels::kmeans(shape.dimension, metric, max_iters, stop);
        let groups = kmeans.train(&kernels::floats(&sample)?, count);
        Matrix::new(&kernels::vectors(groups.ok_or_else(stopped)?, &sample)?)
    });
    let groups = groups.await?;
    let workers = workers.min(count);
    let state = State {
        settings: settings.clone(),
        fragments: source.fragments.to_vec(),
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
            let share = tasks.get(task).ok_or_else(malformed)?;
            Opaque::new(&cluster(target, &state, labels, share).await?)
        }
    }
}

async fn label(
    target: &Target,
    state: &State,
    groups: &Matrix,
    members: Range<usize>,
) -> Result<Labels> {
    let (source, threads) = (state.source(target)?, target.cores.start()?);
    let assigner = std::sync::Arc::new(Assigner::new(&groups.rows()?, source.metric)?);
    let mut labels = Vec::with_capacity(2 * members.len());
    for first in members.clone().step_by(state.task_members) {
        let some = first..members.end.min(first + state.task_members);
        let ((vectors, kept), assigner) = (
            source.read(state.sample_size, some).await?,
            assigner.clone(),
        );
        let (found, _) = (threads.clone().run(move |_| assigner.assign(&vectors))).await?;
        let mut found = found.into_iter();
        for is_kept in kept.values() {
            let group = is_kept.then(|| found.next()).flatten();
            labels.extend(group.map_or(NO_GROUP, |group| group as u16).to_le_bytes());
        }
    }
    Ok(Labels(labels))
}

async fn cluster(target: &Target, state: &State, labels: &Labels, share: &Share) -> Result<Matrix> {
    // A group that is too large for a task is thinned out.
    let steps = share.groups.iter();
    let steps: Vec<usize> = steps
        .map(|(members, centroids)| (members / state.task_members.max(*centroids)).max(1))
        .collect();
    let (mut seen, mut members, mut groups) = (vec![0_usize; steps.len()], Vec::new(), Vec::new());
    for (member, label) in labels.iter().enumerate() {
        let group = label.wrapping_sub(share.first);
        if let Some(seen) = seen.get_mut(group) {
            if seen.is_multiple_of(steps[group]) {
                members.push(member);
                groups.push(group);
            }
            *seen += 1;
        }
    }
    let source = state.source(target)?;
    let (sample, _) = source.read(state.sample_size, members.into_iter()).await?;
    if sample.len() != groups.len() {
        return Err(malformed());
    }
    let (metric, max_iters) = (source.metric, state.settings.max_iters);
    let counts: Vec<usize> = share.groups.iter().map(|group| group.1).collect();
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
        let all = concat(
            &parts
                .iter()
                .map(|part| part as &dyn Array)
                .collect::<Vec<_>>(),
        )?;
        let all = kernels::distinct(all.as_fixed_size_list())?;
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
    let (mut tasks, mut held) = (Vec::<Share>::new(), usize::MAX);
    for (first, group) in sizes
        .iter()
        .copied()
        .zip(shares(&sizes, state.centroids))
        .enumerate()
    {
        if group.1 > 0 && held.saturating_add(group.0) > most {
            tasks.push(Share {
                first,
                groups: Vec::new(),
            });
            held = 0;
        }
        if let Some(share) = tasks.last_mut() {
            share.groups.push(group);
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
