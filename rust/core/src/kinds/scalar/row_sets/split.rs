//! The split stage: groups rows by key in runs, and cuts each run at the bounds.
//!
//! Its blocks depend only on the plan and the memory budget, so a repeated split gives the same.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::{BoxStream, Fuse};
use futures::{StreamExt, TryStreamExt, stream};

use super::super::input::ids;
use super::payload::{self, PIECES, Sent};
use super::postings::{Posting, Postings};
use super::{batch_rows, bounds};
use crate::base::error::{Error, Result};
use crate::family::Task;
use crate::family::accounting::Held;
use crate::format::containers::{self, LARGEST_CONTAINER};
use crate::format::row_sets::Layout;
use crate::shuffle::exchange::{Block, Label, block_bytes};
use crate::table::values::Scan;
use crate::table::{RowRange, Target};

const LEAST_RUN_BYTES: usize = 16 << 10;

/// The blocks of one of the layout's splits.
pub(in crate::kinds::scalar) fn blocks(
    task: Task<'_>,
    layout: Layout,
    split: usize,
) -> Result<BoxStream<'static, Result<Block>>> {
    let (target, rows) = (task.target, &task.layout.splits[split]);
    let scan = Scan::new(target, rows).with_row_id();
    let batches = scan.batch_rows(batch_rows(layout)).stream()?;
    let schema = layout.schema(&target.column.data_type);
    let splitter = Splitter {
        bounds: bounds::of(task.layout)?,
        sent: vec![0; task.layout.partitions.len()],
        label: task.first_label(split),
        splits: task.layout.splits.len(),
        ..Splitter::new(target, layout, &schema, rows, batches)?
    };
    Ok(splitter.blocks())
}

pub(super) struct Splitter<'a> {
    target: Target,
    rows: RowRange,
    batches: Fuse<BoxStream<'a, Result<RecordBatch>>>,
    /// The rows of a batch for which the last run had no room.
    left_over: Option<RecordBatch>,
    /// `None` once they are accounted for.
    scanned: Option<Held>,
    postings: Postings,
    /// What is left of the current run, of whose first list so many bytes are in blocks already.
    run: VecDeque<Posting>,
    taken: usize,
    block_bytes: usize,
    /// The first key of each partition but the first.
    bounds: Vec<Vec<u8>>,
    /// The postings sent to each partition that is yet to be told so, and to all.
    sent: Vec<u64>,
    sent_to_all: u64,
    /// Of the next block, as if it were for the first partition.
    label: Label,
    splits: usize,
}

impl<'a> Splitter<'a> {
    /// The only split of a segment with one partition. `batches` have a value and a row id for each
    /// live row of `rows`, and `schema` is that of the index's file.
    pub fn new(
        target: &Target,
        layout: Layout,
        schema: &SchemaRef,
        rows: &RowRange,
        batches: BoxStream<'a, Result<RecordBatch>>,
    ) -> Result<Self> {
        Ok(Self {
            target: target.clone(),
            rows: rows.clone(),
            batches: batches.fuse(),
            left_over: None,
            scanned: Some(Held::default()),
            postings: Postings::new(layout, schema)?,
            run: VecDeque::new(),
            taken: 0,
            block_bytes: 0,
            bounds: Vec::new(),
            sent: vec![0],
            sent_to_all: 0,
            label: Label::default(),
            splits: 1,
        })
    }

    pub fn blocks(self) -> BoxStream<'a, Result<Block>> {
        let blocks = stream::try_unfold(self, |mut splitter| async move {
            Ok::<_, Error>(splitter.next().await?.map(|block| (block, splitter)))
        });
        blocks.boxed()
    }

    async fn next(&mut self) -> Result<Option<Block>> {
        if self.run.is_empty() {
            self.read_run().await?;
        }
        if let Some((first, _)) = self.run.front() {
            let partition = self.bounds.partition_point(|bound| bound[..] <= first[..]);
            return Ok(Some(self.cut_block(partition)));
        }
        if let Some(scanned) = self.scanned.take() {
            scanned.require_all(&self.target, &self.rows).await?;
        }
        Ok(self.sent.pop().map(|to_partition| {
            let to_all = self.sent_to_all;
            let sent = Sent {
                to_partition,
                to_all,
            };
            sent.block(self.label.for_partition(self.sent.len()))
        }))
    }

    /// Leaves the run empty only if no row with a key is left.
    async fn read_run(&mut self) -> Result<()> {
        let budget = self.target.memory_budget;
        let (most_bytes, mut rows) = ((budget / 3).max(LEAST_RUN_BYTES), 0);
        self.run = VecDeque::new();
        while let Some(batch) = self.next_batch().await? {
            let taken = self.postings.add(&batch, most_bytes)?;
            rows += taken as u64;
            if taken < batch.num_rows() {
                self.left_over = Some(batch.slice(taken, batch.num_rows() - taken));
                break;
            }
        }
        if rows > 0 {
            let runs = self.rows.size(&self.target.dataset)?.div_ceil(rows) as usize;
            self.block_bytes = block_bytes(budget, self.splits * runs);
            self.run = self.postings.take().into();
            self.label.run += 1;
        }
        Ok(())
    }

    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.left_over.is_some() {
            return Ok(self.left_over.take());
        }
        let batch = self.batches.try_next().await?;
        if let (Some(batch), Some(scanned)) = (&batch, &mut self.scanned) {
            scanned.add(ids(batch));
        }
        Ok(batch)
    }

    /// A long list is cut too, so that a partition holds little of each run.
    fn cut_block(&mut self, partition: usize) -> Block {
        let (size, end) = (self.block_bytes, self.bounds.get(partition));
        let label = self.label.for_partition(partition);
        self.label.sequence += 1;
        Block::new(label, size + LARGEST_CONTAINER, |out| {
            out.push(PIECES);
            while out.len() < size
                && let Some((key, list)) = self.run.front()
                && end.is_none_or(|end| key[..] < end[..])
            {
                let (piece, rows) = containers::first(&list[self.taken..], size - out.len());
                payload::put_piece(out, key, piece);
                self.sent[partition] += rows;
                self.sent_to_all += rows;
                self.taken += piece.len();
                if self.taken == list.len() {
                    self.run.pop_front();
                    self.taken = 0;
                }
            }
        })
    }
}
