//! Turns documents' terms into Lance's posting lists.
//!
//! Adding each word to its list at once misses the processor's cache nearly every time. So words
//! wait, are sorted by term, and then each list takes all of its own.

use lance_index::scalar::inverted::builder::PositionRecorder;
use lance_index::scalar::inverted::{InvertedIndexParams, PostingListBuilder};

use crate::error::Result;

/// The term of a word that the analysis drops. As in Lance, the word keeps its position.
pub(super) const DROPPED: u32 = u32::MAX;
/// The words that wait take this share of a part's memory.
const WAITING_IN_MEMORY: usize = 8;
const MOST_WAITING: usize = 1 << 20;
/// About what each of these takes in memory, with room for vectors that grow by doubling.
const WAITING_BYTES: usize = 20;
const LIST_BYTES: usize = 8 + 2 * size_of::<PostingListBuilder>();
const POSTING_BYTES: usize = 4;
const POSITION_BYTES: usize = 3;

#[derive(Clone, Copy, Default)]
struct Occurrence {
    document: u32,
    position: u32,
}

pub(super) struct Postings {
    params: InvertedIndexParams,
    lists: Vec<PostingListBuilder>,
    /// The terms of the words that wait, and each of their documents with its count of words.
    waiting: Vec<u32>,
    documents: Vec<(u32, u32)>,
    most_waiting: usize,
    sorted: Vec<Occurrence>,
    bytes: usize,
}

impl Postings {
    pub fn new(params: &InvertedIndexParams, memory: usize) -> Self {
        Self {
            params: params.clone(),
            lists: Vec::new(),
            waiting: Vec::new(),
            documents: Vec::new(),
            most_waiting: (memory / WAITING_IN_MEMORY / WAITING_BYTES).min(MOST_WAITING),
            sorted: Vec::new(),
            bytes: 0,
        }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.bytes + WAITING_BYTES * self.waiting.len().max(self.sorted.len())
    }

    /// Gives a term its list, and says whether it is new. Terms count up from 0.
    pub fn include(&mut self, term: u32) -> bool {
        let is_new = term as usize == self.lists.len();
        if is_new {
            self.lists.push(
                PostingListBuilder::new_with_posting_tail_codec_and_block_size(
                    self.params.has_positions(),
                    self.params.resolved_format_version().posting_tail_codec(),
                    self.params.posting_block_size(),
                ),
            );
            self.bytes += LIST_BYTES;
        }
        is_new
    }

    /// Takes the term of each word of a document. Documents come in order.
    pub fn add(&mut self, document: u32, terms: &[u32]) -> Result<()> {
        if self.waiting.len() + terms.len() > self.most_waiting {
            self.deal()?;
        }
        self.waiting.extend_from_slice(terms);
        self.documents.push((document, terms.len() as u32));
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<PostingListBuilder>> {
        self.deal()?;
        Ok(self.lists)
    }

    fn deal(&mut self) -> Result<()> {
        let (ends, mut start) = (self.sort(), 0);
        for (list, end) in self.lists.iter_mut().zip(ends) {
            let own = &self.sorted[std::mem::replace(&mut start, end as usize)..end as usize];
            for within in own.chunk_by(|a, b| a.document == b.document) {
                let document = within[0].document;
                self.bytes += POSTING_BYTES;
                if !self.params.has_positions() {
                    list.add(document, PositionRecorder::Count(within.len() as u32));
                    continue;
                }
                for occurrence in within {
                    list.add_occurrence(document, occurrence.position)?;
                }
                list.finish_open_doc(document)?;
                self.bytes += POSITION_BYTES * within.len();
            }
        }
        Ok(())
    }

    /// Moves the words that wait into `sorted`, and gives each term's end there.
    fn sort(&mut self) -> Vec<u32> {
        let mut places = vec![0_u32; self.lists.len()];
        for term in &self.waiting {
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
        let mut terms = self.waiting.drain(..);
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
