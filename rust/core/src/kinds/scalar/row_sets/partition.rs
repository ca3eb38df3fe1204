//! The build stage: joins the pieces of each list in a range of keys, and writes a finished file.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use lance_index::scalar::{CreatedIndex, IndexStore};
use serde::{Deserialize, Serialize};

use super::super::sort::Keys;
use super::KEYS_READ_AT_ONCE;
use super::bounds::as_bound;
use super::payload::{Payload, Pieces, Sent};
use super::postings::NULL_LISTS;
use crate::base::document::base64_bytes;
use crate::base::error::{Error, Result};
use crate::format::containers::Union;
use crate::format::row_sets::Layout;
use crate::shuffle::exchange::Run;
use crate::table::Target;

const BATCH_BYTES: usize = 1 << 20;

/// What a partition tells the merge.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::kinds::scalar) struct Summary {
    pub(super) keys: usize,
    /// The bytes of the widest key, and the most of any [`KEYS_READ_AT_ONCE`] in a row.
    pub(super) widest_key: usize,
    pub(super) widest_read: usize,
    /// The pairs of a key and a row in its file, and those that the splits sent to all partitions.
    pub(super) postings: u64,
    pub(super) all_postings: u64,
    /// Its first and last key, cut as bounds are.
    #[serde(with = "base64_bytes")]
    pub(super) first_key: Vec<u8>,
    #[serde(with = "base64_bytes")]
    pub(super) last_key: Vec<u8>,
}

/// Fails unless the file has each posting that so many splits sent. `schema` is the file's.
pub(in crate::kinds::scalar) async fn write(
    target: &Target,
    layout: Layout,
    schema: SchemaRef,
    runs: Vec<Run>,
    splits: usize,
    store: &dyn IndexStore,
) -> Result<(CreatedIndex, Summary)> {
    let mut merger = Merger::new(layout, runs)?;
    if merger.sent.len() != splits {
        return Err(Error::invalid(format!(
            "it has the last block of {} splits, but the plan has {splits}",
            merger.sent.len()
        )));
    }
    let (mut summary, mut null_lists) = (Summary::default(), Vec::new());
    if layout == Layout::LabelList {
        summary.postings += merger.take_list(NULL_LISTS, &mut null_lists)?;
    }
    let encoding = Keys::new([schema.field(0).data_type().clone()])?;
    let mut file = store.new_index_file(layout.file(), schema.clone()).await?;
    let mut read = Read::default();
    while merger.next_key().is_some() {
        let (mut keys, mut key_bytes) = (Vec::new(), 0);
        let (mut lists, mut offsets) = (Vec::with_capacity(BATCH_BYTES), vec![0]);
        while lists.len() + key_bytes < BATCH_BYTES / 2
            && let Some(key) = merger.next_key().cloned()
        {
            summary.postings += merger.take_list(&key, &mut lists)?;
            offsets.push(i32::try_from(lists.len()).map_err(|_| long_list(target))?);
            summary.widest_key = summary.widest_key.max(key.len());
            summary.widest_read = summary.widest_read.max(read.add(key.len()));
            key_bytes += key.len();
            keys.push(key);
        }
        if summary.keys == 0 {
            summary.first_key = as_bound(&keys[0]);
        }
        summary.last_key = as_bound(&keys[keys.len() - 1]);
        summary.keys += keys.len();
        check_read(target, summary.widest_read)?;
        let keys = cast(&encoding.decode(&keys)?[0], schema.field(0).data_type())?;
        let lists = BinaryArray::try_new(OffsetBuffer::new(offsets.into()), lists.into(), None)?;
        let batch = RecordBatch::try_new(schema.clone(), vec![keys, Arc::new(lists)])?;
        file.write_record_batch(batch).await?;
    }
    let sent: u64 = merger.sent.iter().map(|sent| sent.to_partition).sum();
    if summary.postings != sent {
        return Err(Error::invalid(format!(
            "its blocks have {} pairs of a key and a row, but the splits sent {sent}",
            summary.postings
        )));
    }
    summary.all_postings = merger.sent.iter().map(|sent| sent.to_all).sum();
    let created = layout.finish(file, summary.keys, null_lists.into()).await?;
    Ok((created, summary))
}

fn long_list(target: &Target) -> Error {
    Error::invalid(format!(
        "the rows of one value of column {} take more than 2 GiB; raise num_segments",
        target.column.path
    ))
}

/// Takes the bytes of keys that Lance reads at once.
pub(super) fn check_read(target: &Target, bytes: usize) -> Result<()> {
    if bytes <= i32::MAX as usize {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{KEYS_READ_AT_ONCE} distinct values of column {} pass 2 GiB, which Lance cannot read from \
         a {} index; use a bloomfilter or a btree",
        target.column.path, target.kind
    )))
}

/// The sizes of the last [`KEYS_READ_AT_ONCE`] keys.
#[derive(Default)]
struct Read {
    sizes: VecDeque<usize>,
    bytes: usize,
}

impl Read {
    /// Gives their sum.
    fn add(&mut self, size: usize) -> usize {
        if self.sizes.len() == KEYS_READ_AT_ONCE {
            self.bytes -= self.sizes.pop_front().unwrap_or(0);
        }
        self.sizes.push_back(size);
        self.bytes += size;
        self.bytes
    }
}

struct Merger {
    layout: Layout,
    /// Each run, with what is left of its current block.
    runs: Vec<(Run, Pieces)>,
    /// The next key of each run, its number and its piece. Runs come in the order of their rows.
    heads: BinaryHeap<Reverse<(Bytes, usize, Bytes)>>,
    union: Union,
    /// One for each split that finished.
    sent: Vec<Sent>,
}

impl Merger {
    fn new(layout: Layout, runs: Vec<Run>) -> Result<Self> {
        let runs = runs.into_iter().map(|run| (run, Pieces::default()));
        let mut merger = Self {
            layout,
            runs: runs.collect(),
            heads: BinaryHeap::new(),
            union: Union::default(),
            sent: Vec::new(),
        };
        (0..merger.runs.len()).try_for_each(|nth| merger.advance(nth))?;
        Ok(merger)
    }

    fn advance(&mut self, nth: usize) -> Result<()> {
        let (run, pieces) = &mut self.runs[nth];
        loop {
            if let Some((key, piece)) = pieces.next() {
                self.heads.push(Reverse((key, nth, piece)));
                return Ok(());
            }
            match run.next_payload()?.map(Payload::read).transpose()? {
                Some(Payload::Pieces(next)) => *pieces = next,
                Some(Payload::Counts(sent)) => self.sent.push(sent),
                None => return Ok(()),
            }
        }
    }

    fn next_key(&self) -> Option<&Bytes> {
        self.heads.peek().map(|Reverse((key, ..))| key)
    }

    /// Appends the serialized rows of a key, before which none is left. Gives their count.
    fn take_list(&mut self, key: &[u8], out: &mut Vec<u8>) -> Result<u64> {
        while self.next_key().is_some_and(|next| next == key)
            && let Some(Reverse((_, nth, piece))) = self.heads.pop()
        {
            self.union.add(&piece)?;
            self.advance(nth)?;
        }
        self.union.serialize(self.layout.framing(), out)
    }
}
