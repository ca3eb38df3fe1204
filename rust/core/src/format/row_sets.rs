//! The one file of a bitmap, label-list or n-gram segment: each key, ascending, with its rows.
//!
//! It knows version 0 of the bitmap and n-gram indexes, and version 1 of the label list. Lance's
//! own builders and merges for these ignore a task's memory budget and its spill folder.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use lance_index::pbold;
use lance_index::scalar::bitmap::{BITMAP_LOOKUP_NAME, INDEX_STATS_METADATA_KEY};
use lance_index::scalar::label_list::LABEL_LIST_NULLS_METADATA_KEY;
use lance_index::scalar::ngram::{POSTINGS_FILENAME, POSTINGS_SCHEMA, TEXT_PREPPER};
use lance_index::scalar::{CreatedIndex, IndexReader, IndexWriter};
use lance_select::{RowAddrSelection, RowAddrTreeMap};
use prost_types::Any;
use roaring::RoaringTreemap;
use serde_json::json;

use crate::base::error::{Error, Result};
use crate::format::containers::Framing;

/// The key under which an n-gram index keeps its null rows.
pub(crate) const NULL_TRIGRAM: u32 = 0;
/// Every trigram's key is less: it has three digits in base 37, each of which may be any byte.
pub(crate) const TRIGRAM_KEYS: usize = 256 * (37 * 37 + 37 + 1);
/// The global buffer in which [`Layout::finish`] puts a label list's null lists.
pub(crate) const NULL_LISTS_BUFFER: u32 = 1;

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

    pub fn framing(self) -> Framing {
        match self {
            Self::Ngram => Framing::RoaringTreemap,
            _ => Framing::RowAddrTreeMap,
        }
    }

    pub fn decode(self, bytes: &[u8]) -> Result<RoaringTreemap> {
        match self {
            Self::Ngram => Ok(RoaringTreemap::deserialize_from(bytes)?),
            _ => decode_row_map(bytes),
        }
    }

    /// Of a file of `keys` rows.
    pub fn metadata(self, keys: usize) -> Vec<(String, String)> {
        let mut metadata = Vec::new();
        if self != Self::Ngram {
            let statistics = json!({ "num_bitmaps": keys }).to_string();
            metadata.push((INDEX_STATS_METADATA_KEY.into(), statistics));
        }
        if self == Self::LabelList {
            let buffer = NULL_LISTS_BUFFER.to_string();
            metadata.push((LABEL_LIST_NULLS_METADATA_KEY.into(), buffer));
        }
        metadata
    }

    /// Ends a file of `keys` rows. Only a label list has `null_lists`, a serialized set.
    pub async fn finish(
        self,
        mut file: Box<dyn IndexWriter>,
        keys: usize,
        null_lists: Bytes,
    ) -> Result<CreatedIndex> {
        if self == Self::LabelList && file.add_global_buffer(null_lists).await? != NULL_LISTS_BUFFER
        {
            return Err(Error::internal("the null lists are not where expected"));
        }
        let metadata = self.metadata(keys).into_iter().collect();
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

/// Calls `visit` with the keys of a text's trigrams, some at a time. A trigram is three ASCII
/// letters or digits in a row, once Lance has lowered and folded the text.
pub(crate) fn trigrams<E>(
    text: &str,
    mut visit: impl FnMut(&[u32]) -> Result<(), E>,
) -> Result<(), E> {
    if text.is_ascii() {
        return trigrams_by(&LOWERED_DIGITS, text, &mut visit);
    }
    let mut preparation = TEXT_PREPPER.clone();
    let mut prepared = preparation.token_stream(text);
    while prepared.advance() {
        trigrams_by(&DIGITS, &prepared.token().text, &mut visit)?;
    }
    Ok(())
}

pub(crate) fn has_trigram(text: &str) -> bool {
    trigrams(text, |_| Err(())).is_err()
}

/// Each byte's digit, or a number so great that every key with it is past [`TRIGRAM_KEYS`].
type Digits = [u32; 256];

const DIGITS: Digits = digits(false);
const LOWERED_DIGITS: Digits = digits(true);

const fn digits(lowers: bool) -> Digits {
    let (mut digits, mut at) = ([TRIGRAM_KEYS as u32; 256], 0);
    while at < digits.len() {
        let byte = at as u8;
        let byte = if lowers {
            byte.to_ascii_lowercase()
        } else {
            byte
        };
        if byte.is_ascii_digit() {
            digits[at] = (byte - b'0' + 1) as u32;
        } else if byte.is_ascii_alphabetic() {
            // Folding can give a capital, on which Lance's arithmetic wraps.
            digits[at] = byte.wrapping_sub(b'a').wrapping_add(11) as u32;
        }
        at += 1;
    }
    digits
}

/// Has no branch on the text, whose words end where no processor can predict.
fn trigrams_by<E>(
    digits: &Digits,
    text: &str,
    visit: &mut impl FnMut(&[u32]) -> Result<(), E>,
) -> Result<(), E> {
    const AT_ONCE: usize = 128;
    let (mut first, mut second) = (TRIGRAM_KEYS as u32, TRIGRAM_KEYS as u32);
    let mut keys = [0; AT_ONCE];
    for bytes in text.as_bytes().chunks(AT_ONCE) {
        let mut count = 0;
        for byte in bytes {
            let third = digits[usize::from(*byte)];
            let key = (first * 37 + second) * 37 + third;
            keys[count % AT_ONCE] = key;
            count += usize::from(key < TRIGRAM_KEYS as u32);
            (first, second) = (second, third);
        }
        if count > 0 {
            visit(&keys[..count])?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(text: &str) -> Vec<u32> {
        let mut all = Vec::new();
        let add = |keys: &[u32]| {
            all.extend_from_slice(keys);
            Ok::<_, Error>(())
        };
        trigrams(text, add).unwrap();
        all
    }

    #[test]
    fn trigrams_lie_within_runs_of_letters_and_digits() {
        let right = [37 * 37 + 37 + 10, 37 * 37 + 10 * 37 + 36];
        assert_eq!(keys("ab 009z é-aé"), right);
        assert_eq!(keys("ab 009Z e-ae"), right);
        assert_eq!(keys(&"a".repeat(1000)), [11 * (37 * 37 + 37 + 1); 998]);
    }
}
