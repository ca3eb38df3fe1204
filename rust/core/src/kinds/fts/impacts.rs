//! The bounds by which Lance skips postings that cannot reach a search's best scores.

use super::list::put_varint;

/// The pairs of frequency and length class that no other posting beats in both. Both rise.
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
        self.offer(frequency, length_class(length));
    }

    /// Takes the bounds of later postings.
    pub fn join(&mut self, later: &Self) {
        self.last_document = later.last_document;
        for (frequency, class) in &later.pairs {
            self.offer(*frequency, *class);
        }
    }

    #[inline]
    fn offer(&mut self, frequency: u32, class: u8) {
        let beats = |pair: &(u32, u8)| pair.0 >= frequency && pair.1 <= class;
        if !self.pairs.iter().any(beats) {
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
