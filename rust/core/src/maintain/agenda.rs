//! Looks at a table and its indexes, and settles what a run does. It writes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use lance::Dataset;
use lance::dataset::optimize::CompactionOptions;
use lance_table::format::Fragment;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::indexes::{self, KeptIndex};
use super::policy::{Piece, Shape};
use super::receipts::Earlier;
use super::report::{Compacted, Maintained};
use super::request::{Maintenance, Settings};
use super::rewrite::{Rewritten, physical_rows, stored_bytes};
use crate::base::error::Result;
use crate::build::planning::Order;
use crate::job::Context;
use crate::table::sound_segments::SoundSegments;
use crate::table::{self, fragments};

/// Fragments of wide rows are full at this size, however few rows they have.
const TARGET_BYTES: u64 = 8 << 30;
/// After this many setbacks a run gives up compacting, so that the indexes are kept all the same.
const MOST_SETBACKS: u32 = 3;

/// What all rounds of a run share.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Agenda {
    pub id: Uuid,
    pub table: String,
    pub settings: Settings,
    /// The version that was looked at, and the first ids that it had not given out.
    pub version: u64,
    pub next_row_id: u64,
    pub next_fragment_id: u32,
    /// For the indexes that have work. They name fragments by the ids from before the compaction.
    pub orders: Vec<(String, Order)>,
    /// The journals of those indexes, and of the others that the run keeps.
    pub busy_journals: Vec<Uuid>,
    pub idle_journals: Vec<Uuid>,
    /// The segments that this run has had to examine, and that later runs need not.
    pub sound: SoundSegments,
    /// As a dry run gives it.
    pub forecast: Maintained,
}

/// The compaction of a run.
#[derive(Default)]
pub(super) struct Rewrites {
    /// The old fragments of each task.
    pub groups: Vec<Vec<u32>>,
    /// What earlier runs finished.
    pub done: Vec<Rewritten>,
}

pub(super) async fn draw_up(
    context: &Context,
    request: &Maintenance,
) -> Result<(Agenda, Rewrites)> {
    let dataset = context.table().latest_writable().await?;
    let mut settings = Settings::of(request, &dataset)?;
    let names = match &request.indexes {
        None => None,
        Some(names) => {
            for name in names {
                table::existing_index(&dataset, name).await?;
            }
            Some(BTreeSet::from_iter(names.iter().map(String::as_str)))
        }
    };
    let mut surveyed =
        indexes::survey_all(context, &dataset, names.as_ref(), settings.retrains).await?;
    if (request.contested_since()).is_some_and(|since| surveyed.yield_to_writer_since(since)) {
        settings.start_yielding();
    }
    let earlier = match request.dry_run || !settings.compacts {
        true => Earlier::default(),
        false => Earlier::read(&dataset, settings.journal).await?,
    };
    let setbacks = earlier.setbacks.fragments;
    let (shape, rewrites) = choose(
        &dataset,
        &settings,
        &surveyed.kept,
        &surveyed.frozen,
        earlier,
    );

    let rewritten = shape.pieces.iter().filter(|piece| piece.is_rewritten);
    let moved = rewritten.fold(RoaringBitmap::new(), |all, piece| all | &piece.sources);
    let mut agenda = Agenda {
        id: Uuid::new_v4(),
        table: context.table().uri()?,
        version: dataset.version_id(),
        next_row_id: dataset.manifest().next_row_id,
        next_fragment_id: (dataset.manifest().max_fragment_id()).map_or(0, |id| id as u32 + 1),
        orders: Vec::new(),
        busy_journals: Vec::new(),
        idle_journals: Vec::new(),
        sound: newly_sound(&dataset, &surveyed.kept),
        forecast: Maintained {
            dry_run: request.dry_run,
            version: dataset.version_id(),
            fragments_before: dataset.count_fragments(),
            indexes: surveyed.skipped,
            ..Maintained::default()
        },
        settings,
    };
    let mut compaction = forecast(&dataset, &shape)?;
    compaction.fragments_skipped = setbacks;
    agenda.forecast.set_compaction(compaction);
    for (index, planned) in surveyed.kept.iter().zip(&shape.indexes) {
        let (report, order) = index.order(planned, &moved);
        match order {
            None => agenda.idle_journals.push(index.journal()),
            Some(mut order) => {
                order.yields = agenda.settings.yields;
                agenda.busy_journals.push(index.journal());
                agenda.orders.push((report.name.clone(), order));
            }
        }
        agenda.forecast.indexes.push(report);
    }
    (agenda.forecast.indexes).sort_by(|a, b| a.name.cmp(&b.name));
    Ok((agenda, rewrites))
}

/// After a setback only finished rewrites go on, so each start has less to lose than the one before.
fn choose(
    dataset: &Dataset,
    settings: &Settings,
    indexes: &[KeptIndex],
    frozen: &RoaringBitmap,
    earlier: Earlier,
) -> (Shape, Rewrites) {
    let Earlier {
        rewrites: mut finished,
        setbacks,
    } = earlier;
    let may_compact = settings.compacts && setbacks.count == 0;
    let piece = |fragment: &Fragment| Piece {
        is_movable: may_compact && !frozen.contains(fragment.id as u32),
        ..piece_of(fragment, &settings.compaction)
    };
    let mut shape = Shape {
        pieces: dataset.fragments().iter().map(piece).collect(),
        indexes: indexes.iter().map(KeptIndex::shape).collect(),
        target_rows: settings.compaction.target_rows_per_fragment as u64,
    };
    finished.retain(|it| setbacks.count < MOST_SETBACKS && it.source_ids().is_disjoint(frozen));
    shape.rewrite(&Vec::from_iter(finished.iter().map(Rewritten::source_ids)));
    shape.settle();

    let mut rewrites = Rewrites::default();
    for piece in shape.pieces.iter().filter(|piece| piece.is_rewritten) {
        let is_same = |it: &Rewritten| it.sources.iter().map(|it| it.id).eq(&piece.sources);
        match finished.iter().position(is_same) {
            Some(nth) => rewrites.done.push(finished.swap_remove(nth)),
            None => rewrites.groups.push(piece.sources.iter().collect()),
        }
    }
    (shape, rewrites)
}

fn newly_sound(dataset: &Dataset, indexes: &[KeptIndex]) -> SoundSegments {
    let (known, mut sound) = (
        SoundSegments::of(dataset.manifest()),
        SoundSegments::default(),
    );
    for segment in indexes.iter().flat_map(KeptIndex::sound_segments) {
        if known.if_unchanged(segment).is_none() {
            sound.add(segment, dataset.manifest().next_row_id);
        }
    }
    sound
}

fn piece_of(fragment: &Fragment, options: &CompactionOptions) -> Piece {
    let (rows, all_rows) = (fragments::size(fragment), physical_rows(fragment));
    let deleted = all_rows.saturating_sub(rows);
    let has_many_deleted = options.materialize_deletions
        && deleted as f32 > all_rows as f32 * options.materialize_deletions_threshold;
    let most_overlays = options.max_overlays_per_fragment.unwrap_or(usize::MAX);
    let share_of_target = live_bytes(fragment) as f64 / TARGET_BYTES as f64;
    Piece {
        sources: RoaringBitmap::from([fragment.id as u32]),
        rows,
        weight: rows.max((share_of_target * options.target_rows_per_fragment as f64) as u64),
        waste: match fragment.overlays.len() > most_overlays {
            true => all_rows,
            false => u64::from(has_many_deleted) * deleted,
        },
        ..Piece::default()
    }
}

fn live_bytes(fragment: &Fragment) -> u64 {
    let share = fragments::size(fragment) as f64 / physical_rows(fragment).max(1) as f64;
    (stored_bytes(fragment) as f64 * share) as u64
}

fn forecast(dataset: &Arc<Dataset>, shape: &Shape) -> Result<Compacted> {
    let mut all = Compacted::default();
    for piece in shape.pieces.iter().filter(|piece| piece.is_rewritten) {
        let old = fragments::select(dataset, &Vec::from_iter(&piece.sources))?;
        all.add(&Compacted {
            fragments_removed: old.len(),
            fragments_added: (piece.rows / shape.target_rows).max(1) as usize,
            fragments_skipped: 0,
            rows_read: old.iter().map(physical_rows).sum(),
            rows_written: piece.rows,
            bytes_read: old.iter().map(stored_bytes).sum(),
            bytes_written: old.iter().map(live_bytes).sum(),
        });
    }
    Ok(all)
}
