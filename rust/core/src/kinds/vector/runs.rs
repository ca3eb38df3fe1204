//! Groups codes by IVF partition: sorts them in runs of blocks, and reads the runs side by side.
//!
//! A block starts with a share of the loss (a little-endian f64) and a count (u64). Either codes
//! follow, as an Arrow IPC stream, or it is the last that a task sends a partition, and the count
//! says how many codes went before it.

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
use lance_arrow::RecordBatchExt;
use lance_index::vector::PART_ID_COLUMN;

use super::encoder::Codes;
use crate::base::error::{Error, Result};
use crate::shuffle::exchange::{Block, Label, Run, block_bytes};

/// How a task's codes become blocks.
pub(super) struct Cutter {
    /// Of the next block, as if it were for the first partition.
    pub label: Label,
    /// The IVF partitions go to this many of the plan's partitions, in equal ranges.
    pub partitions: usize,
    pub ivf_partitions: usize,
    /// The rows of all runs that one build will read a share of.
    pub rows: usize,
    pub memory_budget: usize,
}

impl Cutter {
    pub fn blocks(
        self,
        codes: BoxStream<'static, Result<Codes>>,
    ) -> BoxStream<'static, Result<Block>> {
        let sent = vec![0; self.partitions];
        let runs = stream::try_unfold(Some((self, codes.fuse(), sent)), |state| async move {
            let Some((mut cutter, mut codes, mut sent)) = state else {
                return Ok::<_, Error>(None);
            };
            let (mut batches, mut bytes, mut loss) = (Vec::new(), 0, 0.0);
            while bytes <= cutter.memory_budget / 8
                && let Some(codes) = codes.try_next().await?
            {
                bytes += size_of_values(&codes.batch)?;
                loss += codes.loss;
                (ids(&codes.batch).iter()).for_each(|id| sent[cutter.owner()(*id)] += 1);
                batches.push(codes.batch);
            }
            cutter.label.run += 1;
            Ok(Some(match batches.is_empty() {
                true => (stream::iter(cutter.closing(sent)).boxed(), None),
                false => {
                    let blocks = stream::iter(cutter.cut(batches, bytes, loss));
                    (blocks.boxed(), Some((cutter, codes, sent)))
                }
            }))
        });
        runs.try_flatten().boxed()
    }

    /// The partition that gets an IVF partition's codes.
    fn owner(&self) -> impl Fn(u32) -> usize + use<> {
        let (partitions, ivf_partitions) = (self.partitions, self.ivf_partitions);
        move |id| id as usize * partitions / ivf_partitions
    }

    fn closing(self, sent: Vec<u64>) -> impl Iterator<Item = Result<Block>> {
        sent.into_iter().enumerate().map(move |(partition, count)| {
            Ok(Block::new(self.label.for_partition(partition), 16, |out| {
                out.put_f64_le(0.0);
                out.put_u64_le(count);
            }))
        })
    }

    fn cut(
        &self,
        batches: Vec<RecordBatch>,
        bytes: usize,
        mut loss: f64,
    ) -> impl Iterator<Item = Result<Block>> + use<> {
        let mut order = Vec::new();
        for (nth, batch) in (0_u32..).zip(&batches) {
            order.extend((0_u32..).zip(ids(batch)).map(|(row, id)| (*id, nth, row)));
        }
        order.sort_by_key(|(id, ..)| *id);
        let size = block_bytes(self.memory_budget, self.rows / order.len());
        let block_rows = (size * order.len() / bytes.max(1)).max(1);
        let owner = self.owner();
        let (mut label, mut next) = (self.label, 0);
        std::iter::from_fn(move || {
            let left = &order[next..order.len().min(next + block_rows)];
            let partition = owner(left.first()?.0);
            let rows = &left[..left.partition_point(|(id, ..)| owner(*id) == partition)];
            let rows: Vec<_> = rows.iter().map(|r| (r.1 as usize, r.2 as usize)).collect();
            next += rows.len();
            label.sequence += 1;
            let (label, loss) = (label.for_partition(partition), std::mem::take(&mut loss));
            let batch = interleave_record_batch(&batches.iter().collect::<Vec<_>>(), &rows);
            Some(
                batch
                    .map_err(Error::from)
                    .and_then(|batch| block(label, &batch, loss)),
            )
        })
    }
}

fn size_of_values(batch: &RecordBatch) -> Result<usize> {
    let sizes = batch.columns().iter();
    let sizes = sizes.map(|column| column.to_data().get_slice_memory_size());
    Ok(sizes.sum::<Result<usize, _>>()?)
}

fn ids(batch: &RecordBatch) -> &[u32] {
    batch[PART_ID_COLUMN].as_primitive::<UInt32Type>().values()
}

fn block(label: Label, batch: &RecordBatch, loss: f64) -> Result<Block> {
    let mut written = Ok(());
    let block = Block::new(label, size_of_values(batch)? * 33 / 32 + 4096, |out| {
        out.put_f64_le(loss);
        out.put_u64_le(0);
        written = StreamWriter::try_new(out, batch.schema_ref()).and_then(|mut w| w.write(batch));
    });
    Ok(written.map(|()| block)?)
}

/// The codes of some runs, in the order of their IVF partitions, and then of their runs.
pub(super) struct Grouped {
    /// Each run, with what is left of its current block.
    runs: Vec<(Run, Option<RecordBatch>)>,
    /// The next IVF partition and the number of each run that has one.
    heads: BinaryHeap<Reverse<(u32, usize)>>,
    /// The tasks that have not said how many codes they sent, and the codes not yet read.
    senders: isize,
    codes: i64,
    loss: f64,
}

impl Grouped {
    /// `senders` tasks made the runs.
    pub fn new(runs: Vec<Run>, senders: usize) -> Result<Self> {
        let mut grouped = Self {
            runs: runs.into_iter().map(|run| (run, None)).collect(),
            heads: BinaryHeap::new(),
            senders: senders as isize,
            codes: 0,
            loss: 0.0,
        };
        (0..grouped.runs.len()).try_for_each(|number| grouped.queue(number))?;
        Ok(grouped)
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

    /// Checks, once all codes are read, that no block was lost. Gives their loss.
    pub fn finish(self) -> Result<f64> {
        match (self.senders, self.codes) {
            (0, 0) => Ok(self.loss),
            _ => Err(Error::invalid(
                "it did not get exactly the blocks that the splits cut for it",
            )),
        }
    }

    fn queue(&mut self, number: usize) -> Result<()> {
        let (run, current) = &mut self.runs[number];
        if current.is_none()
            && let Some(mut payload) = run.next_payload()?
        {
            self.loss += payload.try_get_f64_le().map_err(|_| malformed())?;
            self.codes += payload.try_get_i64_le().map_err(|_| malformed())?;
            *current = StreamDecoder::new().decode(&mut Buffer::from(payload))?;
            match current {
                Some(batch) => self.codes -= batch.num_rows() as i64,
                None => self.senders -= 1,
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
