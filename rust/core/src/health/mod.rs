//! The state of committed indexes, whoever built them.
//!
//! A segment is *damaged* if Lance's readers would fail on it or answer wrongly. Each test for
//! damage first looks in the manifest for the event that causes it, and reads the segment's row ids
//! only if that is there. None can hold of a segment that was just built, so a refresh ends them.

mod cache;
pub(crate) mod failure;
pub(crate) mod filters;
pub(crate) mod listing;
mod lost_remap;
mod obsolete_rows;
mod segment;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures::FutureExt;
use lance::Dataset;
use lance_table::format::IndexMetadata;
use lance_table::system_index::is_system_index;
use roaring::RoaringBitmap;
use uuid::Uuid;

use self::segment::{Files, Index, Segment};
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::job::Context;
use crate::kinds::{Kind, compatibility, target_of};
use crate::table::fragments::{self, named, representative};
use crate::table::{self, Target};

/// What is wrong with a segment.
#[derive(Debug, Clone)]
pub(crate) struct Damage {
    pub cause: String,
    /// Whether its files still give its options and its model.
    pub is_readable: bool,
}

impl Damage {
    fn wrong(cause: String) -> Self {
        Self {
            cause,
            is_readable: true,
        }
    }

    fn unreadable(cause: String) -> Self {
        Self {
            cause,
            is_readable: false,
        }
    }
}

/// What upkeep may do with a segment.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fitness {
    /// It stays right when the whole table is covered.
    Extensible,
    /// It is right, but Lance would refuse a new segment beside it.
    Outdated,
    MustBeRebuilt,
}

/// One index in one version, with its damage.
pub(crate) struct Health {
    index: Index,
    pub damage: BTreeMap<Uuid, Damage>,
}

impl Health {
    /// Checks the segments of one index that this release [can read](readable_index).
    pub async fn of(kind: Kind, target: &Target, segments: &[IndexMetadata]) -> Result<Self> {
        Self::check(kind, target, segments, Files::ListAgain).await
    }

    async fn check(
        kind: Kind,
        target: &Target,
        segments: &[IndexMetadata],
        files: Files,
    ) -> Result<Self> {
        let index = Index::new(kind, target, segments).await?;
        let mut damage = conflicts(&index).await?;
        let found = read_each(0..segments.len(), |nth| {
            Segment::new(&index, &segments[nth]).damage(files).boxed()
        });
        let found = segments.iter().zip(found.await?);
        damage.extend(found.filter_map(|(segment, damage)| Some((segment.uuid, damage?))));
        Ok(Self { index, damage })
    }

    /// The segment to take the options and the model from, unless none can be read.
    pub fn template(&self) -> Option<&IndexMetadata> {
        let Index {
            target, segments, ..
        } = &self.index;
        let is_readable =
            |s: &&IndexMetadata| self.damage.get(&s.uuid).is_none_or(|d| d.is_readable);
        let covered = |s: &&IndexMetadata| fragments::coverage(&target.dataset, [*s]).len();
        segments.iter().filter(is_readable).max_by_key(covered)
    }

    /// The index's options, or what the manifest has of them.
    pub async fn options(&self) -> Result<BTreeMap<String, String>> {
        let (family, target) = (self.index.kind.family, &self.index.target);
        match self.template() {
            Some(segment) => family.options_of(target, segment).await,
            None => family.recorded_options(target, &self.index.segments[0]),
        }
    }

    /// Looks deeper than the check for damage, because a new segment can bring hidden rows to light.
    pub async fn fitness(&self, segment: &IndexMetadata) -> Result<Fitness> {
        let Index { kind, target, .. } = &self.index;
        let examined = Segment::new(&self.index, segment);
        if self.damage.contains_key(&segment.uuid)
            || !fragments::overlaid(target, segment).is_empty()
            || !obsolete_rows::stay_hidden(examined).await?
        {
            return Ok(Fitness::MustBeRebuilt);
        }
        let is_outdated = !kind.family.can_extend(target, segment)
            || compatibility::is_outdated(target, segment).await?;
        Ok(match is_outdated {
            true => Fitness::Outdated,
            false => Fitness::Extensible,
        })
    }
}

/// The segments of an index that must exist, in a format that this release reads.
pub(crate) async fn readable_index(dataset: &Dataset, name: &str) -> Result<Vec<IndexMetadata>> {
    let segments = table::existing_index(dataset, name).await?;
    match segments.iter().find_map(compatibility::unsupported) {
        None => Ok(segments),
        Some(why) => Err(Error::invalid(format!(
            "this release cannot read index '{name}': {why}; keep it with the tool that built it, \
             or create it again with replace"
        ))),
    }
}

/// Those of `segments` that a query must not use. They are all the segments of some indexes.
pub(crate) async fn untrusted(
    context: &Context,
    dataset: &Arc<Dataset>,
    segments: &[IndexMetadata],
) -> Result<HashSet<Uuid>> {
    let users = segments.iter().filter(|s| !is_system_index(s));
    let mut untrusted = HashSet::new();
    for segments in by_name(users.cloned().collect()) {
        let Ok((kind, target)) = target_of(context, dataset, representative(dataset, &segments))
        else {
            // What this release does not know, it cannot judge.
            continue;
        };
        let health = Health::check(kind, &target, &segments, Files::ListOnce).boxed();
        untrusted.extend(health.await?.damage.into_keys());
        // Lance's own plans read overlaid rows from the table. A search of one segment does not.
        let overlaid = (segments.iter()).filter(|s| !fragments::overlaid(&target, s).is_empty());
        untrusted.extend(overlaid.map(|segment| segment.uuid));
    }
    Ok(untrusted)
}

fn by_name(segments: Vec<IndexMetadata>) -> Vec<Vec<IndexMetadata>> {
    let mut indexes: BTreeMap<String, Vec<IndexMetadata>> = BTreeMap::new();
    for segment in segments {
        let name = segment.name.clone();
        indexes.entry(name).or_default().push(segment);
    }
    indexes.into_values().collect()
}

/// The segments that cannot stand beside one another.
async fn conflicts(index: &Index) -> Result<BTreeMap<Uuid, Damage>> {
    let (target, segments) = (&index.target, &index.segments);
    let is_alike = |segment: &IndexMetadata| {
        Kind::of(segment).is_some_and(|kind| kind.name == index.kind.name)
            && segment.results_are_row_addrs() == segments[0].results_are_row_addrs()
    };
    if !segments.iter().all(is_alike) || !compatibility::agree(target, segments).await? {
        let cause = "its segments differ in their type, format or options, so Lance refuses them";
        let all = segments.iter().map(|segment| segment.uuid);
        return Ok(all
            .map(|uuid| (uuid, Damage::wrong(cause.into())))
            .collect());
    }
    let (mut covered, mut twice) = (RoaringBitmap::new(), RoaringBitmap::new());
    for segment in segments {
        let own = fragments::coverage(&target.dataset, [segment]);
        twice |= &own & &covered;
        covered |= own;
    }
    let overlapping = segments.iter().filter_map(|segment| {
        let shared = segment.fragment_bitmap.as_ref()? & &twice;
        let cause = (!shared.is_empty()).then(|| format!("two segments cover {}", named(shared)));
        Some((segment.uuid, Damage::wrong(cause?)))
    });
    Ok(overlapping.collect())
}
