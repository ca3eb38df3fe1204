//! What the table of [`crate::events`] must hold, worked out without Lance.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use lance::Dataset;

use crate::events::{Change, ROWS, SHIFT};

/// The columns `x` and `other`, by `id`.
#[derive(Debug, Clone, PartialEq)]
pub struct Rows(BTreeMap<i64, (i64, i64)>);

impl Rows {
    pub fn at_first() -> Self {
        Self((0..ROWS).map(|id| (id, (id, id))).collect())
    }

    /// A restore is for the caller, who knows the versions.
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Append(from, to) => self.0.extend((from..to).map(|id| (id, (id, id)))),
            Change::Delete(from, to) => self.0.retain(|id, _| !(from..to).contains(id)),
            Change::Update(from, to) => {
                (self.0.range_mut(from..to)).for_each(|(_, row)| *row = (row.0 + SHIFT, row.1 + 1));
            }
            Change::UpdateOtherColumn(from, to) => {
                (self.0.range_mut(from..to)).for_each(|(_, row)| row.1 += 1);
            }
            Change::RewriteInPlace(from, to, shift) => {
                (self.0.range_mut(from..to)).for_each(|(id, row)| row.0 = id + shift);
            }
            Change::Overwrite => self.0 = (0..ROWS).map(|id| (id, (id + SHIFT, id))).collect(),
            Change::CastColumn | Change::DropAndAddColumn => panic!("{change:?} has no model"),
            _ => {}
        }
    }

    /// Requires that a scan gives each of them once, and no other.
    pub async fn assert_in(&self, dataset: &Dataset) {
        let mut scan = dataset.scan();
        scan.project(&["id", "x", "other"]).unwrap();
        let all = Box::pin(scan.try_into_batch()).await.unwrap();
        let value = |name: &str, row| all[name].as_primitive::<Int64Type>().value(row);
        let row = |n| (value("id", n), (value("x", n), value("other", n)));
        let mut found = Vec::from_iter((0..all.num_rows()).map(row));
        found.sort_unstable();
        let version = dataset.version_id();
        assert_eq!(found, Vec::from_iter(self.0.clone()), "version {version}");
    }
}
