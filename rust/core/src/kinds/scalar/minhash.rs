//! Builds and merges a `minhash` index. Partitions sign their texts, and the merge sorts the bands
//! of all signatures. An index that Lance builds without rows is the model for both files.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeListArray, RecordBatch, UInt16Array, UInt64Array};
use arrow::datatypes::{DataType, Schema, SchemaRef, UInt16Type};
use futures::TryStreamExt;
use lance_arrow::iter_str_array;
use lance_index::scalar::minhash_lsh::{
    MinHashLshIndexParams, SIGNATURE_COL, SIGNATURES_FILENAME, SignatureGenerator,
};
use lance_index::scalar::{CreatedIndex, IndexReader, IndexStore};
use serde_json::Value;

use super::input::{Chunk, Input, ids};
use crate::base::error::{Error, Result};
use crate::format::{bands, blocks};
use crate::shuffle::spill::Spill;
use crate::table::Target;

/// Of signatures, or of pairs.
const BATCH_BYTES: usize = 1 << 20;
/// A band's key above a document's number. Only so many bytes of it are spilled.
type Pair = u128;
const PAIR_BYTES: usize = 12;
const LEAST_RUN_PAIRS: usize = 1024;

fn generator(params: &Value) -> Result<SignatureGenerator> {
    let params = MinHashLshIndexParams::from_json(&params.to_string())?;
    Ok(SignatureGenerator::try_new(&params)?)
}

async fn signatures_schema(empty: &Chunk) -> Result<SchemaRef> {
    let file = empty.store.open_index_file(SIGNATURES_FILENAME).await?;
    Ok(Arc::new(Schema::from(file.schema())))
}

/// Writes a partition, which has only signatures.
pub(super) async fn sign(
    mut input: Input<'_>,
    empty: Chunk,
    store: &dyn IndexStore,
) -> Result<CreatedIndex> {
    let (schema, mut generator) = (signatures_schema(&empty).await?, generator(&input.params)?);
    let mut file = (store.new_index_file(SIGNATURES_FILENAME, schema.clone())).await?;
    let step = BATCH_BYTES / size_of::<u16>() / generator.num_hashes();
    while let Some(batch) = input.batches.try_next().await? {
        for start in (0..batch.num_rows()).step_by(step) {
            let texts = batch.slice(start, step.min(batch.num_rows() - start));
            let signed = signatures(&mut generator, &texts, &schema)?;
            file.write_record_batch(signed).await?;
        }
    }
    let files = vec![file.finish().await?];
    Ok(CreatedIndex {
        files,
        ..empty.created
    })
}

/// A text without a token has none.
fn signatures(
    generator: &mut SignatureGenerator,
    texts: &RecordBatch,
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let DataType::FixedSizeList(item, width) = schema.field(1).data_type() else {
        return Err(Error::internal("Lance's signatures are no lists"));
    };
    let (mut signed, mut values) = (Vec::new(), Vec::new());
    let mut signature = vec![u16::MAX; generator.num_hashes()];
    for (text, id) in iter_str_array(texts.column(0)).zip(ids(texts)) {
        if text.is_some_and(|text| generator.signature(text, &mut signature)) {
            signed.push(*id);
            values.extend_from_slice(&signature);
        }
    }
    let values = Arc::new(UInt16Array::from(values));
    let values = FixedSizeListArray::try_new(item.clone(), *width, values, None)?;
    let columns: Vec<ArrayRef> = vec![Arc::new(UInt64Array::from(signed)), Arc::new(values)];
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}

/// Writes a finished segment from the partitions' signatures.
pub(super) async fn merge(
    target: &Target,
    params: &Value,
    parts: Vec<Arc<dyn IndexReader>>,
    empty: Chunk,
    store: &dyn IndexStore,
) -> Result<CreatedIndex> {
    let documents: u64 = parts.iter().map(|part| part.num_rows() as u64).sum();
    if documents > 1 << 32 {
        return Err(Error::invalid(format!(
            "a minhash segment holds at most 2^32 texts, not {documents}; raise num_segments"
        )));
    }
    let (schema, generator) = (signatures_schema(&empty).await?, generator(params)?);
    let mut file = store.new_index_file(SIGNATURES_FILENAME, schema).await?;
    let mut sorter = Sorter::new(target, documents as usize * generator.num_bands());
    let (mut keys, mut document) = (Vec::new(), 0);
    for part in parts {
        let mut blocks = blocks::read(part, None, 4 * BATCH_BYTES, usize::MAX);
        while let Some(block) = blocks.try_next().await? {
            let values = block[SIGNATURE_COL].as_fixed_size_list().values();
            let values = values.as_primitive::<UInt16Type>().values();
            for signature in values.chunks_exact(generator.num_hashes()) {
                generator.band_keys(signature, &mut keys);
                for key in keys.drain(..) {
                    sorter.push(Pair::from(key) << 32 | document)?;
                }
                document += 1;
            }
            file.write_record_batch(block).await?;
        }
    }
    let signatures = file.finish().await?;

    let mut bands = bands::Writer::create(store, &empty.store).await?;
    let mut sorted = sorter.finish()?;
    while !sorted.heads.is_empty() {
        let (mut keys, mut documents) = (Vec::new(), Vec::new());
        while keys.len() < BATCH_BYTES / PAIR_BYTES
            && let Some(pair) = sorted.next()?
        {
            keys.push((pair >> 32) as u64);
            documents.push(pair as u32);
        }
        bands.write(keys, documents).await?;
    }
    let files = vec![signatures, bands.finish(documents).await?];
    Ok(CreatedIndex {
        files,
        ..empty.created
    })
}

/// Sorts pairs within a task's budget, and in its spill folder.
struct Sorter {
    run: Vec<Pair>,
    run_pairs: usize,
    folder: PathBuf,
    spill: Option<Spill>,
    /// Where each spilled run lies.
    spilled: Vec<Range<u64>>,
}

impl Sorter {
    fn new(target: &Target, pairs: usize) -> Self {
        let run_pairs = (target.memory_budget / 3 / size_of::<Pair>()).max(LEAST_RUN_PAIRS);
        let folder = target.spill_folder.clone();
        Self {
            run: Vec::with_capacity(run_pairs.min(pairs)),
            run_pairs,
            folder: folder.unwrap_or_else(std::env::temp_dir),
            spill: None,
            spilled: Vec::new(),
        }
    }

    fn push(&mut self, pair: Pair) -> Result<()> {
        if self.run.len() == self.run_pairs {
            let place = format!("cannot spill to {}", self.folder.display());
            self.spill_run().map_err(|error| error.at(place))?;
        }
        self.run.push(pair);
        Ok(())
    }

    fn spill_run(&mut self) -> Result<()> {
        let spill = match &mut self.spill {
            Some(spill) => spill,
            None => self.spill.insert(Spill::new(&self.folder)?),
        };
        self.run.sort_unstable();
        let start = self.spilled.last().map_or(0, |run| run.end);
        for pairs in self.run.chunks(BATCH_BYTES / PAIR_BYTES) {
            let mut bytes = Vec::with_capacity(pairs.len() * PAIR_BYTES);
            for pair in pairs {
                bytes.extend_from_slice(&pair.to_le_bytes()[..PAIR_BYTES]);
            }
            spill.append(&bytes)?;
        }
        (self.spilled).push(start..start + (self.run.len() * PAIR_BYTES) as u64);
        self.run.clear();
        Ok(())
    }

    fn finish(mut self) -> Result<Sorted> {
        self.run.sort_unstable();
        let read_pairs = (self.run_pairs / self.spilled.len().max(1)).clamp(256, 1 << 16);
        let spilled = self.spilled.into_iter();
        let mut runs = Vec::from_iter(spilled.map(|place| (Vec::new().into_iter(), place)));
        runs.push((self.run.into_iter(), 0..0));
        let mut sorted = Sorted {
            runs,
            heads: BinaryHeap::new(),
            spill: self.spill,
            read_bytes: (read_pairs * PAIR_BYTES) as u64,
        };
        (0..sorted.runs.len()).try_for_each(|nth| sorted.advance(nth))?;
        Ok(sorted)
    }
}

struct Sorted {
    /// The pairs of each run that are in memory, and where the others lie.
    runs: Vec<(std::vec::IntoIter<Pair>, Range<u64>)>,
    heads: BinaryHeap<Reverse<(Pair, usize)>>,
    spill: Option<Spill>,
    read_bytes: u64,
}

impl Sorted {
    fn next(&mut self) -> Result<Option<Pair>> {
        let Some(Reverse((pair, nth))) = self.heads.pop() else {
            return Ok(None);
        };
        self.advance(nth)?;
        Ok(Some(pair))
    }

    fn advance(&mut self, nth: usize) -> Result<()> {
        let (pairs, rest) = &mut self.runs[nth];
        if pairs.as_slice().is_empty()
            && let Some(spill) = &self.spill
        {
            let size = self.read_bytes.min(rest.end - rest.start);
            let bytes = spill.read(rest.start, size as usize)?;
            rest.start += size;
            let read = bytes.as_chunks::<PAIR_BYTES>().0.iter().map(|bytes| {
                let mut pair = [0; size_of::<Pair>()];
                pair[..PAIR_BYTES].copy_from_slice(bytes);
                Pair::from_le_bytes(pair)
            });
            *pairs = Vec::from_iter(read).into_iter();
        }
        (self.heads).extend(pairs.next().map(|pair| Reverse((pair, nth))));
        Ok(())
    }
}
