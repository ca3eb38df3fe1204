//! Chooses the fragments to rewrite and the segments to build. It sees only sizes.
//!
//! Each choice changes what the other costs, so both are repeated until nothing is left to do. The
//! work is the difference to that final state, on which a second run therefore finds nothing.

use std::collections::HashMap;

use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::base::tiers;

/// A segment of this many rows is built again for any rewrite among its fragments.
const CHEAP_SEGMENT_ROWS: u64 = 1 << 20;
/// A larger one is, if it has at most this many rows for each row that the rewrites save.
const ROWS_PER_SAVED_ROW: u64 = 10;
/// What it saves to be rid of a fragment, in rows that a scan could read instead.
const FRAGMENT_ROWS: u64 = 1 << 14;

/// One fragment, or several that are to be rewritten as one.
#[derive(Debug, Clone, Default)]
pub(super) struct Piece {
    pub sources: RoaringBitmap,
    /// Live rows.
    pub rows: u64,
    /// What counts against the target: the rows, or more if they are very wide.
    pub weight: u64,
    /// The rows that a rewrite saves, if they are so many that they call for one.
    pub waste: u64,
    pub is_movable: bool,
    pub is_rewritten: bool,
}

impl Piece {
    fn first(&self) -> u32 {
        self.sources.min().unwrap_or_default()
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Segment {
    /// Whole pieces, by their sources.
    pub fragments: RoaringBitmap,
    pub rows: u64,
    /// The committed segment that it is, unless it is to be built.
    pub kept: Option<Uuid>,
    /// Whether Lance would refuse a new segment beside it.
    pub is_outdated: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Index {
    pub segments: Vec<Segment>,
    pub most_rows: u64,
    /// Fragments that are another writer's to cover.
    pub left_out: RoaringBitmap,
}

/// A table as it is, and in the end as it is to be.
#[derive(Debug, Clone)]
pub(super) struct Shape {
    /// In the order of their first sources.
    pub pieces: Vec<Piece>,
    pub indexes: Vec<Index>,
    pub target_rows: u64,
}

impl Shape {
    pub fn settle(&mut self) {
        loop {
            for index in &mut self.indexes {
                index.settle(&self.pieces, self.target_rows);
            }
            let groups = self.next_groups();
            if groups.is_empty() {
                return;
            }
            self.rewrite(&groups);
        }
    }

    /// Makes one piece of each group of pieces, and takes away the segments over them.
    pub fn rewrite(&mut self, groups: &[RoaringBitmap]) {
        let numbered = groups.iter().enumerate();
        let group_of: HashMap<u32, usize> = numbered
            .flat_map(|(nth, group)| group.iter().map(move |id| (id, nth)))
            .collect();
        let empty = Piece {
            is_movable: true,
            is_rewritten: true,
            ..Piece::default()
        };
        let mut joined = vec![empty; groups.len()];
        self.pieces.retain(|piece| {
            let Some(nth) = group_of.get(&piece.first()) else {
                return true;
            };
            let whole = &mut joined[*nth];
            whole.sources |= &piece.sources;
            whole.rows += piece.rows;
            whole.weight += piece.weight;
            whole.is_movable &= piece.is_movable;
            false
        });
        self.pieces.extend(joined);
        self.pieces.sort_by_key(Piece::first);
        let moved: RoaringBitmap = group_of.into_keys().collect();
        for index in &mut self.indexes {
            (index.segments).retain(|segment| segment.fragments.is_disjoint(&moved));
        }
    }

    /// The joins by tier, and the wasteful pieces, among those that no costly segment covers.
    fn next_groups(&self) -> Vec<RoaringBitmap> {
        let mut pieces: Vec<&Piece> = self.pieces.iter().filter(|it| it.is_movable).collect();
        let locked = self.locked(&pieces);
        pieces.retain(|piece| !locked.contains(piece.first()));
        let mut groups = tiers::joins(&weights(&pieces), self.target_rows);
        let joined: RoaringBitmap = groups.iter().flatten().map(|nth| *nth as u32).collect();
        let wasteful = (0..pieces.len()).filter(|nth| pieces[*nth].waste > 0);
        groups.extend((wasteful.filter(|nth| !joined.contains(*nth as u32))).map(|nth| vec![nth]));
        // Without a row, no segment would take the place of those over it.
        groups.retain(|group| group.iter().any(|nth| pieces[*nth].rows > 0));
        let sources = |group: Vec<usize>| {
            let members = group.into_iter().map(|nth| &pieces[nth].sources);
            members.fold(RoaringBitmap::new(), |all, one| all | one)
        };
        groups.into_iter().map(sources).collect()
    }

    /// The fragments of the segments that it does not pay to build again.
    fn locked(&self, movable: &[&Piece]) -> RoaringBitmap {
        let mut saved: HashMap<u32, u64> = movable.iter().map(|p| (p.first(), p.waste)).collect();
        for nth in tiers::unsettled(&weights(movable), self.target_rows) {
            *saved.entry(movable[nth].first()).or_default() += FRAGMENT_ROWS;
        }
        let pays = |segment: &Segment| {
            let saved: u64 = segment
                .fragments
                .iter()
                .filter_map(|id| saved.get(&id))
                .sum();
            segment.rows <= CHEAP_SEGMENT_ROWS.max(saved * ROWS_PER_SAVED_ROW)
        };
        let segments = self.indexes.iter().flat_map(|index| &index.segments);
        segments
            .filter(|segment| segment.kept.is_some() && !pays(segment))
            .fold(RoaringBitmap::new(), |all, one| all | &one.fragments)
    }
}

fn weights(pieces: &[&Piece]) -> Vec<u64> {
    pieces.iter().map(|piece| piece.weight).collect()
}

impl Index {
    fn settle(&mut self, pieces: &[Piece], target_rows: u64) {
        loop {
            self.cover(pieces, target_rows);
            while self.join(target_rows) {}
            let has_new = self.segments.iter().any(|segment| segment.kept.is_none());
            if !has_new || !self.segments.iter().any(|segment| segment.is_outdated) {
                return;
            }
            self.segments.retain(|segment| !segment.is_outdated);
        }
    }

    /// A piece that may yet be joined gets a segment of its own. Segments and fragments then have
    /// the same tiers, and a later join of small fragments spoils only small segments.
    fn cover(&mut self, pieces: &[Piece], target_rows: u64) {
        let covered = self.segments.iter().map(|segment| &segment.fragments);
        let covered = covered.fold(self.left_out.clone(), |all, one| all | one);
        let mut lasting = Segment::default();
        for piece in pieces.iter().filter(|it| !covered.contains(it.first())) {
            let own = Segment {
                fragments: piece.sources.clone(),
                rows: piece.rows,
                ..Segment::default()
            };
            match piece.is_movable && !tiers::is_full(piece.weight, target_rows) {
                true => self.segments.push(own),
                false => lasting.absorb(own),
            }
        }
        (self.segments).extend((!lasting.fragments.is_empty()).then_some(lasting));
    }

    /// Whether there were segments to join. Small ones are never joined to large ones, under which
    /// their fragments would stay small.
    fn join(&mut self, target_rows: u64) -> bool {
        let most_small = target_rows.min(self.most_rows);
        let is_large = |segment: &Segment| tiers::is_full(segment.rows, most_small);
        let (mut large, mut small): (Vec<_>, Vec<_>) = self.segments.drain(..).partition(is_large);
        let has_joined_small = join_by_tier(&mut small, most_small);
        let has_joined_large = !has_joined_small && join_by_tier(&mut large, self.most_rows);
        // With little more, the whole index is built again, and so may get a new model.
        if has_joined_large && large.iter().all(|segment| segment.kept.is_none()) {
            for segment in &mut small {
                (segment.kept, segment.is_outdated) = (None, false);
            }
        }
        self.segments.extend(large.into_iter().chain(small));
        has_joined_small || has_joined_large
    }
}

fn join_by_tier(segments: &mut Vec<Segment>, most_rows: u64) -> bool {
    segments.sort_by_key(|it| it.fragments.min());
    let rows: Vec<u64> = segments.iter().map(|segment| segment.rows).collect();
    let runs = tiers::joins(&rows, most_rows);
    for run in &runs {
        let mut joined = Segment::default();
        for nth in run {
            joined.absorb(std::mem::take(&mut segments[*nth]));
        }
        segments.push(joined);
    }
    segments.retain(|it| !it.fragments.is_empty());
    !runs.is_empty()
}

impl Segment {
    fn absorb(&mut self, other: Self) {
        self.fragments |= other.fragments;
        self.rows += other.rows;
    }
}

#[cfg(test)]
mod tests;
