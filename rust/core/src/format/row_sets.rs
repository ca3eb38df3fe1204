//! The one file of a bitmap, label-list or n-gram segment: each key, ascending, with its rows.
//!
//! It knows version 0 of the bitmap and n-gram indexes, and version 1 of the label list. Lance's
//! own builders and merges for these ignore a task's memory budget and its spill folder.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use lance_index::pbold;
use lance_index::scalar::bitmap::{BITMAP_LOOKUP_NAME, INDEX_STATS_METADATA_KEY};
use lance_index::scalar::label_list::LABEL_LIST_NULLS_METADATA_KEY;
use lance_index::scalar::ngram::{POSTINGS_FILENAME, POSTINGS_SCHEMA};
use lance_index::scalar::{CreatedIndex, IndexReader, IndexWriter};
use lance_select::{RowAddrSelection, RowAddrTreeMap};
use prost_types::Any;
use roaring::RoaringTreemap;
use serde_json::json;

use crate::base::error::{Error, Result};

/// The key under which an n-gram index keeps its null rows.
pub(crate) const NULL_TRIGRAM: u32 = 0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    Bitmap,
    /// A bitmap of the labels, and the null lists in a buffer of their own.
    LabelList,
    Ngram,
}

impl Layout {
    pub fn file(self) -> &'static str {
        match self {
            Self::Ngram => POSTINGS_FILENAME,
            _ => BITMAP_LOOKUP_NAME,
        }
    }

    /// The column of the rows, as a projection.
    pub fn rows_column(self) -> &'static [&'static str] {
        match self {
            Self::Ngram => &["posting_list"],
            _ => &["bitmaps"],
        }
    }

    /// The file's schema, for an index on values of this type.
    pub fn schema(self, values: &DataType) -> SchemaRef {
        let keys = match (self, values) {
            (Self::Ngram, _) => return POSTINGS_SCHEMA.clone(),
            (Self::LabelList, DataType::List(item) | DataType::LargeList(item)) => item.data_type(),
            _ => values,
        };
        Arc::new(Schema::new(vec![
            Field::new("keys", keys.clone(), true),
            Field::new(self.rows_column()[0], DataType::Binary, true),
        ]))
    }

    pub fn batch(
        self,
        schema: SchemaRef,
        keys: ArrayRef,
        sets: impl Iterator<Item = Result<RoaringTreemap>>,
    ) -> Result<RecordBatch> {
        let encoded = sets.map(|rows| self.encode(rows?));
        let sets = BinaryArray::from_iter_values(encoded.collect::<Result<Vec<_>>>()?);
        Ok(RecordBatch::try_new(schema, vec![keys, Arc::new(sets)])?)
    }

    fn encode(self, rows: RoaringTreemap) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self {
            Self::Ngram => rows.serialize_into(&mut bytes)?,
            _ => RowAddrTreeMap::from(rows).serialize_into(&mut bytes)?,
        }
        Ok(bytes)
    }

    pub fn decode(self, bytes: &[u8]) -> Result<RoaringTreemap> {
        match self {
            Self::Ngram => Ok(RoaringTreemap::deserialize_from(bytes)?),
            _ => decode_row_map(bytes),
        }
    }

    /// Ends a file of `keys` rows.
    pub async fn finish(
        self,
        mut file: Box<dyn IndexWriter>,
        keys: usize,
        null_lists: RoaringTreemap,
    ) -> Result<CreatedIndex> {
        let mut metadata = HashMap::new();
        if self != Self::Ngram {
            let statistics = json!({ "num_bitmaps": keys }).to_string();
            metadata.insert(INDEX_STATS_METADATA_KEY.to_string(), statistics);
        }
        if self == Self::LabelList {
            let buffer = file
                .add_global_buffer(self.encode(null_lists)?.into())
                .await?;
            metadata.insert(LABEL_LIST_NULLS_METADATA_KEY.into(), buffer.to_string());
        }
        let (index_details, index_version) = match self {
            Self::Bitmap => (Any::from_msg(&pbold::BitmapIndexDetails::default())?, 0),
            Self::LabelList => (Any::from_msg(&pbold::LabelListIndexDetails::default())?, 1),
            Self::Ngram => (Any::from_msg(&pbold::NGramIndexDetails::default())?, 0),
        };
        Ok(CreatedIndex {
            index_details,
            index_version,
            files: vec![file.finish_with_metadata(metadata).await?],
        })
    }
}

/// The rows whose list is null, if the file is a label list's.
pub(crate) async fn null_lists(file: &dyn IndexReader) -> Result<RoaringTreemap> {
    rows_in_buffer(file, LABEL_LIST_NULLS_METADATA_KEY).await
}

/// The rows in the global buffer that a file's metadata names under `key`, or none.
pub(crate) async fn rows_in_buffer(file: &dyn IndexReader, key: &str) -> Result<RoaringTreemap> {
    let Some(buffer) = file.schema().metadata.get(key) else {
        return Ok(RoaringTreemap::new());
    };
    let damaged = |_| Error::internal(format!("the index file's {key} is damaged"));
    decode_row_map(
        &file
            .read_global_buffer(buffer.parse().map_err(damaged)?)
            .await?,
    )
}

/// Reads a serialized `RowAddrTreeMap`.
pub(crate) fn decode_row_map(bytes: &[u8]) -> Result<RoaringTreemap> {
    let (map, mut bitmaps) = (RowAddrTreeMap::deserialize_from(bytes)?, Vec::new());
    for (fragment, selection) in map.iter() {
        let RowAddrSelection::Partial(rows) = selection else {
            return Err(Error::internal(
                "an index file names a whole fragment, not its rows",
            ));
        };
        bitmaps.extend((!rows.is_empty()).then(|| (*fragment, rows.clone())));
    }
    Ok(RoaringTreemap::from_bitmaps(bitmaps))
}

/// Calls `visit` with the key of each trigram of ASCII letters and digits in a text, as Lance's
/// `TEXT_PREPPER` leaves it. A key has three digits in base 37.
pub(crate) fn trigrams(prepared: &str, mut visit: impl FnMut(u32)) {
    // Folding can give a capital, on which Lance's arithmetic wraps.
    let digit = |byte: &u8| match byte {
        b'0'..=b'9' => byte - b'0' + 1,
        _ => byte.wrapping_sub(b'a').wrapping_add(11),
    };
    for word in prepared
        .as_bytes()
        .split(|byte| !byte.is_ascii_alphanumeric())
    {
        for trigram in word.windows(3) {
            visit(
                trigram
                    .iter()
                    .fold(0, |key, byte| key * 37 + u32::from(digit(byte))),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_read_back_in_every_layout() {
        let sparse = RoaringTreemap::from_iter([0, 70_000, 1 << 32, u64::MAX - 1]);
        let dense = RoaringTreemap::from_iter(5 << 32..(5 << 32) + 100_000);
        for layout in [Layout::Bitmap, Layout::LabelList, Layout::Ngram] {
            for rows in [RoaringTreemap::new(), sparse.clone(), dense.clone()] {
                let bytes = layout.encode(rows.clone()).unwrap();
                assert_eq!(layout.decode(&bytes).unwrap(), rows);
            }
        }
    }

    #[test]
    fn trigrams_lie_within_runs_of_letters_and_digits() {
        let mut keys = Vec::new();
        trigrams("ab 009z é-aé", |key| keys.push(key));
        assert_eq!(keys, [37 * 37 + 37 + 10, 37 * 37 + 10 * 37 + 36]);
    }
}
