//! Groups the rows of scanned batches by key, in memory.

use ahash::RandomState;
use arrow::array::{Array, ArrayRef, AsArray, GenericListArray, OffsetSizeTrait};
use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;
use hashbrown::HashTable;
use lance_arrow::iter_str_array;

use super::super::input::ids;
use super::super::sort::Keys;
use crate::base::cores::{prefetch, prefetch_for_write};
use crate::base::error::Result;
use crate::format::containers::List;
use crate::format::row_sets::{Layout, NULL_TRIGRAM, TRIGRAM_KEYS, trigrams};

/// Stands for the rows whose list is null. No value has this key, and it sorts first.
pub(super) const NULL_LISTS: &[u8] = &[];
/// About what a key takes in memory beside its bytes, with room for tables that grow by doubling.
const KEY_OVERHEAD_BYTES: usize = 224;
/// A key of up to this many bytes is told from others by its [`Slot`] alone.
const SHORT_KEY_BYTES: usize = 16;
const KEYS_AT_ONCE: usize = 64;
/// The slots of so many keys stay in the processor's cache.
const CACHED_KEYS: usize = 4096;

/// A key in Arrow's row format, and the containers of its rows.
pub(super) type Posting = (Box<[u8]>, Vec<u8>);

pub(super) struct Postings {
    layout: Layout,
    encoding: Keys,
    slots: HashTable<Slot>,
    hasher: RandomState,
    /// For each trigram, one more than its number, or 0.
    trigrams: Vec<u32>,
    /// By number.
    keys: Vec<Box<[u8]>>,
    lists: Vec<List>,
    bytes: usize,
}

struct Slot {
    ends: [u64; 2],
    length: u32,
    number: u32,
}

impl Postings {
    /// `schema` is that of the index's file.
    pub fn new(layout: Layout, schema: &SchemaRef) -> Result<Self> {
        Ok(Self {
            layout,
            encoding: Keys::new([schema.field(0).data_type().clone()])?,
            slots: HashTable::new(),
            hasher: RandomState::new(),
            trigrams: Vec::new(),
            keys: Vec::new(),
            lists: Vec::new(),
            bytes: 0,
        })
    }

    /// Takes rows while it holds less than `most_bytes`. Gives how many it took.
    pub fn add(&mut self, batch: &RecordBatch, most_bytes: usize) -> Result<usize> {
        let (values, ids) = (batch.column(0), ids(batch));
        match self.layout {
            Layout::Bitmap => self.add_values(values, ids, most_bytes),
            Layout::LabelList => match values.as_list_opt::<i32>() {
                Some(lists) => self.add_labels(lists, ids, most_bytes),
                None => self.add_labels(values.as_list::<i64>(), ids, most_bytes),
            },
            Layout::Ngram => self.add_texts(values, ids, most_bytes),
        }
    }

    fn add_values(&mut self, values: &ArrayRef, ids: &[u64], most_bytes: usize) -> Result<usize> {
        let keys = self.encoding.encode(std::slice::from_ref(values))?;
        let (mut pairs, mut taken) = (keys.iter().zip(ids), 0);
        let mut waiting = Vec::with_capacity(KEYS_AT_ONCE);
        while taken < ids.len() && self.bytes < most_bytes {
            let next = pairs.by_ref().take(KEYS_AT_ONCE);
            waiting.extend(next.map(|(key, id)| (key.data(), *id)));
            taken += waiting.len();
            self.push(&mut waiting);
        }
        Ok(taken)
    }

    fn add_labels<O: OffsetSizeTrait>(
        &mut self,
        lists: &GenericListArray<O>,
        ids: &[u64],
        most_bytes: usize,
    ) -> Result<usize> {
        let start = |row: usize| lists.value_offsets()[row].as_usize();
        let labels = lists.values().slice(start(0), start(ids.len()) - start(0));
        let (keys, first) = (self.encoding.encode(&[labels])?, start(0));
        let (mut waiting, mut row) = (Vec::with_capacity(KEYS_AT_ONCE), 0);
        while row < ids.len() && self.bytes < most_bytes {
            let mut add = |key| {
                waiting.push((key, ids[row]));
                if waiting.len() == KEYS_AT_ONCE {
                    self.push(&mut waiting);
                }
            };
            match lists.is_null(row) {
                true => add(NULL_LISTS),
                false => {
                    (start(row)..start(row + 1)).for_each(|at| add(keys.row(at - first).data()))
                }
            }
            row += 1;
        }
        self.push(&mut waiting);
        Ok(row)
    }

    fn add_texts(&mut self, texts: &ArrayRef, ids: &[u64], most_bytes: usize) -> Result<usize> {
        if self.trigrams.is_empty() {
            self.trigrams = vec![0; TRIGRAM_KEYS];
        }
        for (row, (text, id)) in iter_str_array(texts).zip(ids).enumerate() {
            if self.bytes >= most_bytes {
                return Ok(row);
            }
            match text {
                Some(text) => trigrams(text, |keys| self.push_trigrams(keys, *id))?,
                None => self.push_trigrams(&[NULL_TRIGRAM], *id)?,
            }
        }
        Ok(ids.len())
    }

    fn push_trigrams(&mut self, keys: &[u32], id: u64) -> Result<()> {
        let mut grown = 0;
        for key in keys {
            let number = match self.trigrams[*key as usize].checked_sub(1) {
                Some(number) => number,
                None => self.insert_trigram(*key)?,
            };
            grown += self.lists[number as usize].push(id);
        }
        self.bytes += grown;
        Ok(())
    }

    #[cold]
    fn insert_trigram(&mut self, key: u32) -> Result<u32> {
        let column: ArrayRef = std::sync::Arc::new(UInt32Array::from(vec![key]));
        let number = self.insert(self.encoding.encode(&[column])?.row(0).data());
        self.trigrams[key as usize] = number + 1;
        Ok(number)
    }

    /// Empties up to [`KEYS_AT_ONCE`] pairs of a key and a row into the lists. A rare key misses
    /// the cache at its slot, its list and the list's end, so each step is taken for all at once.
    fn push(&mut self, waiting: &mut Vec<(&[u8], u64)>) {
        let (mut hashes, mut numbers) = ([0; KEYS_AT_ONCE], [0; KEYS_AT_ONCE]);
        let may_miss = self.lists.len() > CACHED_KEYS;
        for ((key, _), hashed) in waiting.iter().zip(&mut hashes) {
            *hashed = hash(&self.hasher, key);
            if may_miss && let Some(likely) = self.slots.find(*hashed, |_| true) {
                prefetch(likely);
            }
        }
        for (nth, (key, _)) in waiting.iter().enumerate() {
            numbers[nth] = self.number_of(key, hashes[nth]) as usize;
            prefetch(&self.lists[numbers[nth]]);
        }
        for number in &numbers[..waiting.len()] {
            prefetch_for_write(self.lists[*number].end());
        }
        for ((_, id), number) in waiting.drain(..).zip(numbers) {
            self.bytes += self.lists[number].push(id);
        }
    }

    #[inline]
    fn number_of(&mut self, key: &[u8], hash: u64) -> u32 {
        let (ends, length) = (ends(key), key.len() as u32);
        let is_it = |slot: &Slot| {
            (slot.ends, slot.length) == (ends, length)
                && (key.len() <= SHORT_KEY_BYTES || *self.keys[slot.number as usize] == *key)
        };
        match self.slots.find(hash, is_it) {
            Some(slot) => slot.number,
            None => self.insert_slot(key),
        }
    }

    #[cold]
    fn insert_slot(&mut self, key: &[u8]) -> u32 {
        let slot = Slot {
            ends: ends(key),
            length: key.len() as u32,
            number: self.insert(key),
        };
        let rehash = |slot: &Slot| hash(&self.hasher, &self.keys[slot.number as usize]);
        let inserted = (self.slots).insert_unique(hash(&self.hasher, key), slot, rehash);
        inserted.get().number
    }

    fn insert(&mut self, key: &[u8]) -> u32 {
        self.bytes += key.len() + KEY_OVERHEAD_BYTES;
        self.keys.push(key.into());
        self.lists.push(List::default());
        self.keys.len() as u32 - 1
    }

    /// Empties it, in the order of the keys.
    pub fn take(&mut self) -> Vec<Posting> {
        (self.slots, self.trigrams, self.bytes) = (HashTable::new(), Vec::new(), 0);
        let lists = std::mem::take(&mut self.lists).into_iter();
        let keys = std::mem::take(&mut self.keys).into_iter();
        let mut postings = Vec::from_iter(keys.zip(lists.map(List::finish)));
        postings.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        postings
    }
}

#[inline]
fn hash(hasher: &RandomState, key: &[u8]) -> u64 {
    match ends(key) {
        [head, tail] if key.len() <= SHORT_KEY_BYTES => hasher.hash_one((head, tail)),
        _ => hasher.hash_one(key),
    }
}

/// A key's first and last bytes, which may overlap. They are all those of a short key.
#[inline]
fn ends(key: &[u8]) -> [u64; 2] {
    if let (Some(head), Some(tail)) = (key.first_chunk(), key.last_chunk()) {
        [u64::from_le_bytes(*head), u64::from_le_bytes(*tail)]
    } else if let (Some(head), Some(tail)) = (key.first_chunk(), key.last_chunk()) {
        [u32::from_le_bytes(*head), u32::from_le_bytes(*tail)].map(u64::from)
    } else {
        let bytes = key.iter().map(|byte| u64::from(*byte));
        [bytes.fold(0, |all, byte| all << 8 | byte), 0]
    }
}
