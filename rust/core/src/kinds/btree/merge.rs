//! The merge stage: checks that the partitions make one order, and concatenates their pages.

use lance_index::scalar::IndexStore;
use uuid::Uuid;

use super::codec::Codec;
use super::files::{self, LOOKUP, LookupWriter, PAGES};
use super::lengths::KeyLengths;
use super::min_max::{self, Decoder, MIN_MAX};
use super::partition::Summary;
use super::rows::KeyedRows;
use super::tally;
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::family::{Merged, Task};
use crate::format::concat::{Concatenation, Input};
use crate::format::output::Output;
use crate::table::Target;

/// Lance reads up to this many of a query's pages into one array, whose offsets have 32 bits.
const PAGES_IN_ONE_ARRAY: u64 = 128;
const MOST_PAGES_DECODED_AT_ONCE: u64 = 1024;

/// A partition with rows.
struct Part {
    number: usize,
    output: Output,
    summary: Summary,
    min_max: KeyedRows,
}

impl Part {
    async fn open(target: &Target, codec: &Codec, number: usize, output: Output) -> Result<Self> {
        if !output.files.iter().map(|file| &file.0).eq([PAGES, MIN_MAX]) {
            return Err(Error::stale(format!(
                "partition {number} was built by another release of lance-indexer"
            )));
        }
        Ok(Self {
            number,
            summary: output.note.read()?,
            min_max: min_max::read(target, codec, output.uuid).await?,
            output,
        })
    }
}

pub(super) async fn merge(
    task: Task<'_>,
    codec: &Codec,
    outputs: Vec<Output>,
    attempt: Uuid,
) -> Result<Merged> {
    let target = task.target;
    let numbered = (task.first_partition..).zip(outputs);
    let written: Vec<_> = numbered.filter(|(_, it)| !it.files.is_empty()).collect();
    let open = |(number, output)| Part::open(target, codec, number, output);
    let parts = read_each(written, open).await?;
    check_order(codec, &parts)?;
    tally::check(task, parts.iter().map(|part| &part.summary.tally).collect()).await?;

    let mut inputs = Vec::new();
    for Part {
        output, summary, ..
    } in &parts
    {
        inputs.push(Input::of(&target.dataset, output, PAGES, summary.rows)?);
    }
    let (mut written, mut concatenations) = (Vec::new(), Vec::new());
    match inputs.is_empty() {
        true => written.push((PAGES.into(), write_no_pages(target, codec, attempt).await?)),
        false => concatenations.push(Concatenation::new(PAGES, inputs)),
    }
    written.push((
        LOOKUP.into(),
        write_lookup(task, codec, &parts, attempt).await?,
    ));
    Ok(Merged {
        output: files::output(target, attempt, written)?,
        concatenations,
    })
}

/// Each partition is in order by itself, so its first and last row say how it stands to the others.
fn check_order(codec: &Codec, parts: &[Part]) -> Result<()> {
    let ends =
        |Part { min_max: rows, .. }: &Part| (rows.position(0).0, rows.position(rows.len() - 1).0);
    let ends: Vec<_> = parts.iter().map(ends).collect();
    let Some(at) = (1..parts.len()).find(|at| ends[*at].0 < ends[at - 1].1) else {
        return Ok(());
    };
    let (earlier, later) = (&parts[at - 1], &parts[at]);
    Err(Error::invalid(format!(
        "partitions {} and {} overlap or are out of order: row 0 of partition {} is {}, which \
         sorts before {} in row {} of partition {}",
        earlier.number,
        later.number,
        later.number,
        codec.show(ends[at].0.as_deref()),
        codec.show(ends[at - 1].1.as_deref()),
        earlier.summary.rows.saturating_sub(1),
        earlier.number
    )))
}

/// Gives the file's size.
async fn write_no_pages(target: &Target, codec: &Codec, attempt: Uuid) -> Result<u64> {
    let (store, schema) = (
        files::store(target, attempt)?,
        files::pages_schema(codec.data_type()),
    );
    let mut empty = store.new_index_file(PAGES, schema).await?;
    Ok(empty.finish().await?.size_bytes)
}

/// Gives the file's size. Only the lookup says where pages end, so they can still be made shorter.
async fn write_lookup(task: Task<'_>, codec: &Codec, parts: &[Part], attempt: Uuid) -> Result<u64> {
    let (target, planned) = (task.target, super::page_rows(task)?);
    let (mut lengths, mut nulls) = (KeyLengths::default(), 0);
    for Part { summary, .. } in parts {
        lengths.merge(&summary.lengths);
        nulls += summary.nulls as usize;
    }
    let readable = lengths.rows_within(i32::MAX as u64) / PAGES_IN_ONE_ARRAY;
    let page_rows = readable.clamp(1, planned as u64) as usize;
    let recorded = if page_rows == planned {
        let recorded = parts.iter().map(|part| (&part.summary, &part.min_max));
        min_max::join(codec, page_rows, recorded)?
    } else {
        log::warn!(
            "index {} gets a zone_size of {page_rows}, not {planned}: the values of column {} are \
             so long that Lance could not read larger pages",
            target.name,
            target.column.path
        );
        None
    };

    let store = files::store(target, attempt)?;
    let mut lookup = LookupWriter::new(&store, codec.data_type(), page_rows, nulls).await?;
    let rows = parts.iter().map(|part| part.summary.rows as usize).sum();
    if let Some(min_max) = recorded {
        lookup.write(min_max).await?;
        return lookup.finish(rows).await;
    }
    let sizes = parts
        .iter()
        .map(|it| (it.output.uuid, it.summary.rows as usize));
    let mut decoder = Decoder::new(target, sizes.collect());
    let at_once = lengths.rows_within(target.memory_budget as u64 / 8) / 2;
    let step = page_rows * at_once.clamp(1, MOST_PAGES_DECODED_AT_ONCE) as usize;
    for first in (0..rows).step_by(step) {
        let starts = (first..rows.min(first + step)).step_by(page_rows);
        let spans: Vec<_> = starts.map(|row| row..rows.min(row + page_rows)).collect();
        lookup.write(decoder.decode(&spans).await?).await?;
    }
    lookup.finish(rows).await
}
