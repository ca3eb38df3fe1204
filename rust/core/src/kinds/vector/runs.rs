//! Groups codes by IVF partition: sorts them in runs of blocks, and merges the runs.
//!
//! A block is a tag, and then either codes as an Arrow IPC stream or a [`Trailer`] as JSON. Runs
//! and blocks are cut by counts of rows, so they depend on the budget, but not on the scan's
//! batches or the number of cores.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::compute::interleave_record_batch;
use arrow::datatypes::UInt32Type;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use bytes::{Buf, BufMut};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lance_arrow::{DataTypeExt, RecordBatchExt};
use lance_index::vector::PART_ID_COLUMN;
use serde::{Deserialize, Serialize};

use super::accounting::Account;
use super::encoder::Codes;
use crate::base::error::{Error, Result};
use crate::shuffle::exchange::{Block, Label, Run, block_bytes};

/// Tags have eight bytes, which keeps Arrow's buffers aligned.
const CODES: u64 = 1;
const TRAILER: u64 = 2;
const RUNS_IN_BUDGET: usize = 8;

/// The last block that a split sends each partition.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Trailer {
    /// How many codes went before it.
    codes: u64,
    /// These two are of the whole split, so only the first partition gets them.
    pub account: Account,
    pub loss: f64,
}

/// Makes blocks of a split's codes.
pub(super) struct RunWriter {
    /// Of the next block, as if it were for the first partition.
    label: Label,
    /// The IVF partitions go to the plan's partitions in equal ranges, and each gets a trailer.
    trailers: Vec<Trailer>,
    ivf_partitions: usize,
    /// The rows of all splits whose runs will be merged with these.
    total_rows: usize,
    memory_budget: usize,
    /// The codes of the next run.
    pending: Vec<RecordBatch>,
    pending_rows: usize,
}

type Blocks = Box<dyn Iterator<Item = Result<Block>> + Send>;

impl RunWriter {
    pub fn new(
        label: Label,
        partitions: usize,
        ivf_partitions: usize,
        total_rows: usize,
        memory_budget: usize,
    ) -> Self {
        Self {
            label,
            trailers: (0..partitions).map(|_| Trailer::default()).collect(),
            ivf_partitions,
            total_rows,
            memory_budget,
            pending: Vec::new(),
            pending_rows: 0,
        }
    }

    pub fn blocks(
        self,
        codes: BoxStream<'static, Result<Codes>>,
    ) -> BoxStream<'static, Result<Block>> {
        let runs = stream::try_unfold(Some((self, codes)), |state| async move {
            let Some((mut writer, mut codes)) = state else {
                return Ok::<_, Error>(None);
            };
            Ok(Some(match codes.try_next().await? {
                Some(next) => (stream::iter(writer.push(next)), Some((writer, codes))),
                None => (stream::iter(writer.finish()), None),
            }))
        });
        runs.try_flatten().boxed()
    }

    /// Gives the blocks of the runs that these codes complete.
    fn push(&mut self, codes: Codes) -> Blocks {
        self.trailers[0].account += codes.account;
        self.trailers[0].loss += codes.loss;
        let (mut runs, mut rest) = (Vec::new(), codes.batch);
        while let Some(batch) = rest {
            let run_rows = (self.memory_budget / RUNS_IN_BUDGET / row_bytes(&batch)).max(1);
            let taken = batch.num_rows().min(run_rows - self.pending_rows);
            self.pending.push(batch.slice(0, taken));
            self.pending_rows += taken;
            if self.pending_rows == run_rows {
                runs.push(self.sort_run());
            }
            let left = batch.num_rows() - taken;
            rest = (left > 0).then(|| batch.slice(taken, left));
        }
        Box::new(runs.into_iter().flatten())
    }

    fn finish(mut self) -> Blocks {
        let (last_run, label) = (self.sort_run(), self.label);
        let trailers = self.trailers.into_iter().enumerate();
        let trailers = trailers.map(move |(partition, mut trailer)| {
            trailer.loss = finite_or_zero(trailer.loss);
            let json = serde_json::to_vec(&trailer)?;
            let label = label.for_partition(partition).last();
            Ok(Block::new(label, json.len() + 8, |out| {
                out.put_u64_le(TRAILER);
                out.put_slice(&json);
            }))
        });
        Box::new(last_run.chain(trailers))
    }

    fn sort_run(&mut self) -> Blocks {
        let (batches, rows) = (std::mem::take(&mut self.pending), self.pending_rows);
        if rows == 0 {
            return Box::new(std::iter::empty());
        }
        self.pending_rows = 0;
        self.label.run += 1;
        let (partitions, ivf_partitions) = (self.trailers.len(), self.ivf_partitions);
        let owner = move |id: u32| id as usize * partitions / ivf_partitions;
        let mut order = Vec::with_capacity(rows);
        for (nth, batch) in (0_u32..).zip(&batches) {
            order.extend((0_u32..).zip(ids(batch)).map(|(row, id)| (*id, nth, row)));
        }
        order.sort_by_key(|(id, ..)| *id);
        (order.iter()).for_each(|(id, ..)| self.trailers[owner(*id)].codes += 1);
        let size = block_bytes(self.memory_budget, self.total_rows / rows);
        let block_rows = (size / row_bytes(&batches[0])).max(1);
        let (mut label, mut next) = (self.label, 0);
        Box::new(std::iter::from_fn(move || {
            let left = &order[next..order.len().min(next + block_rows)];
            let partition = owner(left.first()?.0);
            let rows = &left[..left.partition_point(|(id, ..)| owner(*id) == partition)];
            let rows: Vec<_> = rows.iter().map(|r| (r.1 as usize, r.2 as usize)).collect();
            next += rows.len();
            label.sequence += 1;
            Some(block(label.for_partition(partition), &batches, &rows))
        }))
    }
}

/// JSON has no infinity, which distances between huge vectors can reach.
fn finite_or_zero(loss: f64) -> f64 {
    if loss.is_finite() { loss } else { 0.0 }
}

fn row_bytes(batch: &RecordBatch) -> usize {
    let fields = batch.schema_ref().fields().iter();
    fields.filter_map(|f| f.data_type().byte_width_opt()).sum()
}

fn ids(batch: &RecordBatch) -> &[u32] {
    batch[PART_ID_COLUMN].as_primitive::<UInt32Type>().values()
}

/// A block of some rows, each named by its batch and its place in it.
fn block(label: Label, batches: &[RecordBatch], rows: &[(usize, usize)]) -> Result<Block> {
    let batch = interleave_record_batch(&batches.iter().collect::<Vec<_>>(), rows)?;
    let mut written = Ok(());
    let size = rows.len() * row_bytes(&batch) * 9 / 8 + 4096;
    let block = Block::new(label, size, |out| {
        out.put_u64_le(CODES);
        written = StreamWriter::try_new(out, batch.schema_ref()).and_then(|mut w| w.write(&batch));
    });
    Ok(written.map(|()| block)?)
}

/// The codes of some runs, in the order of their IVF partitions, and then of their runs.
pub(super) struct RunMerger {
    /// Each run, with what is left of its current block.
    runs: Vec<(Run, Option<RecordBatch>)>,
    /// The next IVF partition and the number of each run that has one.
    heads: BinaryHeap<Reverse<(u32, usize)>>,
    missing_trailers: isize,
    /// The sum of those that have come.
    trailer: Trailer,
    codes_read: u64,
}

impl RunMerger {
    /// `splits` tasks made the runs.
    pub fn new(runs: Vec<Run>, splits: usize) -> Result<Self> {
        let mut merger = Self {
            runs: runs.into_iter().map(|run| (run, None)).collect(),
            heads: BinaryHeap::new(),
            missing_trailers: splits as isize,
            trailer: Trailer::default(),
            codes_read: 0,
        };
        (0..merger.runs.len()).try_for_each(|number| merger.queue(number))?;
        Ok(merger)
    }

    /// The IVF partition of the next codes.
    pub fn peek(&self) -> Option<u32> {
        self.heads.peek().map(|head| head.0.0)
    }

    /// The next codes, if they are of this IVF partition.
    pub fn next_of(&mut self, id: u32) -> Result<Option<RecordBatch>> {
        let Some(&Reverse((_, number))) = self.heads.peek().filter(|head| head.0.0 == id) else {
            return Ok(None);
        };
        self.heads.pop();
        let batch = self.runs[number].1.take().ok_or_else(malformed)?;
        let count = ids(&batch).partition_point(|other| *other <= id);
        let left = batch.num_rows() - count;
        self.runs[number].1 = (left > 0).then(|| batch.slice(count, left));
        self.queue(number)?;
        match self.peek() {
            Some(next) if next < id => Err(malformed()),
            _ => Ok(Some(batch.slice(0, count).drop_column(PART_ID_COLUMN)?)),
        }
    }

    /// Checks, once all codes are read, that no block was lost. Gives the sum of the trailers.
    pub fn finish(self) -> Result<Trailer> {
        match self.missing_trailers == 0 && self.codes_read == self.trailer.codes {
            true => Ok(self.trailer),
            false => Err(Error::invalid(
                "it did not get exactly the blocks that the splits cut for it",
            )),
        }
    }

    fn queue(&mut self, number: usize) -> Result<()> {
        let (run, current) = &mut self.runs[number];
        if current.is_none()
            && let Some(mut payload) = run.next_payload()?
        {
            match payload.try_get_u64_le() {
                Ok(CODES) => {
                    let decoded = StreamDecoder::new().decode(&mut Buffer::from(payload));
                    let batch = decoded.ok().flatten().ok_or_else(malformed)?;
                    self.codes_read += batch.num_rows() as u64;
                    *current = Some(batch);
                }
                Ok(TRAILER) => {
                    let one: Trailer = serde_json::from_slice(&payload).map_err(|_| malformed())?;
                    self.missing_trailers -= 1;
                    self.trailer.codes += one.codes;
                    self.trailer.account += one.account;
                    self.trailer.loss += one.loss;
                }
                _ => return Err(malformed()),
            }
        }
        if let Some(batch) = current {
            let id = ids(batch).first().ok_or_else(malformed)?;
            self.heads.push(Reverse((*id, number)));
        }
        Ok(())
    }
}

fn malformed() -> Error {
    Error::invalid("a block is malformed")
}

#[cfg(test)]
mod tests;
