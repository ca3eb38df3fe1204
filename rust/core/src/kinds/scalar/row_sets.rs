//! Builds and merges the kinds that map each key to its rows: `bitmap`, `label_list` and `ngram`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use lance_arrow::iter_str_array;
use lance_index::scalar::ngram::TEXT_PREPPER;
use lance_index::scalar::{CreatedIndex, IndexReader, IndexStore};
use roaring::RoaringTreemap;

use super::input::{Input, ids};
use super::sort::{self, Blocks, Entry, Keys, Sorter};
use crate::base::error::{Error, Result};
use crate::family::accounting::Held;
use crate::format::blocks;
use crate::format::row_sets::{Layout, NULL_TRIGRAM, null_lists, trigrams};
use crate::table::Target;

/// Lance's reader takes this many keys into one array, whose offsets have 31 bits.
const KEYS_READ_AT_ONCE: usize = 4096;

/// Also returns the size of the widest key.
pub(super) async fn build(
    input: Input<'_>,
    layout: Layout,
    store: &dyn IndexStore,
) -> Result<(CreatedIndex, usize)> {
    let (target, schema) = (input.target, layout.schema(input.field().data_type()));
    let keys = Keys::new([schema.field(0).data_type().clone()])?;
    let mut null_lists = RoaringTreemap::new();
    let batches = input.batches.inspect_ok(|batch| {
        if layout == Layout::LabelList {
            let rows = (0..batch.num_rows()).filter(|row| batch.column(0).is_null(*row));
            null_lists.extend(rows.map(|row| ids(batch)[row]));
        }
    });
    let add: fn(&mut Sorter, &RecordBatch) -> Result<()> = match layout {
        Layout::Bitmap => |sorter, batch| sorter.add(&batch.columns()[..1], ids(batch)),
        Layout::LabelList => add_labels,
        Layout::Ngram => add_trigrams,
    };
    let blocks = Sorter::sort(target, &keys, batches.boxed(), add).await?;
    let file = File {
        layout,
        schema,
        keys,
    };
    let decode = |_: Layout, bytes: &[u8]| Ok(RoaringTreemap::deserialize_from(bytes)?);
    file.write(target, store, blocks, decode, null_lists).await
}

fn add_labels(sorter: &mut Sorter, batch: &RecordBatch) -> Result<()> {
    let lists = large_lists(batch.column(0))?;
    let lists = lists.as_list::<i64>();
    let (mut items, mut rows) = (Vec::new(), Vec::new());
    for (row, ends) in lists.value_offsets().windows(2).enumerate() {
        if lists.is_valid(row) {
            items.extend(ends[0] as u64..ends[1] as u64);
            rows.resize(items.len(), ids(batch)[row]);
        }
    }
    let items = arrow::array::UInt64Array::from(items);
    sorter.add(
        &[arrow::compute::take(lists.values(), &items, None)?],
        &rows,
    )
}

fn large_lists(lists: &ArrayRef) -> Result<ArrayRef> {
    match lists.data_type() {
        DataType::List(item) => Ok(cast(lists, &DataType::LargeList(item.clone()))?),
        _ => Ok(lists.clone()),
    }
}

fn add_trigrams(sorter: &mut Sorter, batch: &RecordBatch) -> Result<()> {
    const KEYS_AT_ONCE: usize = 1 << 14;
    let (mut keys, mut rows) = (Vec::new(), Vec::new());
    for (row, text) in iter_str_array(batch.column(0)).enumerate() {
        match text {
            Some(text) => trigrams_of(text, |key| keys.push(key)),
            None => keys.push(NULL_TRIGRAM),
        }
        rows.resize(keys.len(), ids(batch)[row]);
        if keys.len() >= KEYS_AT_ONCE || row + 1 == batch.num_rows() {
            let column: ArrayRef = Arc::new(UInt32Array::from(std::mem::take(&mut keys)));
            sorter.add(&[column], &rows)?;
            rows.clear();
        }
    }
    Ok(())
}

fn trigrams_of(text: &str, mut visit: impl FnMut(u32)) {
    let mut preparation = TEXT_PREPPER.clone();
    let mut prepared = preparation.token_stream(text);
    while prepared.advance() {
        trigrams(&prepared.token().text, &mut visit);
    }
}

/// Why a row is under no key, if that is right.
pub(super) fn omission(layout: Layout, values: &ArrayRef, row: usize) -> Option<&'static str> {
    match layout {
        _ if values.is_null(row) => None,
        Layout::Bitmap => None,
        Layout::LabelList => {
            let labels = match values.as_list_opt::<i32>() {
                Some(lists) => lists.value(row),
                None => values.as_list::<i64>().value(row),
            };
            // An older Lance keeps no null labels.
            (labels.null_count() == labels.len()).then_some("no label")
        }
        Layout::Ngram => {
            let (text, mut reason) = (values.slice(row, 1), Some("no trigram"));
            trigrams_of(iter_str_array(&text).next()??, |_| reason = None);
            reason
        }
    }
}

/// Merges partitions' files, each given with the size of its widest key.
pub(super) async fn merge(
    target: &Target,
    layout: Layout,
    parts: Vec<(Arc<dyn IndexReader>, usize)>,
    store: &dyn IndexStore,
) -> Result<CreatedIndex> {
    let first = (parts.first()).ok_or_else(|| Error::internal("a merge needs a partition"))?;
    let key_type = Schema::from(first.0.schema()).field(0).data_type().clone();
    let (schema, keys) = (layout.schema(&key_type), Keys::new([key_type])?);
    let block_bytes = (target.memory_budget / 16 / parts.len()).clamp(64 << 10, 8 << 20);
    let (mut runs, mut nulls) = (Vec::new(), RoaringTreemap::new());
    for (part, widest_key) in parts {
        nulls |= null_lists(part.as_ref()).await?;
        let most_keys = (block_bytes / widest_key.max(1)).min(KEYS_READ_AT_ONCE);
        let (blocks, keys) = (
            blocks::read(part, None, block_bytes, most_keys),
            keys.clone(),
        );
        runs.push(blocks.map(move |block| entries(&keys, &block?)).boxed());
    }
    let file = File {
        layout,
        schema,
        keys,
    };
    let written = file.write(target, store, sort::merge(runs), Layout::decode, nulls);
    Ok(written.await?.0)
}

fn entries(keys: &Keys, block: &RecordBatch) -> Result<Vec<Entry>> {
    let (keys, sets) = (
        keys.encode(&block.columns()[..1])?,
        block.column(1).as_binary::<i32>(),
    );
    let entry = |row| Entry {
        key: Bytes::copy_from_slice(keys.row(row).data()),
        rows: Bytes::copy_from_slice(sets.value(row)),
    };
    Ok((0..block.num_rows()).map(entry).collect())
}

/// Reads an entry's rows.
type Decode = fn(Layout, &[u8]) -> Result<RoaringTreemap>;

#[derive(Clone)]
struct File {
    layout: Layout,
    schema: SchemaRef,
    keys: Keys,
}

impl File {
    async fn write(
        self,
        target: &Target,
        store: &dyn IndexStore,
        mut blocks: Blocks,
        decode: Decode,
        null_lists: RoaringTreemap,
    ) -> Result<(CreatedIndex, usize)> {
        let mut writer = store
            .new_index_file(self.layout.file(), self.schema.clone())
            .await?;
        let (threads, mut keys) = (target.cores.start()?, KeySizes::default());
        while let Some(block) = blocks.try_next().await? {
            for group in block.chunk_by(|a, b| a.key == b.key) {
                keys.add(group[0].key.len(), target)?;
            }
            let file = self.clone();
            let batch = threads.clone().run(move |_| file.batch(&block, decode));
            writer.write_record_batch(batch.await?).await?;
        }
        let created = self.layout.finish(writer, keys.count, null_lists).await?;
        Ok((created, keys.widest))
    }

    fn batch(&self, block: &[Entry], decode: Decode) -> Result<RecordBatch> {
        let groups = || block.chunk_by(|a, b| a.key == b.key);
        let keys = self.keys.decode(groups().map(|group| &group[0].key))?;
        let keys = cast(&keys[0], self.schema.field(0).data_type())?;
        let sets = groups().map(|group| {
            let mut sets = group.iter().map(|entry| decode(self.layout, &entry.rows));
            sets.try_fold(RoaringTreemap::new(), |all, set| Ok(all | set?))
        });
        self.layout.batch(self.schema.clone(), keys, sets)
    }
}

#[derive(Default)]
struct KeySizes {
    count: usize,
    widest: usize,
    /// Of the keys that Lance would read together with the last.
    bytes: usize,
}

impl KeySizes {
    fn add(&mut self, bytes: usize, target: &Target) -> Result<()> {
        if self.count.is_multiple_of(KEYS_READ_AT_ONCE) {
            self.bytes = 0;
        }
        self.count += 1;
        self.widest = self.widest.max(bytes);
        self.bytes += bytes;
        if self.bytes > i32::MAX as usize {
            return Err(Error::invalid(format!(
                "{KEYS_READ_AT_ONCE} distinct values of column {} pass 2 GiB, which Lance cannot \
                 read from a {} index; use a bloomfilter or a btree",
                target.column.path, target.kind
            )));
        }
        Ok(())
    }
}

/// The rows under any key, and those whose list is null.
pub(super) async fn held(layout: Layout, store: &dyn IndexStore) -> Result<Held> {
    let file = store.open_index_file(layout.file()).await?;
    let (mut rows, mut entries) = (null_lists(file.as_ref()).await?, 0);
    let mut blocks = blocks::read(file, Some(layout.rows_column()), 4 << 20, KEYS_READ_AT_ONCE);
    while let Some(block) = blocks.try_next().await? {
        let sets = block.column(0).as_binary::<i32>().iter().flatten();
        let sets = sets
            .map(|set| layout.decode(set))
            .collect::<Result<Vec<_>>>()?;
        entries += sets.iter().map(RoaringTreemap::len).sum::<u64>();
        rows |= roaring::MultiOps::union(sets);
    }
    Ok(Held {
        repeats: if layout == Layout::Bitmap {
            entries - rows.len()
        } else {
            0
        },
        rows,
        ..Held::default()
    })
}
