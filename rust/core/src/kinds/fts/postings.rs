//! Turns documents' terms into posting lists.
//!
//! Adding each word to its list at once misses the processor's cache nearly every time. So words
//! are buffered and counting-sorted by term, and then each list takes all of its own.

use super::list::{List, Occurrence};

/// The term of a word that the analysis drops. As in Lance, the word keeps its position.
pub(super) const DROPPED: u32 = u32::MAX;
/// The buffered words take one part in so many of a part's memory.
const BUFFER_FRACTION: usize = 8;
const MOST_BUFFERED: usize = 1 << 20;
/// About what each of these takes in memory, with room for vectors that grow by doubling.
const BUFFERED_BYTES: usize = 20;
const LIST_BYTES: usize = 8 + 2 * size_of::<List>();

pub(super) struct Postings {
    with_positions: bool,
    lists: Vec<List>,
    /// The terms of the buffered words, and each of their documents with its count of words.
    buffered: Vec<u32>,
    documents: Vec<(u32, u32)>,
    most_buffered: usize,
    sorted: Vec<Occurrence>,
    bytes: usize,
}

impl Postings {
    pub fn new(with_positions: bool, memory: usize) -> Self {
        let most_buffered = (memory / BUFFER_FRACTION / BUFFERED_BYTES).min(MOST_BUFFERED);
        Self {
            with_positions,
            lists: Vec::new(),
            // Growing would copy them into new memory, which is slow to get.
            buffered: Vec::with_capacity(most_buffered),
            documents: Vec::new(),
            most_buffered,
            sorted: Vec::with_capacity(most_buffered),
            bytes: 0,
        }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.bytes + BUFFERED_BYTES * self.buffered.len().max(self.sorted.len())
    }

    /// Gives that many terms their lists. Terms count up from 0.
    pub fn resize(&mut self, terms: usize) {
        self.bytes += LIST_BYTES * (terms - self.lists.len());
        self.lists.resize_with(terms, List::default);
    }

    /// Takes the term of each word of a document. Documents come in order.
    pub fn add(&mut self, document: u32, terms: &[u32]) {
        if self.buffered.len() + terms.len() > self.most_buffered {
            self.flush();
        }
        self.buffered.extend_from_slice(terms);
        self.documents.push((document, terms.len() as u32));
    }

    pub fn finish(mut self) -> Vec<List> {
        self.flush();
        self.lists
    }

    fn flush(&mut self) {
        let (ends, mut start) = (self.sort(), 0);
        for (list, end) in self.lists.iter_mut().zip(ends) {
            let own = &self.sorted[std::mem::replace(&mut start, end as usize)..end as usize];
            let before = list.heap_bytes();
            list.extend(own, self.with_positions);
            self.bytes += list.heap_bytes() - before;
        }
    }

    /// Moves the buffered words into `sorted`, and gives each term's end there.
    fn sort(&mut self) -> Vec<u32> {
        let mut places = vec![0_u32; self.lists.len()];
        for term in &self.buffered {
            if let Some(count) = places.get_mut(*term as usize) {
                *count += 1;
            }
        }
        let mut total = 0;
        for place in &mut places {
            total += std::mem::replace(place, total);
        }
        let room = self.sorted.len().max(total as usize);
        self.sorted.resize(room, Occurrence::default());
        let mut terms = self.buffered.drain(..);
        for (document, words) in self.documents.drain(..) {
            for (position, term) in (0..words).zip(&mut terms) {
                if let Some(place) = places.get_mut(term as usize) {
                    self.sorted[*place as usize] = Occurrence { document, position };
                    *place += 1;
                }
            }
        }
        places
    }
}
