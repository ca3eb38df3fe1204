//! Blocks, which engines move from splits to partitions, and the place where they wait.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::base::error::{Error, Result};
use crate::shuffle::spill::Spill;

/// The last byte is the format's version.
const MAGIC: &[u8; 8] = b"LIXBLK\0\x04";
/// The magic, a checksum of all after it, and the task that gets the block. The label follows.
const PREFIX_BYTES: usize = 20;
const HEADER_BYTES: usize = PREFIX_BYTES + 40;

/// Partitions spill into this many files. Writers then seldom wait for each other, and a file goes
/// as soon as its partitions are built.
const SPILL_FILES: u32 = 64;

/// Where a block belongs.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Label {
    pub segment_id: Uuid,
    pub partition: u32,
    pub split: u32,
    /// Of the task that cut it. Attempts at a split with the same budget give the same blocks. With
    /// another budget they give each partition the same rows in other blocks, which must not mix.
    pub memory_budget: u64,
    pub run: u32,
    /// Its place within the run.
    pub sequence: u32,
}

impl Label {
    const LAST_RUN: u32 = u32::MAX;

    /// The label for a partition that many places further on.
    pub fn for_partition(mut self, within_segment: usize) -> Self {
        self.partition += within_segment as u32;
        self
    }

    /// The label of the last block that a split sends a partition, which is a run of its own. It
    /// tells an attempt that finished from one that broke off.
    pub fn last(mut self) -> Self {
        self.run = Self::LAST_RUN;
        self
    }
}

/// How large to cut the blocks of a segment with that many runs. A build holds a block of each.
pub(crate) fn block_bytes(memory_budget: usize, runs: usize) -> usize {
    (memory_budget / 16 / runs.max(1)).clamp(8 << 10, 256 << 10)
}

/// A piece of a sorted run, on its way to one partition.
#[derive(Clone)]
pub struct Block {
    label: Label,
    /// The label's partition, unless the round has the tasks of other plans too.
    task: u32,
    bytes: Bytes,
}

impl Block {
    /// `fill` appends the payload, of at most about `size` bytes.
    pub(crate) fn new(label: Label, size: usize, fill: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + size);
        bytes.put_slice(MAGIC);
        bytes.resize(PREFIX_BYTES, 0);
        bytes.put_u128(label.segment_id.as_u128());
        bytes.put_u64_le(label.memory_budget);
        for number in [label.partition, label.split, label.run, label.sequence] {
            bytes.put_u32_le(number);
        }
        fill(&mut bytes);
        bytes.shrink_to_fit();
        let checksum = xxh3_64(&bytes[PREFIX_BYTES..]);
        Self::addressed(label, label.partition, checksum, bytes)
    }

    /// The task enters the checksum last, so that it can change without a pass over the payload.
    fn addressed(label: Label, task: u32, checksum: u64, mut bytes: Vec<u8>) -> Self {
        let mut prefix = &mut bytes[MAGIC.len()..PREFIX_BYTES];
        prefix.put_u64_le(checksum ^ u64::from(task));
        prefix.put_u32_le(task);
        let bytes = bytes.into();
        Self { label, task, bytes }
    }

    /// The same block, for the task whose number is higher by `places`.
    pub(crate) fn sent_on_by(self, places: usize) -> Self {
        let checksum = (&self.bytes[MAGIC.len()..]).get_u64_le() ^ u64::from(self.task);
        let task = self.task + places as u32;
        Self::addressed(self.label, task, checksum, self.bytes.into())
    }

    /// Reads what [`Block::as_bytes`] gave.
    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        let header = bytes.get(..HEADER_BYTES);
        let mut header = header.and_then(|h| h.strip_prefix(MAGIC)).ok_or_else(|| {
            Error::invalid("these bytes are not a block of this release of lance-indexer")
        })?;
        let (checksum, task) = (header.get_u64_le(), header.get_u32_le());
        if checksum ^ u64::from(task) != xxh3_64(&bytes[PREFIX_BYTES..]) {
            return Err(Error::invalid(
                "a block is truncated or damaged: its checksum does not match",
            ));
        }
        let label = Label {
            segment_id: Uuid::from_u128(header.get_u128()),
            memory_budget: header.get_u64_le(),
            partition: header.get_u32_le(),
            split: header.get_u32_le(),
            run: header.get_u32_le(),
            sequence: header.get_u32_le(),
        };
        Ok(Self { label, task, bytes })
    }

    /// The partition whose build needs it.
    pub fn partition(&self) -> usize {
        self.task as usize
    }

    /// Its bytes, for the engine to move.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn payload(&self) -> Bytes {
        self.bytes.slice(HEADER_BYTES..)
    }
}

/// Holds blocks until their partitions are built: in memory up to a budget, and on disk past it.
///
/// Clones share the blocks. The files have no names, so they go when the last clone is dropped or
/// the process dies.
#[derive(Clone)]
pub struct Exchange(Arc<Shared>);

struct Shared {
    memory_budget: usize,
    spill_folder: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each partition's blocks, by split and then by the budget under which they were cut.
    partitions: HashMap<(Uuid, u32), BTreeMap<u32, BTreeMap<u64, Blocks>>>,
    in_memory: usize,
    /// The files, which their blocks keep open.
    spills: HashMap<u32, Weak<Spill>>,
}

/// By run and sequence.
type Blocks = BTreeMap<(u32, u32), Slot>;

#[derive(Clone)]
enum Slot {
    Memory(Bytes),
    Disk {
        file: Arc<Spill>,
        offset: u64,
        size: usize,
    },
}

impl Slot {
    /// Allocators round the sizes of blocks up by about a quarter.
    fn memory(&self) -> usize {
        match self {
            Self::Memory(payload) => payload.len() + payload.len() / 4,
            Self::Disk { .. } => 0,
        }
    }
}

impl Exchange {
    /// An empty exchange, which spills into `spill_folder` or else the temporary folder.
    pub fn new(memory_budget: usize, spill_folder: Option<PathBuf>) -> Self {
        Self(Arc::new(Shared {
            memory_budget,
            spill_folder: spill_folder.unwrap_or_else(std::env::temp_dir),
            state: Mutex::default(),
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a block. They may come in any order, and the rows of a split that ran again count
    /// once, whatever the budgets of its attempts.
    pub fn put(&self, block: Block) -> Result<()> {
        let label = block.label;
        let slot = self.store(&block).map_err(|error| {
            let folder = self.0.spill_folder.display();
            error.at(format_args!("cannot spill sorted rows to {folder}"))
        })?;
        let mut state = self.state();
        let splits = state.partitions.entry((label.segment_id, label.partition));
        let attempts = splits.or_default().entry(label.split).or_default();
        let blocks = attempts.entry(label.memory_budget).or_default();
        if let Some(repeated) = blocks.insert((label.run, label.sequence), slot) {
            state.in_memory -= repeated.memory();
        }
        Ok(())
    }

    fn store(&self, block: &Block) -> Result<Slot> {
        let kept = Slot::Memory(block.payload());
        let mut state = self.state();
        if state.in_memory + kept.memory() <= self.0.memory_budget {
            state.in_memory += kept.memory();
            return Ok(kept);
        }
        let open = state.spills.entry(block.label.partition % SPILL_FILES);
        let open = open.or_default();
        let file = match open.upgrade() {
            Some(file) => file,
            None => Arc::new(Spill::new(&self.0.spill_folder)?),
        };
        *open = Arc::downgrade(&file);
        drop(state);
        let payload = block.payload();
        let (offset, size) = (file.append(&payload)?, payload.len());
        Ok(Slot::Disk { file, offset, size })
    }

    /// Frees the blocks of a partition that has been built.
    pub(crate) fn free(&self, segment_id: Uuid, partition: usize) {
        let mut state = self.state();
        let splits = state.partitions.remove(&(segment_id, partition as u32));
        let attempts = splits.iter().flat_map(BTreeMap::values);
        let slots = attempts.flat_map(BTreeMap::values).flat_map(Blocks::values);
        state.in_memory -= slots.map(Slot::memory).sum::<usize>();
        // Closing a large file takes a while, so that comes after the lock.
        drop(state);
    }

    /// A partition's runs, in the order of their splits. They stay, so a build can run twice.
    pub(crate) fn runs(&self, segment_id: Uuid, partition: usize) -> Vec<Run> {
        let is_finished = |blocks: &&Blocks| blocks.range((Label::LAST_RUN, 0)..).next().is_some();
        let state = self.state();
        let splits = state.partitions.get(&(segment_id, partition as u32));
        let mut runs = Vec::new();
        for attempts in splits.into_iter().flat_map(BTreeMap::values) {
            let mut by_number: BTreeMap<u32, Run> = BTreeMap::new();
            let chosen = attempts.values().max_by_key(is_finished);
            for ((run, _), slot) in chosen.into_iter().flatten() {
                by_number.entry(*run).or_default().0.push_back(slot.clone());
            }
            runs.extend(by_number.into_values());
        }
        runs
    }
}

/// The blocks of one sorted run for one partition.
#[derive(Default)]
pub(crate) struct Run(VecDeque<Slot>);

impl Run {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The size of its largest payload.
    pub fn largest_block(&self) -> usize {
        let sizes = self.0.iter().map(|slot| match slot {
            Slot::Memory(payload) => payload.len(),
            Slot::Disk { size, .. } => *size,
        });
        sizes.max().unwrap_or(0)
    }

    pub fn next_payload(&mut self) -> Result<Option<Bytes>> {
        Ok(match self.0.pop_front() {
            None => None,
            Some(Slot::Memory(payload)) => Some(payload),
            Some(Slot::Disk { file, offset, size }) => Some(file.read(offset, size)?.into()),
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::SmallRng;
    use rand::seq::SliceRandom;

    use super::*;

    /// The blocks of an attempt that cuts the bytes 0 to 99 into runs of two blocks.
    fn attempt(split: u32, memory_budget: u64) -> Vec<Block> {
        let mut label = Label {
            split,
            memory_budget,
            ..Label::default()
        };
        let bytes: Vec<u8> = (0..100).collect();
        let cut = (0..)
            .zip(bytes.chunks(memory_budget as usize))
            .map(|(nth, bytes)| {
                (label.run, label.sequence) = (nth / 2, nth);
                Block::new(label, bytes.len(), |out| out.put_slice(bytes))
            });
        let mut blocks: Vec<_> = cut.collect();
        blocks.push(Block::new(label.last(), 0, |_| ()));
        blocks
    }

    fn bytes_in(exchange: &Exchange) -> Vec<u8> {
        let mut bytes = Vec::new();
        for mut run in exchange.runs(Uuid::nil(), 0) {
            while let Some(payload) = run.next_payload().unwrap() {
                bytes.extend(payload);
            }
        }
        bytes
    }

    #[test]
    fn splits_count_once_whatever_the_order_and_the_budgets_of_their_attempts() {
        for seed in 0..20 {
            let broken_off = |budget| attempt(0, budget)[..3].to_vec();
            let first = [broken_off(3), attempt(0, 7), broken_off(7), broken_off(20)];
            let second = [attempt(1, 9), attempt(1, 9), attempt(1, 30)];
            let mut blocks = [first.concat(), second.concat()].concat();
            blocks.shuffle(&mut SmallRng::seed_from_u64(seed));
            let exchange = Exchange::new(40 * seed as usize, None);
            for block in blocks {
                let received = Block::from_bytes(block.as_bytes().to_vec().into());
                exchange.clone().put(received.unwrap()).unwrap();
            }
            let expected: Vec<u8> = (0..100).chain(0..100).collect();
            assert_eq!(bytes_in(&exchange), expected, "seed {seed}");
        }
    }

    #[test]
    fn only_what_passes_the_budget_spills_and_a_freed_partition_makes_room() {
        let folder = tempfile::tempdir().unwrap();
        let exchange = Exchange::new(130, Some(folder.path().join("missing")));
        let put = |split| {
            attempt(split, 20)
                .into_iter()
                .try_for_each(|b| exchange.put(b))
        };
        put(0).unwrap();
        assert!(put(1).unwrap_err().to_string().contains("cannot spill"));
        exchange.free(Uuid::nil(), 0);
        put(1).unwrap();
        assert_eq!(bytes_in(&exchange), Vec::from_iter(0..100));
    }
}
