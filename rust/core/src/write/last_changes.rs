//! Tells which of the changes to a key is the last.

use ahash::RandomState;
use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::row::{Row, RowConverter, Rows, SortField};
use hashbrown::HashTable;
use roaring::RoaringTreemap;

use crate::base::error::Result;

/// Keeps a batch of keys well within Arrow's 32-bit offsets.
const BATCH_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
struct Change {
    order: u64,
    /// Where the key's new row is, unless the change is a deletion.
    row: Option<u64>,
}

/// Each distinct key once, with its last change.
pub(super) struct LastChanges {
    schema: SchemaRef,
    converter: RowConverter,
    keys: Rows,
    changes: Vec<Change>,
    /// Places in `keys` and `changes`.
    places: HashTable<usize>,
    hasher: RandomState,
}

impl LastChanges {
    /// `schema` has the key's columns.
    pub fn new(schema: SchemaRef) -> Result<Self> {
        let types = schema.fields().iter().map(|it| it.data_type().clone());
        let converter = RowConverter::new(types.map(SortField::new).collect())?;
        Ok(Self {
            keys: converter.empty_rows(0, 0),
            changes: Vec::new(),
            places: HashTable::new(),
            hasher: RandomState::new(),
            schema,
            converter,
        })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Takes a change to each of `keys`, and says which of them are the last so far.
    ///
    /// The change of the highest `order` is a key's last, whenever it comes. `row` is asked only for
    /// those, in turn.
    pub fn record(
        &mut self,
        keys: &[ArrayRef],
        order: impl Fn(usize) -> u64,
        mut row: impl FnMut(usize) -> Option<u64>,
    ) -> Result<BooleanArray> {
        let keys = self.converter.convert_columns(keys)?;
        let mut places = Vec::with_capacity(keys.num_rows());
        for (nth, key) in keys.iter().enumerate() {
            let place = self.place_of(key);
            let last = &mut self.changes[place];
            last.order = last.order.max(order(nth));
            places.push(place);
        }
        let mut are_last = Vec::with_capacity(places.len());
        for (nth, place) in places.into_iter().enumerate() {
            let last = &mut self.changes[place];
            are_last.push(last.order == order(nth));
            if are_last[nth] {
                last.row = row(nth);
            }
        }
        Ok(are_last.into())
    }

    fn place_of(&mut self, key: Row<'_>) -> usize {
        let Self { keys, hasher, .. } = self;
        let hash = hasher.hash_one(key);
        if let Some(place) = self.places.find(hash, |place| keys.row(*place) == key) {
            return *place;
        }
        let place = self.changes.len();
        keys.push(key);
        (self.places).insert_unique(hash, place, |place| hasher.hash_one(keys.row(*place)));
        self.changes.push(Change {
            order: 0,
            row: None,
        });
        place
    }

    /// The rows that no later change has superseded.
    pub fn live_rows(&self) -> RoaringTreemap {
        let mut rows = Vec::from_iter(self.changes.iter().filter_map(|change| change.row));
        rows.sort_unstable();
        rows.into_iter().collect()
    }

    pub fn keys(&self) -> Result<Vec<RecordBatch>> {
        self.batches(self.keys.iter())
    }

    /// The keys whose last change is a deletion.
    pub fn deleted_keys(&self) -> Result<Vec<RecordBatch>> {
        let all = self.keys.iter().zip(&self.changes);
        self.batches(all.filter_map(|(key, change)| change.row.is_none().then_some(key)))
    }

    fn batches<'a>(&self, keys: impl Iterator<Item = Row<'a>>) -> Result<Vec<RecordBatch>> {
        let (mut keys, mut batches) = (keys.peekable(), Vec::new());
        while keys.peek().is_some() {
            let mut bytes = 0;
            let next = std::iter::from_fn(|| {
                let key = keys.next_if(|_| bytes < BATCH_BYTES)?;
                bytes += key.data().len();
                Some(key)
            });
            let columns = self.converter.convert_rows(next)?;
            batches.push(RecordBatch::try_new(self.schema.clone(), columns)?);
        }
        Ok(batches)
    }
}
