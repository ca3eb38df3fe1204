//! Arranges a table's fragments into the segments that an index keeps and those that it gets.

use lance_table::format::IndexMetadata;
use uuid::Uuid;

use crate::base::error::Result;
use crate::base::tiers;
use crate::table::{Target, fragments};

/// Fragments that are one segment now, or are to become one.
#[derive(Default)]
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

/// Those of `staying` that are kept, and the fragments of each group to build. With `joins_up_to`,
/// segments are joined by tier into ones of at most so many rows.
pub(super) fn arrange<'a>(
    target: &Target,
    staying: impl Iterator<Item = &'a IndexMetadata>,
    joins_up_to: Option<u64>,
) -> Result<(Vec<Uuid>, Vec<Vec<u32>>)> {
    let mut groups = in_table_order(target, staying)?;
    if let Some(most) = joins_up_to {
        while join_once(&mut groups, most) {}
    }
    let (mut kept, mut to_build) = (Vec::new(), Vec::new());
    for mut group in groups {
        group.fragments.sort_unstable();
        match group.kept {
            Some(uuid) => kept.push(uuid),
            None => to_build.push(group.fragments),
        }
    }
    Ok((kept, to_build))
}

/// A group for each segment, and for each run of fragments between them.
fn in_table_order<'a>(
    target: &Target,
    staying: impl Iterator<Item = &'a IndexMetadata>,
) -> Result<Vec<Group>> {
    let dataset = &target.dataset;
    let mut to_build = dataset.fragment_bitmap().as_ref().clone();
    let mut pieces = Vec::new();
    for segment in staying {
        let covered = fragments::coverage(dataset, [segment]);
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

    let mut groups: Vec<Group> = Vec::new();
    for piece in pieces {
        match groups.last_mut() {
            Some(last) if last.kept.is_none() && piece.kept.is_none() => last.append(piece),
            _ => groups.push(piece),
        }
    }
    Ok(groups)
}

/// Says whether there was anything to join.
fn join_once(groups: &mut Vec<Group>, most: u64) -> bool {
    let runs = tiers::joins(&Vec::from_iter(groups.iter().map(|it| it.rows)), most);
    for run in &runs {
        for place in &run[1..] {
            let next = std::mem::take(&mut groups[*place]);
            groups[run[0]].append(next);
        }
    }
    groups.retain(|group| !group.fragments.is_empty());
    !runs.is_empty()
}
