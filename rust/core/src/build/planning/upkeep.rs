//! Chooses what a refresh or an optimization builds.
//!
//! Both build from the table's rows, also where they join segments. That spreads over workers like
//! any build, and leaves deleted and superseded rows behind.

use std::sync::Arc;

use lance::Dataset;
use lance_table::format::IndexMetadata;
use serde_json::json;
use uuid::Uuid;

use super::{BuildOptions, Intent, SEGMENT_ROWS, into_segments};
use crate::base::error::Result;
use crate::base::options::Options;
use crate::build::plan::Change;
use crate::build::request::Upkeep;
use crate::health::{self, Fitness, Health};
use crate::job::Context;
use crate::kinds::target_of;
use crate::table::Target;
use crate::table::fragments::{self, representative};

/// Optimizing leaves each segment more than this many times as large as the next.
const TIER_RATIO: u64 = 2;

/// Which segments to rebuild, besides those that no longer hold.
#[derive(Clone, Copy, PartialEq)]
enum Joining {
    None,
    ByTier,
    All,
}

/// Neighbouring fragments that are one segment now, or are to become one.
struct Group {
    fragments: Vec<u32>,
    rows: u64,
    /// The segment that serves them and can stay.
    kept: Option<Uuid>,
}

impl Group {
    fn append(&mut self, next: Self) {
        self.fragments.extend(next.fragments);
        self.rows += next.rows;
        self.kept = None;
    }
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
    let segments = health::readable_index(&dataset, &request.name).await?;
    let sample = representative(&dataset, &segments);
    let (kind, target) = target_of(context, &dataset, sample)?;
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

    let joining = match optimizing {
        false => Joining::None,
        true if retrain == Some("true") || build.segments.is_some() => Joining::All,
        true => Joining::ByTier,
    };
    let health = Health::of(kind, &target, &segments).await?;
    let mut staying = Vec::new();
    for segment in segments.iter().filter(|_| joining != Joining::All) {
        if !fragments::coverage(&dataset, [segment]).is_empty() {
            staying.push((segment, health.fitness(context.table(), segment).await?));
        }
    }
    staying.retain(|(_, fitness)| *fitness != Fitness::MustBeRebuilt);
    let mut arranged = arrange(&target, &staying, joining)?;
    if arranged.iter().any(|group| group.kept.is_none()) {
        staying.retain(|(_, fitness)| *fitness != Fitness::Outdated);
        arranged = arrange(&target, &staying, joining)?;
    }
    let (mut groups, mut kept) = (Vec::new(), Vec::new());
    for mut group in arranged {
        group.fragments.sort_unstable();
        match group.kept {
            Some(uuid) => kept.push(uuid),
            None => groups.extend(into_segments(&target, &group.fragments, build.segments)?),
        }
    }
    // Where no segment stays, none holds the index to its old model.
    let adopted = match (health.template(), retrain) {
        (_, Some("true")) => None,
        (Some(template), Some("auto"))
            if kept.is_empty() && kind.family.may_retrain(&target, template).await? =>
        {
            None
        }
        (template, _) => template,
    };
    let settings = match adopted {
        Some(template) => kind.family.adopt(&target, template).await?,
        None => {
            let mut own = health.options().await?;
            own.extend(overrides);
            let mut own = Options::new(own)?;
            let settings = kind.family.configure(&target, &mut own)?;
            own.finish(format_args!("a {} index", kind.name))?;
            settings
        }
    };
    let mut retired: Vec<Uuid> = segments.iter().map(|segment| segment.uuid).collect();
    retired.retain(|uuid| !kept.contains(uuid));
    retired.sort();
    kept.sort();
    Ok(Intent {
        kind,
        target,
        settings,
        build,
        groups,
        change: Change::Upkeep { kept, retired },
        uuid: None,
        identity,
    })
}

/// The table's fragments in order, as the index's segments will stand.
fn arrange(
    target: &Target,
    staying: &[(&IndexMetadata, Fitness)],
    joining: Joining,
) -> Result<Vec<Group>> {
    let dataset = &target.dataset;
    let mut to_build = dataset.fragment_bitmap().as_ref().clone();
    let mut pieces = Vec::new();
    for (segment, _) in staying {
        let covered = fragments::coverage(dataset, [*segment]);
        to_build -= &covered;
        let fragments: Vec<u32> = covered.iter().collect();
        pieces.push(Group {
            rows: fragments::live_rows(dataset, &fragments)?,
            fragments,
            kept: Some(segment.uuid),
        });
    }
    let unserved = dataset.fragments().iter();
    let unserved = unserved.filter(|fragment| to_build.contains(fragment.id as u32));
    pieces.extend(unserved.map(|fragment| Group {
        fragments: vec![fragment.id as u32],
        rows: fragments::size(fragment),
        kept: None,
    }));
    pieces.sort_by_key(|piece| piece.fragments[0]);

    let groups = join_while(pieces, |a, b| a.kept.is_none() && b.kept.is_none());
    Ok(join_while(groups, |a, b| {
        joining == Joining::ByTier
            && a.rows <= TIER_RATIO * b.rows
            && a.rows + b.rows <= SEGMENT_ROWS
    }))
}

/// Joins each group to the one before it, and that to its own, for as long as `joins` says so.
fn join_while(groups: Vec<Group>, joins: impl Fn(&Group, &Group) -> bool) -> Vec<Group> {
    let mut joined: Vec<Group> = Vec::new();
    for mut group in groups {
        while let Some(mut before) = joined.pop_if(|before| joins(before, &group)) {
            before.append(group);
            group = before;
        }
        joined.push(group);
    }
    joined
}
