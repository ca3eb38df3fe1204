//! Merges a partition's runs into one order, with a tree of losers.
//!
//! Runs come in the order of their addresses, so equal keys go to the earlier run first.

use super::key::{ByteKeys, Codec, Keys};
use super::payload::{Form, Payload};
use super::rows::KeyedRows;
use super::sort::{is_cut, prefix};
use crate::error::{Error, Result};
use crate::exchange::Run;

const BATCH_ROWS: usize = 1 << 15;
const BATCH_BYTES: usize = 4 << 20;

/// A run's next word or prefix in the high half, and the run's number in the low half.
type Head = u128;
/// Above every head, since no run has this number.
const ENDED: Head = Head::MAX;

struct Cursor {
    run: Run,
    block: Payload,
    row: usize,
}

impl Cursor {
    /// Moves to the next block. False at the run's end.
    #[cold]
    fn load(&mut self) -> Result<bool> {
        let Some(payload) = self.run.next_payload()? else {
            return Ok(false);
        };
        let block = Payload::new(payload)?;
        if block.form != self.block.form && self.block.form != Form::Nulls {
            return Err(Error::invalid("the blocks of a run do not belong together"));
        }
        (self.block, self.row) = (block, 0);
        Ok(true)
    }

    #[inline]
    fn head<const WORDS: bool>(&self, number: usize) -> Head {
        let key = match WORDS {
            true => self.block.word(self.row),
            false => prefix(self.block.key(self.row)),
        };
        Head::from(key) << 64 | number as Head
    }
}

pub(super) struct Merger {
    codec: Codec,
    /// Runs that may still have nulls, last first.
    waiting: Vec<Cursor>,
    /// Runs that are past their nulls.
    cursors: Vec<Cursor>,
    /// The winner, and then the loser of each match. Node n's children are 2n and 2n + 1.
    tree: Vec<Head>,
}

impl Merger {
    pub fn new(codec: Codec, runs: Vec<Run>) -> Result<Self> {
        let mut waiting = Vec::new();
        for mut run in runs.into_iter().rev() {
            if let Some(payload) = run.next_payload()? {
                let block = Payload::new(payload)?;
                waiting.push(Cursor { run, block, row: 0 });
            }
        }
        Ok(Self {
            codec,
            waiting,
            cursors: Vec::new(),
            tree: Vec::new(),
        })
    }

    pub fn next_batch(&mut self) -> Result<Option<KeyedRows>> {
        let mut rows = KeyedRows::new(&self.codec);
        self.take_nulls(&mut rows.null_addresses)?;
        if rows.len() == 0 && !self.cursors.is_empty() {
            rows.addresses.reserve(BATCH_ROWS);
            rows.keys = match self.codec.has_words() {
                true => self.take_words(&mut rows.addresses)?,
                false => self.take_bytes(&mut rows.addresses)?,
            };
        }
        Ok((rows.len() > 0).then_some(rows))
    }

    fn take_nulls(&mut self, addresses: &mut Vec<u64>) -> Result<()> {
        while addresses.len() < BATCH_ROWS
            && let Some(mut cursor) = self.waiting.pop()
        {
            let block = &cursor.block;
            if block.form != Form::Nulls {
                self.cursors.push(cursor);
                continue;
            }
            addresses.extend((0..block.rows).map(|row| block.address(row)));
            if cursor.load()? {
                self.waiting.push(cursor);
            }
        }
        Ok(())
    }

    fn take_words(&mut self, addresses: &mut Vec<u64>) -> Result<Keys> {
        let mut words = Vec::with_capacity(BATCH_ROWS);
        let mut winner = self.winner::<true>();
        while winner != ENDED && words.len() < BATCH_ROWS {
            let cursor = &self.cursors[winner as usize];
            words.push((winner >> 64) as u64);
            addresses.push(cursor.block.address(cursor.row));
            winner = self.advance::<true>(winner as usize)?;
        }
        self.tree[0] = winner;
        Ok(Keys::Words(words))
    }

    fn take_bytes(&mut self, addresses: &mut Vec<u64>) -> Result<Keys> {
        let mut keys = ByteKeys::with_capacity(BATCH_ROWS, BATCH_BYTES / 4);
        let mut winner = self.winner::<false>();
        while winner != ENDED && keys.len() < BATCH_ROWS && keys.data.len() < BATCH_BYTES {
            let cursor = &self.cursors[winner as usize];
            keys.push(cursor.block.key(cursor.row));
            addresses.push(cursor.block.address(cursor.row));
            winner = self.advance::<false>(winner as usize)?;
        }
        self.tree[0] = winner;
        Ok(Keys::Bytes(keys))
    }

    /// The least head. The first call plays every match.
    fn winner<const WORDS: bool>(&mut self) -> Head {
        if self.tree.is_empty() {
            let leaves = self.cursors.len().next_power_of_two();
            let mut winners = vec![ENDED; 2 * leaves];
            for (number, cursor) in self.cursors.iter().enumerate() {
                winners[leaves + number] = cursor.head::<WORDS>(number);
            }
            self.tree = vec![ENDED; leaves];
            for node in (1..leaves).rev() {
                let (left, right) = (winners[2 * node], winners[2 * node + 1]);
                (winners[node], self.tree[node]) = self.play::<WORDS>(left, right);
            }
            self.tree[0] = winners[1];
        }
        self.tree[0]
    }

    /// Moves a run past its head, and replays its matches up to the root.
    #[inline]
    fn advance<const WORDS: bool>(&mut self, number: usize) -> Result<Head> {
        let cursor = &mut self.cursors[number];
        cursor.row += 1;
        let mut winner = match cursor.row < cursor.block.rows || cursor.load()? {
            true => cursor.head::<WORDS>(number),
            false => ENDED,
        };
        let mut node = (self.tree.len() + number) / 2;
        while node > 0 {
            (winner, self.tree[node]) = self.play::<WORDS>(winner, self.tree[node]);
            node /= 2;
        }
        Ok(winner)
    }

    /// The winner and the loser.
    #[inline]
    fn play<const WORDS: bool>(&self, a: Head, b: Head) -> (Head, Head) {
        let mut a_wins = a < b;
        if !WORDS && a >> 64 == b >> 64 && is_cut((a >> 64) as u64) {
            let whole = |head: Head| {
                let cursor = &self.cursors[head as usize];
                (cursor.block.key(cursor.row), head)
            };
            a_wins = whole(a) < whole(b);
        }
        // Random keys would defeat the branch predictor in every second match.
        let pick = std::hint::select_unpredictable;
        (pick(a_wins, a, b), pick(a_wins, b, a))
    }
}
