use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeListArray, UInt8Array, UInt32Array, UInt64Array};
use arrow::datatypes::UInt8Type;
use lance_arrow::FixedSizeListArrayExt;
use lance_core::ROW_ID;
use uuid::Uuid;

use super::*;
use crate::shuffle::exchange::Exchange;
use crate::table::values::row_ids;

const ROWS: u64 = 1000;
const IVF_PARTITIONS: u64 = 7;
const CODE_BYTES: usize = 200;

fn ivf_partition(row: u64) -> u32 {
    (row * row % IVF_PARTITIONS) as u32
}

/// The blocks of one split for two partitions. A row's code repeats its id's low byte.
fn blocks(batch_rows: usize, memory_budget: usize) -> Vec<Block> {
    let (label, total) = (Label::default(), ROWS as usize);
    let mut writer = RunWriter::new(label, 2, IVF_PARTITIONS as usize, total, memory_budget);
    let mut blocks = Vec::new();
    for rows in (0..ROWS).collect::<Vec<_>>().chunks(batch_rows) {
        let bytes = rows.iter().flat_map(|row| [*row as u8; CODE_BYTES]);
        let bytes = UInt8Array::from_iter_values(bytes);
        let codes = FixedSizeListArray::try_new_from_values(bytes, CODE_BYTES as i32).unwrap();
        let partitions = UInt32Array::from_iter_values(rows.iter().copied().map(ivf_partition));
        let columns: [(_, ArrayRef); 3] = [
            (ROW_ID, Arc::new(UInt64Array::from(rows.to_vec()))),
            (PART_ID_COLUMN, Arc::new(partitions)),
            ("code", Arc::new(codes)),
        ];
        blocks.extend(writer.push(Codes {
            batch: Some(RecordBatch::try_from_iter(columns).unwrap()),
            account: Account::default(),
            loss: rows.len() as f64,
        }));
    }
    blocks.extend(writer.finish());
    blocks.into_iter().map(Result::unwrap).collect()
}

/// The IVF partition and the row id of each code that the two partitions get, and their loss.
fn merged(blocks: impl IntoIterator<Item = Block>) -> Result<(Vec<(u32, u64)>, f64)> {
    let exchange = Exchange::new(usize::MAX, None);
    (blocks.into_iter()).try_for_each(|block| exchange.put(block))?;
    let (mut rows, mut loss) = (Vec::new(), 0.0);
    for partition in 0..2 {
        let mut merger = RunMerger::new(exchange.runs(Uuid::nil(), partition), 1)?;
        while let Some(id) = merger.peek() {
            let batch = merger.next_of(id)?.unwrap();
            let codes = batch["code"].as_fixed_size_list();
            for (row, code) in row_ids(&batch).iter().zip(codes.iter().flatten()) {
                let code = code.as_primitive::<UInt8Type>().values();
                assert_eq!(code[..], [*row as u8; CODE_BYTES]);
                rows.push((id, *row));
            }
        }
        loss += merger.finish()?.loss;
    }
    Ok((rows, loss))
}

#[test]
fn codes_come_back_once_by_ivf_partition_and_then_in_the_tables_order() {
    let mut right: Vec<_> = (0..ROWS).map(|row| (ivf_partition(row), row)).collect();
    right.sort_unstable();
    for budget in [0, 100 << 10, 1 << 20, 1 << 30] {
        let found = merged(blocks(64, budget).into_iter().rev()).unwrap();
        assert_eq!(found, (right.clone(), ROWS as f64));
    }
}

#[test]
fn blocks_do_not_depend_on_the_scans_batches() {
    let bytes = |batch_rows| {
        let blocks = blocks(batch_rows, 300 << 10).into_iter();
        blocks.map(|b| b.as_bytes().to_vec()).collect::<Vec<_>>()
    };
    assert!(bytes(1) == bytes(333) && bytes(1) == bytes(1000));
}

#[test]
fn any_lost_block_is_noticed() {
    let all = blocks(64, 600 << 10);
    assert!(all.len() > 4);
    for lost in 0..all.len() {
        let mut others = all.clone();
        others.remove(lost);
        let error = merged(others).unwrap_err();
        assert!(error.to_string().contains("exactly the blocks"), "{error}");
    }
}

#[test]
fn a_payload_of_something_else_is_refused() {
    let (codes, trailer) = (CODES.to_le_bytes(), TRAILER.to_le_bytes());
    for payload in [&[][..], &[9; 40], &codes, &trailer] {
        let block = Block::new(Label::default(), 40, |out| out.put_slice(payload));
        let error = merged([block]).unwrap_err();
        assert!(error.to_string().contains("malformed"), "{error}");
    }
}

#[test]
fn a_split_without_vectors_sends_only_trailers() {
    let mut writer = RunWriter::new(Label::default(), 2, 7, 10, 1 << 20);
    let nothing = Codes {
        batch: None,
        account: Account::default(),
        loss: f64::INFINITY,
    };
    let blocks = writer.push(nothing).chain(writer.finish());
    assert_eq!(merged(blocks.map(Result::unwrap)).unwrap(), (vec![], 0.0));
}
