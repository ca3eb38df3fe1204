//! Decides which fragments, or which segments, are joined.
//!
//! Only sizes count, not positions: a compaction gives its fragments the highest ids, so small ones
//! come to lie before large ones.

/// A part is settled while it is more than this many times as large as all smaller ones together.
///
/// So settled parts are logarithmically few, and a join makes each of its parts half as large again,
/// which bounds how often a row is written.
const RATIO: u64 = 2;

/// Whether a part is too large to be joined into parts of at most `most`.
pub(crate) fn is_full(size: u64, most: u64) -> bool {
    size > most / 2
}

/// The places of the parts that are to be joined, ascending. They are none, or at least two.
pub(crate) fn unsettled(sizes: &[u64], most: u64) -> Vec<usize> {
    let mut places: Vec<usize> = (0..sizes.len()).collect();
    places.retain(|place| !is_full(sizes[*place], most));
    places.sort_by_key(|place| sizes[*place]);
    let (mut smaller, mut count) = (0, 0);
    for (nth, place) in places.iter().enumerate() {
        if nth > 0 && sizes[*place] <= RATIO * smaller {
            count = nth + 1;
        }
        smaller += sizes[*place];
    }
    places.truncate(count);
    places.sort_unstable();
    places
}

/// The [`unsettled`] parts in runs of two or more, each of at most `most`. All but the last are full.
pub(crate) fn joins(sizes: &[u64], most: u64) -> Vec<Vec<usize>> {
    let (mut runs, mut run, mut size) = (Vec::new(), Vec::new(), 0);
    for place in unsettled(sizes, most) {
        if size + sizes[place] > most {
            runs.push(std::mem::take(&mut run));
            size = 0;
        }
        run.push(place);
        size += sizes[place];
    }
    runs.extend((run.len() > 1).then_some(run));
    runs
}
