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
use crate::health::superseded;
use crate::job::Context;
use crate::kinds::{Kind, target_of};
use crate::table::fragments::{self, representative};
use crate::table::{self, Target};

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
struct Stretch {
    fragments: Vec<u32>,
    rows: u64,
    /// The segment that serves them and can stay.
    kept: Option<Uuid>,
}

impl Stretch {
    fn absorb(&mut self, next: Self) {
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
    let segments = table::existing_index(&dataset, &request.name).await?;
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
    let (mut groups, mut kept) = (Vec::new(), Vec::new());
    for mut stretch in stretches(context, kind, &target, &segments, joining).await? {
        stretch.fragments.sort_unstable();
        match stretch.kept {
            Some(uuid) => kept.push(uuid),
            None => groups.extend(into_segments(&target, &stretch.fragments, build.segments)?),
        }
    }
    // Where no segment stays, none holds the index to its old model.
    let settings = if retrain == Some("true") || (retrain == Some("auto") && kept.is_empty()) {
        let mut own = kind.family.options_of(&target, sample).await?;
        own.extend(overrides);
        let mut own = Options::new(own)?;
        let settings = kind.family.configure(&target, &mut own)?;
        own.finish(format_args!("a {} index", kind.name))?;
        settings
    } else {
        kind.family.adopt(&target, sample).await?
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
async fn stretches(
    context: &Context,
    kind: Kind,
    target: &Target,
    segments: &[IndexMetadata],
    joining: Joining,
) -> Result<Vec<Stretch>> {
    let dataset = &target.dataset;
    let mut to_build = dataset.fragment_bitmap().as_ref().clone();
    let mut pieces = Vec::new();
    for segment in segments.iter().filter(|_| joining != Joining::All) {
        let covered = fragments::coverage(dataset, [segment]);
        if !covered.is_empty()
            && covered.is_subset(&to_build)
            && superseded::can_stay(context.table(), kind, target, segment, segments).await?
        {
            to_build -= &covered;
            let fragments: Vec<u32> = covered.iter().collect();
            pieces.push(Stretch {
                rows: fragments::live_rows(dataset, &fragments)?,
                fragments,
                kept: Some(segment.uuid),
            });
        }
    }
    let unserved = dataset.fragments().iter();
    let unserved = unserved.filter(|fragment| to_build.contains(fragment.id as u32));
    pieces.extend(unserved.map(|fragment| Stretch {
        fragments: vec![fragment.id as u32],
        rows: fragments::size(fragment),
        kept: None,
    }));
    pieces.sort_by_key(|piece| piece.fragments[0]);

    let stretches = join_while(pieces, |a, b| a.kept.is_none() && b.kept.is_none());
    Ok(join_while(stretches, |a, b| {
        joining == Joining::ByTier
            && a.rows <= TIER_RATIO * b.rows
            && a.rows + b.rows <= SEGMENT_ROWS
    }))
}

/// Joins each stretch to the one before it, and that to its own, for as long as `joins` says so.
fn join_while(stretches: Vec<Stretch>, joins: impl Fn(&Stretch, &Stretch) -> bool) -> Vec<Stretch> {
    let mut joined: Vec<Stretch> = Vec::new();
    for mut stretch in stretches {
        while let Some(mut before) = joined.pop_if(|before| joins(before, &stretch)) {
            before.absorb(stretch);
            stretch = before;
        }
        joined.push(stretch);
    }
    joined
}
