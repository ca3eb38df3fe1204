//! Reads the indexed column with its rows' addresses.

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::UInt64Type;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lance_core::ROW_ADDR;

use super::codec::Codec;
use super::rows::KeyedRows;
use crate::base::error::Result;
use crate::table::values::{Scan, VALUE};
use crate::table::{RowRange, Target};

/// The most rows that a scan gives at once, where their keys are words.
pub(super) const WORD_BATCH_ROWS: usize = 1 << 16;
/// Many takes run at once.
const TAKE_BATCH_BYTES: usize = 256 << 10;

/// Some of the column's values, and their rows' addresses.
pub(super) struct Values {
    pub values: ArrayRef,
    pub addresses: ScalarBuffer<u64>,
}

type Batches = BoxStream<'static, Result<Values>>;

/// The live rows of a range, in the order of their addresses.
pub(super) fn scan(target: &Target, codec: &Codec, rows: &RowRange) -> Result<Batches> {
    let scan = Scan::new(target, rows);
    batches(match codec.has_words() {
        true => scan.batch_rows(WORD_BATCH_ROWS),
        false => scan,
    })
}

/// The rows at some ascending offsets of a fragment, less those that are deleted.
pub(super) fn take(target: &Target, fragment: u32, offsets: Vec<u32>) -> Result<Batches> {
    batches(Scan::of_rows(target, vec![(fragment, offsets)]).batch_bytes(TAKE_BATCH_BYTES))
}

/// The key of the row at an address, itself `None` for a null. `None` if the row is deleted.
pub(super) async fn key_at(
    target: &Target,
    codec: &Codec,
    address: u64,
) -> Result<Option<Option<Vec<u8>>>> {
    let mut taken = take(target, (address >> 32) as u32, vec![address as u32])?;
    let Some(row) = taken.try_next().await? else {
        return Ok(None);
    };
    let row = KeyedRows::of(codec, &row.values, &row.addresses)?;
    Ok(Some(row.position(0).0))
}

fn batches(scan: Scan) -> Result<Batches> {
    let batches = scan.with_row_address().stream()?.map_ok(|batch| Values {
        values: batch[VALUE].clone(),
        addresses: (batch[ROW_ADDR].as_primitive::<UInt64Type>().values()).clone(),
    });
    Ok(batches.boxed())
}
