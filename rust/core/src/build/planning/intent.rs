//! A request that has been checked against the table.

use std::sync::Arc;

use lance::Dataset;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::sizing::Sizing;
use super::{PlanRequest, create, upkeep};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::build::plan::Change;
use crate::build::request::Request;
use crate::family::Parallelism;
use crate::job::Context;
use crate::kinds::Kind;
use crate::table::{Target, fragments};

/// The options that every kind takes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct BuildOptions {
    pub segments: Option<usize>,
    pub partitions: Option<usize>,
    pub engine_sorts: bool,
}

impl BuildOptions {
    pub fn take(options: &mut Options) -> Result<Self> {
        Ok(Self {
            segments: options.number("num_segments", 1..=limits::SEGMENTS)?,
            partitions: options.number("build_partitions", 1..=limits::PARTITIONS.most)?,
            engine_sorts: options.choice("sort", &["native", "engine"])? == Some("engine"),
        })
    }
}

pub(super) struct Intent {
    pub kind: Kind,
    pub target: Target,
    /// Perhaps not trained yet.
    pub settings: Opaque,
    pub build: BuildOptions,
    pub sizing: Sizing,
    /// The fragments of each segment to build. An empty group gives an empty index.
    pub groups: Vec<Vec<u32>>,
    /// Whether the caller chose how many those are, and must get no more.
    pub has_chosen_groups: bool,
    pub change: Change,
    pub uuid: Option<Uuid>,
    /// All of the request that tells it from another one.
    pub identity: serde_json::Value,
}

impl Intent {
    pub async fn of(context: &Context, latest: &Arc<Dataset>, asked: &PlanRequest) -> Result<Self> {
        let (name, latest) = (asked.request.index_name(), latest.clone());
        let intent = match (&asked.order, asked.request.clone()) {
            (Some(order), _) => upkeep::ordered(context, latest, name, order).await?,
            (None, Request::Create(config)) => create::intent(context, latest, config).await?,
            (None, Request::Refresh(index)) => upkeep::refresh(context, latest, index).await?,
            (None, Request::Optimize(index)) => upkeep::optimize(context, latest, index).await?,
        };
        intent.check_sort(asked.engine_can_sort)?;
        Ok(intent)
    }

    fn check_sort(&self, engine_can_sort: bool) -> Result<()> {
        if !self.build.engine_sorts {
            return Ok(());
        }
        let sorted = self.kind.family.key_schema(&self.target);
        sorted.map_err(|error| error.at("option sort cannot be 'engine'"))?;
        match engine_can_sort {
            true => Ok(()),
            false => Err(Error::invalid(
                "sort=engine needs an engine that sorts, such as Spark or Flink, and a request for \
                 one index; leave the option out to sort natively",
            )),
        }
    }

    pub fn settings_digest(&self) -> Result<u64> {
        Ok(xxh3_64(&serde_json::to_vec(&self.settings)?))
    }

    /// How many of the `offered` workers some fragments are worth.
    pub fn workers(&self, context: &Context, ids: &[u32], offered: usize) -> Result<usize> {
        let rows = fragments::live_rows(&self.target.dataset, ids)?;
        Ok(self.sizing.workers(rows, offered, context.cores.count))
    }

    /// Each new segment's share of the workers, by its rows, and of the partitions.
    pub fn parallelism(&self, context: &Context, groups: &[Vec<u32>]) -> Result<Vec<Parallelism>> {
        let rows = |ids: &[u32]| fragments::live_rows(&self.target.dataset, ids);
        let all_rows = rows(&groups.concat())?.max(1);
        // A kind may make up to eight partitions for each worker.
        let offered = context.workers.min(limits::PARTITIONS.most / 8) as u64;
        let share = |ids: &Vec<u32>| {
            let offered = ((rows(ids)? * offered + all_rows / 2) / all_rows).max(1);
            Ok(Parallelism {
                workers: self.workers(context, ids, offered as usize)?,
                partitions: match self.kind.family.merges(&self.target) {
                    true => self
                        .build
                        .partitions
                        .map(|all| all.div_ceil(self.groups.len())),
                    false => Some(1),
                },
                engine_sorts: self.build.engine_sorts,
            })
        };
        groups.iter().map(share).collect()
    }
}
