//! Chooses what a refresh or an optimization builds.
//!
//! Both build from the table's rows, also where they join segments. That spreads over workers like
//! any build, and leaves deleted and superseded rows behind.

use std::collections::BTreeMap;
use std::sync::Arc;

use lance::Dataset;
use lance_table::format::IndexMetadata;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::intent::{BuildOptions, Intent};
use super::journal_id;
use super::sizing::Sizing;
use super::tiers::arrange;
use crate::base::error::Result;
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::build::plan::Change;
use crate::build::request::Upkeep;
use crate::health::{self, Fitness, Health};
use crate::job::Context;
use crate::kinds::{Kind, target_of};
use crate::table::Target;
use crate::table::fragments::{self, representative};

/// Stands for the request in the name of an [`Order`]'s journal.
pub(super) const ORDERED: &str = "maintain";

/// The state of an index, for a caller who chooses by itself what to build.
pub(crate) struct Survey {
    pub kind: Kind,
    pub target: Target,
    pub segments: Vec<IndexMetadata>,
    /// Those that cover live fragments, and need not be rebuilt.
    pub staying: Vec<(Uuid, Fitness)>,
    /// Whether the model should be trained again, at the price of rebuilding every segment.
    pub has_drifted: bool,
    /// Whether it may be, where every segment is rebuilt anyway.
    pub may_retrain: bool,
    pub is_damaged: bool,
    /// The most rows for one segment.
    pub segment_rows: u64,
    /// The journal of every [`Order`] for this index.
    pub journal: Uuid,
}

/// What such a caller has chosen.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    /// The fragments of each new segment.
    pub groups: Vec<Vec<u32>>,
    pub kept: Vec<Uuid>,
    pub retired: Vec<Uuid>,
    pub retrain: bool,
    /// Whether it has a journal apart from that of other orders.
    pub yields: bool,
}

impl Order {
    /// The next best order where there are too few rows to train on, if there is one.
    pub(super) fn without_training(mut self) -> Option<Self> {
        if self.groups.is_empty() {
            return None;
        }
        if !std::mem::take(&mut self.retrain) {
            self.groups.clear();
            self.kept.append(&mut self.retired);
        }
        Some(self)
    }
}

/// A committed index in one version.
struct Index {
    kind: Kind,
    target: Target,
    segments: Vec<IndexMetadata>,
    health: Health,
    sizing: Sizing,
}

impl Index {
    async fn open(context: &Context, dataset: Arc<Dataset>, name: &str) -> Result<Self> {
        let segments = health::readable_index(&dataset, name).await?;
        let (kind, target) = target_of(context, &dataset, representative(&dataset, &segments))?;
        Ok(Self {
            health: Health::of(kind, &target, &segments).await?,
            sizing: Sizing::of(kind, &target).await?,
            kind,
            target,
            segments,
        })
    }

    async fn staying(&self) -> Result<Vec<(&IndexMetadata, Fitness)>> {
        let mut staying = Vec::new();
        for segment in &self.segments {
            if !fragments::coverage(&self.target.dataset, [segment]).is_empty() {
                let fitness = self.health.fitness(segment).await?;
                staying.extend((fitness != Fitness::MustBeRebuilt).then_some((segment, fitness)));
            }
        }
        Ok(staying)
    }

    async fn may_retrain(&self) -> Result<bool> {
        match self.health.template() {
            Some(template) => self.kind.family.may_retrain(&self.target, template).await,
            None => Ok(true),
        }
    }

    async fn has_drifted(&self) -> Result<bool> {
        let mut readable = self.segments.clone();
        readable.retain(|it| (self.health.damage.get(&it.uuid)).is_none_or(|it| it.is_readable));
        self.kind.family.has_drifted(&self.target, &readable).await
    }

    /// The index's own settings, without its model if there are `retraining` options.
    async fn settings(&self, retraining: Option<BTreeMap<String, String>>) -> Result<Opaque> {
        let Self { kind, target, .. } = self;
        if let (Some(template), None) = (self.health.template(), &retraining) {
            return kind.family.adopt(target, template).await;
        }
        let mut own = self.health.options().await?;
        own.extend(retraining.into_iter().flatten());
        let mut own = Options::new(own)?;
        let settings = kind.family.configure(target, &mut own)?;
        own.finish(format_args!("a {} index", kind.name))?;
        Ok(settings)
    }
}

/// Reads only. Refuses, as bad input, an index whose settings new segments cannot have.
pub(crate) async fn survey(context: &Context, dataset: Arc<Dataset>, name: &str) -> Result<Survey> {
    let index = Index::open(context, dataset, name).await?;
    let staying = index.staying().await?.into_iter();
    let staying = Vec::from_iter(staying.map(|(segment, fitness)| (segment.uuid, fitness)));
    index.settings(None).await?;
    Ok(Survey {
        is_damaged: !index.health.damage.is_empty(),
        journal: journal_id(&index.target, &json!([ORDERED]))?,
        staying,
        has_drifted: index.has_drifted().await?,
        may_retrain: index.may_retrain().await?,
        segment_rows: index.sizing.segment_rows,
        kind: index.kind,
        target: index.target,
        segments: index.segments,
    })
}

/// Takes the order as it is, but for fragments that have left the table and groups that are too
/// large for one segment.
pub(super) async fn ordered(
    context: &Context,
    dataset: Arc<Dataset>,
    name: &str,
    order: &Order,
) -> Result<Intent> {
    let index = Index::open(context, dataset, name).await?;
    let mut groups = Vec::new();
    for mut ids in order.groups.iter().cloned() {
        ids.retain(|id| index.target.dataset.fragment_bitmap().contains(*id));
        ids.sort_unstable();
        groups.extend(index.sizing.segments(&index.target, &ids, None)?);
    }
    let family = index.kind.family;
    let retraining = match index.health.template() {
        _ if !order.retrain => None,
        Some(template) => Some(family.unrecorded_options(&index.target, template).await?),
        None => Some(BTreeMap::new()),
    };
    Ok(Intent {
        settings: index.settings(retraining).await?,
        kind: index.kind,
        target: index.target,
        build: BuildOptions::default(),
        sizing: index.sizing,
        groups,
        has_chosen_groups: true,
        change: change(order.kept.clone(), order.retired.clone()),
        uuid: None,
        identity: match order.yields {
            true => json!([ORDERED, "yielding"]),
            false => json!([ORDERED]),
        },
    })
}

pub(super) async fn refresh(
    context: &Context,
    dataset: Arc<Dataset>,
    request: Upkeep,
) -> Result<Intent> {
    intent(context, dataset, request, false).await
}

pub(super) async fn optimize(
    context: &Context,
    dataset: Arc<Dataset>,
    request: Upkeep,
) -> Result<Intent> {
    intent(context, dataset, request, true).await
}

async fn intent(
    context: &Context,
    dataset: Arc<Dataset>,
    request: Upkeep,
    optimizing: bool,
) -> Result<Intent> {
    let verb = if optimizing { "optimize" } else { "refresh" };
    let mut options = Options::new(request.options)?;
    let identity = json!([verb, options.remaining()]);
    let build = BuildOptions::take(&mut options)?;
    let retrain = match optimizing {
        true => options.choice("retrain", &["true", "false", "auto"])?,
        false => None,
    };
    let overrides = options.remaining().clone();
    if retrain != Some("true") {
        options.finish(format_args!("{verb}, which keeps the index's own options"))?;
    }

    let index = Index::open(context, dataset, &request.name).await?;
    let (target, sizing) = (&index.target, index.sizing);
    let may_retrain = retrain == Some("auto") && index.may_retrain().await?;
    let must_retrain = retrain == Some("true") || (may_retrain && index.has_drifted().await?);
    let mut staying = match must_retrain || (optimizing && build.segments.is_some()) {
        true => Vec::new(),
        false => index.staying().await?,
    };
    let joins_up_to = optimizing.then_some(sizing.segment_rows);
    let (mut kept, mut to_build) = arrange(target, staying.iter().map(|it| it.0), joins_up_to)?;
    if !to_build.is_empty() {
        staying.retain(|(_, fitness)| *fitness != Fitness::Outdated);
        (kept, to_build) = arrange(target, staying.iter().map(|it| it.0), joins_up_to)?;
    }
    let mut groups = Vec::new();
    for ids in to_build {
        groups.extend(sizing.segments(target, &ids, build.segments)?);
    }
    // Where no segment stays, none holds the index to its old model.
    let retrains = must_retrain || (may_retrain && kept.is_empty());
    let mut retired: Vec<Uuid> = index.segments.iter().map(|segment| segment.uuid).collect();
    retired.retain(|uuid| !kept.contains(uuid));
    Ok(Intent {
        settings: index.settings(retrains.then_some(overrides)).await?,
        kind: index.kind,
        target: index.target,
        build,
        sizing,
        groups,
        has_chosen_groups: build.segments.is_some(),
        change: change(kept, retired),
        uuid: None,
        identity,
    })
}

fn change(mut kept: Vec<Uuid>, mut retired: Vec<Uuid>) -> Change {
    kept.sort();
    retired.sort();
    Change::Upkeep { kept, retired }
}
