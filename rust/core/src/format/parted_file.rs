//! Cuts a file whose bytes are all known into equal parts, which tasks upload side by side.

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::table::uploads::{MOST_PARTS, Part, Piece};

/// Parts are no larger unless their number asks for it, so that a task has several under way.
const USUAL_PART_BYTES: u64 = 16 << 20;
/// What S3, Google Cloud Storage and Azure all take.
const MOST_FILE_BYTES: u64 = 5 << 40;
const PART_ALIGNMENT: u64 = 64 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PartedFile {
    pieces: Vec<Piece>,
    /// Of each part but the last.
    pub part_bytes: u64,
}

impl PartedFile {
    /// A file of these pieces, of which each task should get about `share` bytes.
    pub fn new(pieces: Vec<Piece>, share: u64, least_part_bytes: u64) -> Result<Self> {
        let size: u64 = pieces.iter().map(Piece::size).sum();
        if size > MOST_FILE_BYTES {
            return Err(Error::invalid(format!(
                "a file of the segment would have {size} bytes, and the limit is \
                 {MOST_FILE_BYTES}; raise num_segments"
            )));
        }
        let even = share.div_ceil(share.div_ceil(USUAL_PART_BYTES).max(1));
        let part_bytes = even.max(least_part_bytes).max(size.div_ceil(MOST_PARTS));
        Ok(Self {
            pieces,
            part_bytes: part_bytes.next_multiple_of(PART_ALIGNMENT),
        })
    }

    pub fn size(&self) -> u64 {
        self.pieces.iter().map(Piece::size).sum()
    }

    pub fn part_count(&self) -> usize {
        self.size().div_ceil(self.part_bytes) as usize
    }

    pub fn part(&self, number: usize) -> Part {
        let offset = number as u64 * self.part_bytes;
        let (mut pieces, mut start) = (Vec::new(), 0);
        for piece in &self.pieces {
            let within = |at: u64| piece.bytes.start + at.saturating_sub(start).min(piece.size());
            let bytes = within(offset)..within(offset + self.part_bytes);
            if !bytes.is_empty() {
                let path = piece.path.clone();
                pieces.push(Piece { path, bytes });
            }
            start += piece.size();
        }
        Part {
            number,
            offset,
            pieces,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn pieces(sizes: impl IntoIterator<Item = u64>) -> Vec<Piece> {
        let piece = |(nth, size): (usize, u64)| Piece {
            path: nth.to_string().into(),
            bytes: 7..7 + size,
        };
        sizes.into_iter().enumerate().map(piece).collect()
    }

    #[test]
    fn parts_are_equal_and_within_the_limits_and_hold_each_byte_once() {
        let mut random = SmallRng::seed_from_u64(0);
        for _ in 0..40 {
            let (count, most) = (random.random_range(1..20), 1 << random.random_range(4..38));
            let whole = pieces((0..count).map(|_| random.random_range(1..most)));
            let size: u64 = whole.iter().map(Piece::size).sum();
            let share = size / random.random_range(1..3000);
            let file = PartedFile::new(whole.clone(), share, 5 << 20).unwrap();
            assert!(file.part_count() <= 10_000);
            assert!((5 << 20..=1 << 30).contains(&file.part_bytes));

            let (mut joined, mut offset) = (Vec::<Piece>::new(), 0);
            for part in (0..file.part_count()).map(|number| file.part(number)) {
                let bytes: u64 = part.pieces.iter().map(Piece::size).sum();
                assert_eq!(part.offset, offset);
                assert_eq!(bytes, file.part_bytes.min(size - offset));
                offset += bytes;
                for piece in part.pieces {
                    match joined.last_mut().filter(|last| last.path == piece.path) {
                        Some(last) => {
                            assert_eq!(last.bytes.end, piece.bytes.start);
                            last.bytes.end = piece.bytes.end;
                        }
                        None => joined.push(piece),
                    }
                }
            }
            assert_eq!(joined, whole);
        }
    }

    #[test]
    fn a_file_that_no_store_takes_is_refused() {
        let refused = PartedFile::new(pieces([3 << 40; 2]), 1 << 30, 5 << 20).unwrap_err();
        assert!(refused.to_string().contains("num_segments"));
    }
}
