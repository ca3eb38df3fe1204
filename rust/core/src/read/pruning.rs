//! Asks the scalar indexes which rows can pass a filter.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lance::Dataset;
use lance::dataset::fragment::FileFragment;
use lance::dataset::rowids::load_row_id_sequence;
use lance::io::exec::scalar_index::ScalarIndexExec;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::scalar::expression::ScalarIndexExpr;
use lance_select::{RowAddrMask, RowAddrSelection, RowAddrTreeMap};
use lance_table::format::Fragment;
use roaring::RoaringBitmap;

use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::table::filter::{Filter, searches};
use crate::table::fragments;

/// The rows that no index has ruled out.
#[derive(Default)]
pub(super) struct Candidates {
    /// Their offsets, deleted ones too, in each fragment that an index has judged.
    offsets: BTreeMap<u32, RoaringBitmap>,
    /// The indexes of the conditions that rule out a live row.
    pub indexes: BTreeSet<String>,
}

impl Candidates {
    /// Rules out rows of some fragments. Gives those of them in which all that are left pass.
    pub async fn narrow(
        &mut self,
        dataset: &Arc<Dataset>,
        ids: &[u32],
        filter: &Filter,
    ) -> Result<RoaringBitmap> {
        let mut decided: RoaringBitmap = ids.iter().filter(|_| filter.is_exact).collect();
        let mut pending = Vec::from_iter(filter.index_query.clone().map(ScalarIndexExpr::optimize));
        while let Some(query) = pending.pop() {
            match query {
                ScalarIndexExpr::And(a, b) => pending.extend([*a, *b]),
                condition => decided &= self.ask(dataset, ids, &condition).await?,
            }
        }
        Ok(decided)
    }

    /// The same for one condition.
    async fn ask(
        &mut self,
        dataset: &Arc<Dataset>,
        ids: &[u32],
        query: &ScalarIndexExpr,
    ) -> Result<RoaringBitmap> {
        let covered = ScalarIndexExec::fragments_covered_by_index_query(query, dataset).await?;
        let found = Box::pin(query.evaluate(dataset.as_ref(), &NoOpMetricsCollector)).await?;
        let mut judged = fragments::open(dataset, ids)?;
        // An overlay may hold values that no index has seen.
        judged.retain(|f| covered.contains(f.id() as u32) && f.metadata().overlays.is_empty());
        let possible = &found.upper;
        let answers = read_each(judged, |fragment: FileFragment| async move {
            let all = all_offsets(&fragment).await?;
            let offsets = offsets_in(dataset, fragment.metadata(), &all, possible).await?;
            let narrows = lacks_live_row(&fragment, all, &offsets).await?;
            Ok((fragment.id() as u32, offsets, narrows))
        });
        let (mut decided, mut narrows_any) = (RoaringBitmap::new(), false);
        for (id, mut offsets, narrows) in answers.await? {
            if let Some(earlier) = self.offsets.get(&id) {
                offsets &= earlier;
            }
            self.offsets.insert(id, offsets);
            decided.extend(found.is_exact().then_some(id));
            narrows_any |= narrows;
        }
        let used = searches(Some(query)).into_iter().filter(|_| narrows_any);
        (self.indexes).extend(used.map(|search| search.index_name.clone()));
        Ok(decided)
    }

    /// At most how many live rows of a fragment are left.
    pub fn rows(&self, fragment: &Fragment) -> u64 {
        let offsets = self.offsets.get(&(fragment.id as u32));
        fragments::size(fragment).min(offsets.map_or(u64::MAX, RoaringBitmap::len))
    }

    pub fn excludes(&self, id: u32) -> bool {
        self.offsets.get(&id).is_some_and(RoaringBitmap::is_empty)
    }

    /// The addresses of those in some fragments.
    pub fn into_addresses(mut self, ids: &[u32]) -> RowAddrTreeMap {
        let mut addresses = RowAddrTreeMap::new();
        for &id in ids {
            match self.offsets.remove(&id) {
                Some(offsets) => addresses.insert_bitmap(id, offsets),
                None => addresses.insert_fragment(id),
            }
        }
        addresses.optimize();
        addresses
    }
}

async fn all_offsets(fragment: &FileFragment) -> Result<RoaringBitmap> {
    let mut all = RoaringBitmap::new();
    all.insert_range(0..Box::pin(fragment.physical_rows()).await? as u32);
    Ok(all)
}

/// Those of `all` a fragment's rows whose ids are in `mask`.
async fn offsets_in(
    dataset: &Arc<Dataset>,
    fragment: &Fragment,
    all: &RoaringBitmap,
    mask: &RowAddrMask,
) -> Result<RoaringBitmap> {
    if dataset.manifest().uses_stable_row_ids() && !mask.is_select_all() {
        let row_ids = load_row_id_sequence(dataset, fragment).await?;
        let mut offsets = RoaringBitmap::new();
        for range in row_ids.mask_to_offset_ranges(mask) {
            offsets.insert_range(range.start as u32..range.end as u32);
        }
        return Ok(offsets);
    }
    let listed = |rows: &RowAddrTreeMap| match rows.get(&(fragment.id as u32)) {
        None => RoaringBitmap::new(),
        Some(RowAddrSelection::Full) => all.clone(),
        Some(RowAddrSelection::Partial(offsets)) => offsets & all,
    };
    Ok(match mask {
        RowAddrMask::AllowList(rows) => listed(rows),
        RowAddrMask::BlockList(rows) => all - listed(rows),
    })
}

async fn lacks_live_row(
    fragment: &FileFragment,
    all: RoaringBitmap,
    offsets: &RoaringBitmap,
) -> Result<bool> {
    if offsets.len() == all.len() {
        return Ok(false);
    }
    if offsets.len() < fragments::size(fragment.metadata()) {
        return Ok(true);
    }
    let deleted = Box::pin(fragment.get_deletion_vector()).await?;
    let is_live = |offset| !deleted.as_ref().is_some_and(|rows| rows.contains(offset));
    Ok((all - offsets).into_iter().any(is_live))
}
