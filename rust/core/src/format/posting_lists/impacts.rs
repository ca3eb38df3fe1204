//! The bounds by which Lance skips postings that cannot reach a search's best scores.

use super::put_varint;

/// The Pareto frontier of postings: no other has both a higher frequency and a lower length class.
#[derive(Default)]
pub(super) struct Impacts {
    pairs: Vec<(u32, u8)>,
    last_document: u32,
}

impl Impacts {
    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    /// Takes a posting in a document of that many terms. Documents come in order.
    #[inline]
    pub fn add(&mut self, document: u32, frequency: u32, length: u32) {
        self.last_document = document;
        self.insert(frequency, length_class(length));
    }

    /// Takes the bounds of later postings.
    pub fn join(&mut self, later: &Self) {
        self.last_document = later.last_document;
        for (frequency, class) in &later.pairs {
            self.insert(*frequency, *class);
        }
    }

    #[inline]
    fn insert(&mut self, frequency: u32, class: u8) {
        let dominates = |pair: &(u32, u8)| pair.0 >= frequency && pair.1 <= class;
        if !self.pairs.iter().any(dominates) {
            (self.pairs).retain(|pair| pair.0 > frequency || pair.1 < class);
            let place = self.pairs.partition_point(|pair| pair.0 < frequency);
            self.pairs.insert(place, (frequency, class));
        }
    }

    /// Moves them to the end of `bytes`, as one of Lance's entries.
    pub fn drain_into(&mut self, bytes: &mut Vec<u8>) {
        put_varint(bytes, self.last_document.into());
        put_varint(bytes, self.pairs.len() as u64);
        let mut last = (0, 0);
        for pair in self.pairs.drain(..) {
            let (skipped, step) = (pair.0 - last.0 - 1, pair.1 - last.1);
            put_varint(bytes, u64::from(skipped) << 1 | u64::from(step != 1));
            bytes.extend((step != 1).then_some(step));
            last = pair;
        }
    }
}

/// A length cut to its four highest bits, as a float of five bits of exponent and three of fraction.
#[inline]
fn length_class(length: u32) -> u8 {
    let cut = (length | 8).ilog2() - 3;
    (8 * cut + (length >> cut)) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_undominated_postings_remain() {
        let postings = Vec::from_iter(
            (1..400_u32).map(|n| (n * 7 % 31 + 1, n * n % 997 + n * 7 % 31 * 40 + 1)),
        );
        let (mut first, mut later) = (Impacts::default(), Impacts::default());
        for (document, (frequency, length)) in (0..).zip(&postings) {
            let half = if document < 200 {
                &mut first
            } else {
                &mut later
            };
            half.add(document, *frequency, *length);
        }
        first.join(&later);
        let mut all = Vec::from_iter(postings.iter().map(|p| (p.0, length_class(p.1))));
        all.sort_unstable();
        all.dedup();
        let is_best = |p: &&(u32, u8)| !all.iter().any(|q| q != *p && q.0 >= p.0 && q.1 <= p.1);
        assert_eq!(
            first.pairs,
            Vec::from_iter(all.iter().filter(is_best).copied())
        );
        assert_eq!(first.last_document, 398);
    }

    #[test]
    fn length_classes_are_exact_below_sixteen_and_never_fall() {
        assert!((0..16).all(|length| u32::from(length_class(length)) == length));
        assert!((0..100_000).chain([u32::MAX]).map(length_class).is_sorted());
    }
}
