//! Blocks, which engines move from splits to partitions, and the place where they wait.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::base::error::{Error, Result};
use crate::shuffle::page_cache::{UNWRITTEN_BYTES, close_behind, prefetch};
use crate::shuffle::spill::{LARGEST_WRITE, Spill};

/// The last byte is the format's version.
const MAGIC: &[u8; 8] = b"LIXBLK\0\x02";
/// The magic and a checksum of all after it, then the label.
const SEAL_BYTES: usize = 16;
const HEADER_BYTES: usize = SEAL_BYTES + 32;

/// Partitions spill into this many files. Writers then seldom wait for each other, and a file goes
/// as soon as its partitions are built.
const SPILL_FILES: u32 = 64;
/// This share of the budget is for the bytes that wait for a write to those files.
const WRITES_IN_BUDGET: usize = 8;
/// A segment of more budgets than this mostly spills anyway, so its blocks get half the memory. The
/// other half makes up for its longer runs, and for the writes that wait.
const MOSTLY_SPILLED: usize = 2;

/// Where a block belongs.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Label {
    pub segment_id: Uuid,
    pub partition: u32,
    pub split: u32,
    pub run: u32,
    /// Its place within the run.
    pub sequence: u32,
}

impl Label {
    /// The label for a partition that many places further on.
    pub fn for_partition(mut self, within_segment: usize) -> Self {
        self.partition += within_segment as u32;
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
    bytes: Bytes,
    outlook: Outlook,
}

/// What a block's segment has in all, or zeros. This does not travel with the bytes, since an
/// exchange that gets those holds only some partitions.
#[derive(Clone, Copy, Default)]
struct Outlook {
    /// An estimate, for all its blocks.
    bytes: usize,
    partitions: usize,
}

impl Block {
    /// `fill` appends the payload, of at most about `size` bytes.
    pub(crate) fn new(label: Label, size: usize, fill: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + size);
        bytes.put_slice(MAGIC);
        bytes.put_u64_le(0);
        bytes.put_u128(label.segment_id.as_u128());
        for number in [label.partition, label.split, label.run, label.sequence] {
            bytes.put_u32_le(number);
        }
        fill(&mut bytes);
        bytes.shrink_to_fit();
        let checksum = xxh3_64(&bytes[SEAL_BYTES..]);
        bytes[MAGIC.len()..SEAL_BYTES].copy_from_slice(&checksum.to_le_bytes());
        Self {
            label,
            bytes: bytes.into(),
            outlook: Outlook::default(),
        }
    }

    /// Says that its segment has about that many blocks like it, for that many partitions.
    pub(crate) fn one_of(mut self, blocks: usize, partitions: usize) -> Self {
        // Without what every block has, or a short one would make the segment seem huge.
        const FIXED_BYTES: usize = 128;
        let bytes = (self.bytes.len().saturating_sub(FIXED_BYTES)).saturating_mul(blocks);
        self.outlook = Outlook { bytes, partitions };
        self
    }

    /// Reads what [`Block::as_bytes`] gave.
    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        let header = bytes.get(..HEADER_BYTES);
        let mut header = header.and_then(|h| h.strip_prefix(MAGIC)).ok_or_else(|| {
            Error::invalid("these bytes are not a block of this release of lance-indexer")
        })?;
        if header.get_u64_le() != xxh3_64(&bytes[SEAL_BYTES..]) {
            return Err(Error::invalid(
                "a block is truncated or damaged: its checksum does not match",
            ));
        }
        let label = Label {
            segment_id: Uuid::from_u128(header.get_u128()),
            partition: header.get_u32_le(),
            split: header.get_u32_le(),
            run: header.get_u32_le(),
            sequence: header.get_u32_le(),
        };
        Ok(Self {
            label,
            bytes,
            outlook: Outlook::default(),
        })
    }

    /// The partition whose build needs it.
    pub fn partition(&self) -> usize {
        self.label.partition as usize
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
/// The files have no names, so they go when this is dropped or the process dies.
pub struct Exchange {
    memory_budget: usize,
    spill_folder: PathBuf,
    state: Mutex<State>,
}

/// A partition's blocks by split, run and sequence.
type Shelf = BTreeMap<(u32, u32, u32), Slot>;

#[derive(Default)]
struct State {
    shelves: HashMap<(Uuid, u32), Shelf>,
    in_memory: usize,
    /// The bytes that each segment's blocks have brought.
    received: HashMap<Uuid, u64>,
    /// The files, which their blocks keep open.
    spills: HashMap<u32, Weak<Spill>>,
    /// The partitions whose builds have begun, and those that the disk was asked to read.
    begun: HashSet<(Uuid, u32)>,
    prefetched: HashSet<(Uuid, u32)>,
}

impl State {
    /// Notes that a build begins. Gives what to prefetch: its spilled blocks, and those of as many
    /// further partitions as are being built, since engines take partitions in order.
    fn begin(&mut self, segment_id: Uuid, partition: u32) -> Vec<(Arc<Spill>, Range<u64>)> {
        self.begun.insert((segment_id, partition));
        let soon = (partition..).take(1 + self.begun.len());
        let shelves = soon.filter_map(|partition| {
            let key = (segment_id, partition);
            (self.shelves.get(&key)).filter(|_| self.prefetched.insert(key))
        });
        shelves.flat_map(spilled_ranges).collect()
    }
}

/// Allocators round the sizes of blocks up by about a quarter.
fn memory_of(payload: &Bytes) -> usize {
    payload.len() + payload.len() / 4
}

/// Where a shelf's blocks are in their file, with neighbours joined.
fn spilled_ranges(shelf: &Shelf) -> Vec<(Arc<Spill>, Range<u64>)> {
    let spilled = shelf.values().filter_map(|slot| match slot {
        Slot::Memory(_) => None,
        Slot::Disk { file, offset, size } => Some((file, *offset..offset + *size as u64)),
    });
    let mut spilled: Vec<_> = spilled.collect();
    spilled.sort_unstable_by_key(|(_, range)| range.start);
    let stretches = spilled.chunk_by(|a, b| a.1.end == b.1.start);
    let joined = stretches.map(|all| (all[0].0.clone(), all[0].1.start..all[all.len() - 1].1.end));
    joined.collect()
}

#[derive(Clone)]
enum Slot {
    Memory(Bytes),
    Disk {
        file: Arc<Spill>,
        offset: u64,
        size: usize,
    },
}

impl Exchange {
    /// An empty exchange, which spills into `spill_folder` or else the temporary folder.
    pub fn new(memory_budget: usize, spill_folder: Option<PathBuf>) -> Self {
        Self {
            memory_budget,
            spill_folder: spill_folder.unwrap_or_else(std::env::temp_dir),
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a block. They may come in any order, and one that comes again counts once.
    pub fn put(&self, block: Block) -> Result<()> {
        let label = block.label;
        let slot = self.store(&block).map_err(|error| {
            let folder = self.spill_folder.display();
            error.at(format_args!("cannot spill sorted rows to {folder}"))
        })?;
        let mut state = self.state();
        *state.received.entry(label.segment_id).or_default() += block.bytes.len() as u64;
        let shelf = state.shelves.entry((label.segment_id, label.partition));
        let place = (label.split, label.run, label.sequence);
        if let Some(Slot::Memory(repeated)) = shelf.or_default().insert(place, slot) {
            state.in_memory -= memory_of(&repeated);
        }
        Ok(())
    }

    fn store(&self, block: &Block) -> Result<Slot> {
        let (payload, partition) = (block.payload(), block.label.partition);
        let size = payload.len();
        let for_writes = self.memory_budget / WRITES_IN_BUDGET;
        let mut for_blocks = self.memory_budget - for_writes;
        if block.outlook.bytes / MOSTLY_SPILLED > self.memory_budget {
            for_blocks /= 2;
        }
        let mut state = self.state();
        if state.in_memory + memory_of(&payload) <= for_blocks {
            state.in_memory += memory_of(&payload);
            return Ok(Slot::Memory(payload));
        }
        let open = state.spills.entry(partition % SPILL_FILES).or_default();
        let (file, is_new) = match open.upgrade() {
            Some(file) => (file, false),
            None => (Arc::new(Spill::new(&self.spill_folder)?), true),
        };
        *open = Arc::downgrade(&file);
        let files = state.spills.len();
        drop(state);
        if is_new {
            let sharing = block.outlook.partitions.clamp(1, SPILL_FILES as usize);
            file.expect((block.outlook.bytes / sharing) as u64, sharing as u64);
        }
        let step = 1 << (for_writes / files).clamp(1, LARGEST_WRITE).ilog2();
        let offset = file.append(&payload, step, UNWRITTEN_BYTES / files as u64)?;
        Ok(Slot::Disk { file, offset, size })
    }

    /// Frees the blocks of a partition that has been built.
    pub(crate) fn free(&self, segment_id: Uuid, partition: usize) {
        let key = (segment_id, partition as u32);
        let mut state = self.state();
        let shelf = state.shelves.remove(&key).unwrap_or_default();
        state.begun.remove(&key);
        state.prefetched.remove(&key);
        for slot in shelf.values() {
            if let Slot::Memory(payload) = slot {
                state.in_memory -= memory_of(payload);
            }
        }
        drop(state);
        let spill = shelf.into_values().find_map(|slot| match slot {
            Slot::Memory(_) => None,
            Slot::Disk { file, .. } => Some(file),
        });
        if let Some(unused) = spill.and_then(Arc::into_inner) {
            close_behind(unused);
        }
    }

    /// The size of the blocks that it has taken for a segment.
    pub(crate) fn received_bytes(&self, segment_id: Uuid) -> u64 {
        self.state().received.get(&segment_id).copied().unwrap_or(0)
    }

    /// A partition's runs, in the order of their splits. They stay, so a build can run twice.
    pub(crate) fn runs(&self, segment_id: Uuid, partition: usize) -> Vec<Run> {
        let spills: Vec<_> = (self.state().spills.values().filter_map(Weak::upgrade)).collect();
        spills.into_iter().for_each(|file| file.settle());
        let mut state = self.state();
        prefetch(state.begin(segment_id, partition as u32));
        let shelf = state.shelves.get(&(segment_id, partition as u32));
        let mut runs: BTreeMap<(u32, u32), Run> = BTreeMap::new();
        for ((split, run, _), slot) in shelf.into_iter().flatten() {
            let run = runs.entry((*split, *run)).or_default();
            run.0.push_back(slot.clone());
        }
        runs.into_values().collect()
    }
}

/// The blocks of one sorted run for one partition.
#[derive(Default)]
pub(crate) struct Run(VecDeque<Slot>);

impl Run {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn next_payload(&mut self) -> Result<Option<Bytes>> {
        Ok(match self.0.pop_front() {
            None => None,
            Some(Slot::Memory(payload)) => Some(payload),
            Some(Slot::Disk { file, offset, size }) => Some(file.read(offset, size)?.into()),
        })
    }
}
