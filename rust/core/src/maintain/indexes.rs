//! A table's indexes as a run sees them: those that it keeps, and those that it must leave alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lance::Dataset;
use lance_table::format::overlay::TOMBSTONE_FIELD_ID;
use lance_table::format::{DataFile, IndexMetadata};
use lance_table::system_index::frag_reuse::FRAG_REUSE_INDEX_NAME;
use lance_table::system_index::frag_reuse::metadata::is_tagged;
use lance_table::system_index::is_system_index;
use roaring::RoaringBitmap;
use uuid::Uuid;

use super::policy;
use super::report::{IndexAction, MaintainedIndex};
use crate::base::concurrent::read_each;
use crate::base::error::{Error, ErrorKind, Result};
use crate::build::planning::Order;
use crate::build::planning::upkeep::{Survey, survey};
use crate::health::Fitness;
use crate::health::listing::IndexState;
use crate::job::Context;
use crate::kinds::Kind;
use crate::table::deferred_remaps::DeferredRemaps;
use crate::table::{self, fragments};

#[derive(Default)]
pub(super) struct Surveyed {
    pub kept: Vec<KeptIndex>,
    pub skipped: Vec<MaintainedIndex>,
    /// The fragments under the skipped ones.
    pub frozen: RoaringBitmap,
}

pub(super) struct KeptIndex {
    survey: Survey,
    /// The live rows of each segment.
    rows: BTreeMap<Uuid, u64>,
    may_retrain: bool,
    /// The fragments that are left to another writer.
    left_out: RoaringBitmap,
}

impl Surveyed {
    /// Gives whether another writer has added segments since that time. Such a writer, like a sink,
    /// joins its newest segments faster than this run could commit. So of its indexes, the run keeps
    /// to the segments that have lasted.
    pub fn yield_to_writer_since(&mut self, millis: i64) -> bool {
        let is_new = |it: &IndexMetadata| {
            it.created_at
                .is_some_and(|at| at.timestamp_millis() >= millis)
        };
        let mut has_yielded = false;
        for index in &mut self.kept {
            let Survey {
                target, segments, ..
            } = &index.survey;
            if segments.iter().any(is_new) {
                let lasting =
                    (segments.iter()).filter(|it| !is_new(it) && index.fitness(it).is_some());
                let lasting = fragments::named_by(lasting);
                index.left_out = target.dataset.fragment_bitmap().as_ref() - lasting;
                index.may_retrain = false;
                self.frozen |= &index.left_out;
                has_yielded = true;
            }
        }
        has_yielded
    }
}

/// Each segment, with the fragments that would spoil it if they were rewritten.
pub(super) async fn footprints(dataset: &Dataset) -> Result<Vec<(IndexMetadata, RoaringBitmap)>> {
    let (usable, live) = (table::segments(dataset).await?, dataset.fragment_bitmap());
    let remaps = DeferredRemaps::of(dataset).await?;
    let mut stored = table::stored_segments(dataset).await?;
    // The plain record of deferred compactions holds nothing of live fragments.
    stored.retain(|segment| segment.name != FRAG_REUSE_INDEX_NAME || is_tagged(segment));
    let with_footprint = |segment: IndexMetadata| {
        let seen = usable.iter().find(|it| it.uuid == segment.uuid);
        let seen = seen.and_then(|it| it.fragment_bitmap.clone());
        let recorded = segment.fragment_bitmap.clone();
        let recorded = recorded.filter(|_| !is_system_index(&segment));
        let named = seen.or(recorded.map(|ids| match &remaps {
            Some(remaps) => remaps.remap_fragments(ids),
            None => ids,
        }));
        let footprint = named.map_or_else(|| live.as_ref().clone(), |ids| ids & live.as_ref());
        (segment, footprint)
    };
    Ok(stored.into_iter().map(with_footprint).collect())
}

/// `wanted` has the names to keep, unless that is all.
pub(super) async fn survey_all(
    context: &Context,
    dataset: &Arc<Dataset>,
    wanted: Option<&BTreeSet<&str>>,
    retrains: bool,
) -> Result<Surveyed> {
    let mut by_name: BTreeMap<String, (IndexMetadata, RoaringBitmap)> = BTreeMap::new();
    for (segment, footprint) in footprints(dataset).await? {
        let index = by_name.entry(segment.name.clone());
        index.or_insert((segment, RoaringBitmap::new())).1 |= footprint;
    }
    let indexes = Vec::from_iter(by_name.into_values());
    let surveys = read_each(&indexes, |(segment, _)| async move {
        if is_system_index(segment) {
            let why = "it is Lance's own, and only Lance can compact a table that has it";
            return Ok(Some(Err(Error::invalid(why))));
        }
        if wanted.is_some_and(|wanted| !wanted.contains(segment.name.as_str())) {
            return Ok(None);
        }
        match Box::pin(survey(context, dataset.clone(), &segment.name)).await {
            Err(error) if error.kind() != ErrorKind::InvalidInput => Err(error),
            surveyed => Ok(Some(surveyed)),
        }
    });
    let surveys = surveys.await?;
    let mut all = Surveyed::default();
    for ((segment, footprint), surveyed) in indexes.into_iter().zip(surveys) {
        let (state, reason) = match surveyed {
            Some(Ok(survey)) => {
                all.kept.push(KeptIndex::new(survey, retrains)?);
                continue;
            }
            Some(Err(error)) => {
                let reason = context.table().storage.scrub(&error.to_string());
                log::warn!(
                    "Leaving index {} and its fragments alone: {reason}",
                    segment.name
                );
                (IndexState::Unsupported, reason)
            }
            None => (
                state_by(dataset, &footprint),
                "the request does not name it".into(),
            ),
        };
        let kind = Kind::of(&segment).map_or("unknown", |kind| kind.name);
        let mut report = MaintainedIndex::untouched(segment.name, kind, state);
        report.skip(reason);
        all.skipped.push(report);
        all.frozen |= footprint;
    }
    if !all.skipped.is_empty() {
        all.frozen.extend(rewritten_in_place(dataset));
    }
    Ok(all)
}

/// Segments drop such a fragment from their bitmaps and keep its rows, which Lance masks only
/// while the fragment is there.
fn rewritten_in_place(dataset: &Dataset) -> impl Iterator<Item = u32> {
    let has_tombstone = |file: &DataFile| file.fields.contains(&TOMBSTONE_FIELD_ID);
    let fragments = dataset.fragments().iter();
    let rewritten = fragments.filter(move |fragment| fragment.files.iter().any(has_tombstone));
    rewritten.map(|fragment| fragment.id as u32)
}

fn state_by(dataset: &Dataset, covered: &RoaringBitmap) -> IndexState {
    match dataset.fragment_bitmap().is_subset(covered) {
        true => IndexState::Current,
        false => IndexState::Behind,
    }
}

impl KeptIndex {
    fn new(survey: Survey, retrains: bool) -> Result<Self> {
        let dataset = &survey.target.dataset;
        let rows = |segment: &IndexMetadata| {
            let covered = fragments::covered(dataset, [segment]);
            Ok((segment.uuid, fragments::live_rows(dataset, &covered)?))
        };
        Ok(Self {
            rows: survey.segments.iter().map(rows).collect::<Result<_>>()?,
            may_retrain: retrains,
            left_out: RoaringBitmap::new(),
            survey,
        })
    }

    pub fn journal(&self) -> Uuid {
        self.survey.journal
    }

    pub fn sound_segments(&self) -> impl Iterator<Item = &IndexMetadata> {
        (self.survey.segments.iter()).filter(|segment| self.fitness(segment).is_some())
    }

    fn has_drifted(&self) -> bool {
        self.may_retrain && self.survey.has_drifted
    }

    fn fitness(&self, segment: &IndexMetadata) -> Option<Fitness> {
        let mut staying = self.survey.staying.iter();
        staying.find_map(|(uuid, fitness)| (*uuid == segment.uuid).then_some(*fitness))
    }

    fn coverage(&self, segment: &IndexMetadata) -> RoaringBitmap {
        fragments::coverage(&self.survey.target.dataset, [segment])
    }

    fn is_left_out(&self, segment: &IndexMetadata) -> bool {
        !self.coverage(segment).is_disjoint(&self.left_out)
    }

    /// The segments that could stay.
    pub fn shape(&self) -> policy::Index {
        let staying = |segment: &IndexMetadata| {
            let fitness = self
                .fitness(segment)
                .filter(|_| !self.has_drifted() && !self.is_left_out(segment))?;
            Some(policy::Segment {
                fragments: self.coverage(segment),
                rows: self.rows[&segment.uuid],
                kept: Some(segment.uuid),
                is_outdated: fitness == Fitness::Outdated,
            })
        };
        policy::Index {
            segments: self.survey.segments.iter().filter_map(staying).collect(),
            most_rows: self.survey.segment_rows,
            left_out: self.left_out.clone(),
        }
    }

    /// What takes it to the `planned` state, if anything. `moved` has the fragments to be rewritten.
    pub fn order(
        &self,
        planned: &policy::Index,
        moved: &RoaringBitmap,
    ) -> (MaintainedIndex, Option<Order>) {
        let Survey {
            kind,
            target,
            segments,
            ..
        } = &self.survey;
        let state = match self.survey.is_damaged {
            true => IndexState::Damaged,
            false => state_by(&target.dataset, &fragments::named_by(segments)),
        };
        let mut report = MaintainedIndex::untouched(target.name.clone(), kind.name, state);
        let new = Vec::from_iter(planned.segments.iter().filter(|it| it.kept.is_none()));
        if new.is_empty() {
            return (report, None);
        }
        let mut kept = Vec::from_iter(planned.segments.iter().filter_map(|it| it.kept));
        kept.extend(
            segments
                .iter()
                .filter(|it| self.is_left_out(it))
                .map(|it| it.uuid),
        );
        let retired = Vec::from_iter(segments.iter().filter(|it| !kept.contains(&it.uuid)));
        let held: u64 = self.rows.values().sum();
        let bytes: u64 = segments.iter().filter_map(|it| it.total_size_bytes()).sum();
        report.action = self.action(&retired, moved);
        (report.segments_removed, report.segments_added) = (retired.len(), new.len());
        report.rows = new.iter().map(|segment| segment.rows).sum();
        report.bytes_written = (report.rows as f64 * bytes as f64 / held.max(1) as f64) as u64;
        let order = Order {
            groups: (new.iter().map(|it| it.fragments.iter().collect())).collect(),
            retired: retired.iter().map(|segment| segment.uuid).collect(),
            retrain: self.has_drifted() || (kept.is_empty() && self.has_outgrown(report.rows)),
            kept,
            yields: false,
        };
        (report, Some(order))
    }

    /// Whether `rows` are half as many again as the oldest segments have, on which the model was
    /// trained. Where all is built again anyway, a new one then costs little more.
    fn has_outgrown(&self, rows: u64) -> bool {
        let segments = &self.survey.segments;
        let first = segments.iter().map(|it| it.dataset_version).min();
        let oldest = segments
            .iter()
            .filter(|it| Some(it.dataset_version) == first);
        self.may_retrain
            && self.survey.may_retrain
            && 2 * rows >= 3 * oldest.map(|it| self.rows[&it.uuid]).sum::<u64>()
    }

    fn action(&self, retired: &[&IndexMetadata], moved: &RoaringBitmap) -> IndexAction {
        let serving = Vec::from_iter(retired.iter().filter(|it| !self.coverage(it).is_empty()));
        if self.has_drifted() {
            IndexAction::Retrain
        } else if self.survey.is_damaged || serving.iter().any(|it| self.fitness(it).is_none()) {
            IndexAction::Mend
        } else if (serving.iter()).any(|it| !self.coverage(it).is_disjoint(moved)) {
            IndexAction::Rebuild
        } else if serving.is_empty() {
            IndexAction::Refresh
        } else {
            IndexAction::Join
        }
    }
}
