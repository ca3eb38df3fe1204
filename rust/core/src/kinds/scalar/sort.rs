//! An external sort that groups row ids by key, within a task's budget and in its spill folder.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use ahash::AHashMap;
use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use bytes::{Buf, BufMut, Bytes};
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use crate::base::error::{Error, Result};
use crate::format::posting_lists::{put_varint, take_varint};
use crate::shuffle::spill::Spill;
use crate::table::Target;

/// A merge holds one block of each run.
const BLOCK_BYTES: usize = 128 << 10;
const LEAST_RUN_BYTES: usize = 16 << 10;
/// About what a key takes in memory beside its bytes, with room for a table that grows by doubling.
const KEY_OVERHEAD_BYTES: usize = 160;

/// A key and some of its rows.
pub(super) struct Entry {
    /// In Arrow's row format, whose bytes sort as the values do, nulls first.
    key: Bytes,
    /// A serialized `RoaringTreemap`.
    rows: Bytes,
}

/// Entries with ascending keys. All those of one key lie in one block.
pub(super) type Blocks = BoxStream<'static, Result<Vec<Entry>>>;

/// Turns columns into keys, and back.
#[derive(Clone)]
pub(super) struct Keys(Arc<RowConverter>);

impl Keys {
    pub fn new(types: impl IntoIterator<Item = DataType>) -> Result<Self> {
        let fields = types.into_iter().map(SortField::new).collect();
        Ok(Self(Arc::new(RowConverter::new(fields)?)))
    }

    pub fn encode(&self, columns: &[ArrayRef]) -> Result<arrow::row::Rows> {
        Ok(self.0.convert_columns(columns)?)
    }

    /// A dictionary comes back as its values.
    pub fn decode<'a>(&self, keys: impl IntoIterator<Item = &'a Bytes>) -> Result<Vec<ArrayRef>> {
        let (parser, keys) = (self.0.parser(), Vec::from_iter(keys));
        Ok(self
            .0
            .convert_rows(keys.iter().map(|key| parser.parse(key)))?)
    }
}

/// The row ids of one key, each as a varint of its distance from the last, which may wrap.
#[derive(Default)]
struct Ids {
    distances: Vec<u8>,
    last: u64,
}

impl Ids {
    fn push(&mut self, id: u64) {
        if id != self.last || self.distances.is_empty() {
            put_varint(&mut self.distances, id.wrapping_sub(self.last));
            self.last = id;
        }
    }

    fn into_set(self) -> RoaringTreemap {
        let (mut bytes, mut id, mut set) = (self.distances.iter(), 0_u64, RoaringTreemap::new());
        while !bytes.as_slice().is_empty() {
            id = id.wrapping_add(take_varint(&mut bytes));
            set.insert(id);
        }
        set
    }
}

pub(super) struct Sorter {
    keys: Keys,
    groups: AHashMap<Box<[u8]>, Ids>,
    bytes: usize,
    most_bytes: usize,
    folder: PathBuf,
    spill: Option<Arc<Spill>>,
    /// The offset and the size of each block of each spilled run.
    runs: Vec<Vec<(u64, usize)>>,
}

impl Sorter {
    /// Sorts what `add` takes from each batch. It runs on the task's cores.
    pub async fn sort(
        target: &Target,
        keys: &Keys,
        mut batches: BoxStream<'_, Result<RecordBatch>>,
        add: impl Fn(&mut Self, &RecordBatch) -> Result<()> + Copy + Send + 'static,
    ) -> Result<Blocks> {
        let folder = target
            .spill_folder
            .clone()
            .unwrap_or_else(std::env::temp_dir);
        let mut sorter = Self::new(
            keys,
            (target.memory_budget / 3).max(LEAST_RUN_BYTES),
            folder,
        );
        let threads = target.cores.start()?;
        while let Some(batch) = batches.try_next().await? {
            let added = (threads.clone()).run(move |_| add(&mut sorter, &batch).map(|()| sorter));
            sorter = added.await?;
        }
        threads.run(|_| Ok(sorter.finish())).await
    }

    fn new(keys: &Keys, most_bytes: usize, folder: PathBuf) -> Self {
        Self {
            keys: keys.clone(),
            groups: AHashMap::new(),
            bytes: 0,
            most_bytes,
            folder,
            spill: None,
            runs: Vec::new(),
        }
    }

    /// Takes a row id for each row of the key's columns.
    pub fn add(&mut self, columns: &[ArrayRef], ids: &[u64]) -> Result<()> {
        for (key, id) in self.keys.encode(columns)?.iter().zip(ids) {
            let key = key.data();
            let group = match self.groups.get_mut(key) {
                Some(group) => group,
                None => {
                    self.bytes += key.len() + KEY_OVERHEAD_BYTES;
                    self.groups.entry(key.into()).or_default()
                }
            };
            let before = group.distances.capacity();
            group.push(*id);
            self.bytes += group.distances.capacity() - before;
            if self.bytes > self.most_bytes {
                let place = format!("cannot spill to {}", self.folder.display());
                self.spill_run().map_err(|error| error.at(place))?;
            }
        }
        Ok(())
    }

    /// Empties the memory into blocks, which are encoded as they are asked for.
    fn take_run(&mut self) -> impl Iterator<Item = Result<Vec<u8>>> + Send + use<> {
        self.bytes = 0;
        let mut groups = Vec::from_iter(std::mem::take(&mut self.groups));
        groups.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut groups = groups.into_iter();
        std::iter::from_fn(move || {
            let mut block = Vec::new();
            while block.len() < BLOCK_BYTES
                && let Some((key, ids)) = groups.next()
            {
                let rows = ids.into_set();
                block.put_u32_le(key.len() as u32);
                block.put_slice(&key);
                block.put_u64_le(rows.serialized_size() as u64);
                if let Err(error) = rows.serialize_into(&mut block) {
                    return Some(Err(error.into()));
                }
            }
            (!block.is_empty()).then_some(Ok(block))
        })
    }

    fn spill_run(&mut self) -> Result<()> {
        let spill = match &self.spill {
            Some(spill) => spill.clone(),
            None => self
                .spill
                .insert(Arc::new(Spill::new(&self.folder)?))
                .clone(),
        };
        let mut run = Vec::new();
        for block in self.take_run() {
            let block = block?;
            run.push((spill.append(&block)?, block.len()));
        }
        self.runs.push(run);
        Ok(())
    }

    fn finish(mut self) -> Blocks {
        let mut runs = vec![stream::iter(self.take_run()).map_ok(entries).boxed()];
        if let Some(spill) = self.spill {
            runs.extend(self.runs.into_iter().map(|run| {
                let spill = spill.clone();
                let read = move |(offset, size)| Ok(entries(spill.read(offset, size)?));
                stream::iter(run).map(read).boxed()
            }));
        }
        merge(runs)
    }
}

fn entries(block: Vec<u8>) -> Vec<Entry> {
    let (mut block, mut entries) = (Bytes::from(block), Vec::new());
    while !block.is_empty() {
        let size = block.get_u32_le() as usize;
        let key = block.split_to(size);
        let size = block.get_u64_le() as usize;
        let rows = block.split_to(size);
        entries.push(Entry { key, rows });
    }
    entries
}

struct Run {
    block: VecDeque<Entry>,
    rest: Blocks,
}

impl Run {
    async fn refill(&mut self) -> Result<()> {
        if self.block.is_empty() {
            self.block = self.rest.try_next().await?.unwrap_or_default().into();
        }
        Ok(())
    }
}

/// Merges runs, none of whose blocks is empty.
fn merge(runs: Vec<Blocks>) -> Blocks {
    let runs = runs.into_iter().map(|rest| Run {
        block: VecDeque::new(),
        rest,
    });
    let step = |mut runs: Vec<Run>| async move {
        let refills: Vec<_> = runs.iter_mut().map(Run::refill).collect();
        try_join_all(refills).await?;
        runs.retain(|run| !run.block.is_empty());
        // Every entry up to the least of the blocks' last keys is at hand.
        let ends = runs.iter().filter_map(|run| run.block.back());
        let Some(bound) = ends.map(|entry| &entry.key).min().cloned() else {
            return Ok::<_, Error>(None);
        };
        let mut merged = Vec::new();
        for run in &mut runs {
            let count = run.block.partition_point(|entry| entry.key <= bound);
            merged.extend(run.block.drain(..count));
        }
        merged.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(Some((merged, runs)))
    };
    stream::try_unfold(runs.collect(), step).boxed()
}

/// A [`Sorter`]'s output as one row for each id: batches of the key's columns, and the ids.
pub(super) fn flatten(
    blocks: Blocks,
    keys: Keys,
) -> BoxStream<'static, Result<(Vec<ArrayRef>, UInt64Array)>> {
    const BATCH_ROWS: usize = 8192;
    const BATCH_BYTES: usize = 4 << 20;
    let batches = blocks.map_ok(move |block| {
        let keys = keys.clone();
        let mut rows = block.into_iter().flat_map(|entry| {
            let (ids, error) = match RoaringTreemap::deserialize_from(&entry.rows[..]) {
                Ok(ids) => (ids, None),
                Err(error) => (RoaringTreemap::new(), Some(Err(Error::from(error)))),
            };
            ids.into_iter()
                .map(move |id| Ok((entry.key.clone(), id)))
                .chain(error)
        });
        stream::iter(std::iter::from_fn(move || {
            let (mut taken, mut ids, mut bytes) = (Vec::new(), Vec::new(), 0);
            while ids.len() < BATCH_ROWS && bytes < BATCH_BYTES {
                match rows.next() {
                    None => break,
                    Some(Err(error)) => return Some(Err(error)),
                    Some(Ok((key, id))) => {
                        bytes += key.len();
                        taken.push(key);
                        ids.push(id);
                    }
                }
            }
            (!ids.is_empty()).then(|| Ok((keys.decode(&taken)?, UInt64Array::from(ids))))
        }))
    });
    batches.try_flatten().boxed()
}

#[cfg(test)]
mod tests {
    use arrow::array::{AsArray, StringArray};
    use futures::FutureExt;
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn rows_come_out_by_key_however_often_the_sort_spills() {
        let folder = tempfile::tempdir().unwrap();
        for (seed, most_bytes) in [(0, usize::MAX), (1, 1 << 20), (2, 50_000)] {
            let mut random = SmallRng::seed_from_u64(seed);
            let mut row = |_| {
                let key = random.random_range(0..20_000_u32) >> random.random_range(0..12);
                ((key > 0).then(|| key.to_string()), random.random::<u64>())
            };
            let mut rows = Vec::from_iter((0..50_000).map(&mut row));
            let keys = Keys::new([DataType::Utf8]).unwrap();
            let mut sorter = Sorter::new(&keys, most_bytes, folder.path().into());
            for chunk in rows.chunks(999) {
                let column = StringArray::from_iter(chunk.iter().map(|row| row.0.as_deref()));
                let ids = Vec::from_iter(chunk.iter().map(|row| row.1));
                sorter.add(&[Arc::new(column) as ArrayRef], &ids).unwrap();
            }
            assert_eq!(sorter.runs.is_empty(), most_bytes == usize::MAX);

            let batches = flatten(sorter.finish(), keys).try_collect::<Vec<_>>();
            let mut found = Vec::new();
            for (columns, ids) in futures::executor::block_on(batches.boxed()).unwrap() {
                let keys = columns[0].as_string::<i32>().iter();
                found.extend(
                    keys.map(|key| key.map(String::from))
                        .zip(ids.values().to_vec()),
                );
            }
            assert!(found.is_sorted_by_key(|row| row.0.clone()));
            found.sort();
            rows.sort();
            assert_eq!(found, rows);
        }
    }

    #[test]
    fn a_missing_spill_folder_is_named() {
        let keys = Keys::new([DataType::Utf8]).unwrap();
        let mut sorter = Sorter::new(&keys, 0, "/no/such/folder".into());
        let column: ArrayRef = Arc::new(StringArray::from(vec!["a"]));
        let error = sorter.add(&[column], &[1]).unwrap_err();
        assert!(error.to_string().contains("/no/such/folder"), "{error}");
    }
}
