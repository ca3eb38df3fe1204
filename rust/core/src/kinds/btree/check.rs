//! Verifies a B-tree: its order, its lookup, and that it has each live row once with its value.
//!
//! Some checks read pages and others read fragments. Both sum a hash of each row by fragment, and
//! the sums must agree. Where they do not, the conclusion reads one fragment's rows to name them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::UInt32Type;
use futures::TryStreamExt;
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::codec::Codec;
use super::committed::{self, Segment};
use super::files::{LOOKUP, PAGES};
use super::key::Keys;
use super::rows::KeyedRows;
use super::scan;
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::Findings;
use crate::format::sized_reader::SizedReader;
use crate::table::Target;
use crate::table::fragments::{self, named};

/// The most rows with a wrong value whose right one is looked up.
const MOST_WRONG_VALUES: usize = 20;

#[derive(Serialize, Deserialize)]
enum Check {
    Pages { segment: usize, pages: Range<usize> },
    Fragments(Vec<u32>),
}

/// For each fragment, the wrapping sum of its rows' hashes: added for the table, taken away for the
/// index.
type Balance = BTreeMap<u32, u64>;

pub(super) async fn plan(
    target: &Target,
    segments: &[IndexMetadata],
    workers: usize,
) -> Result<Vec<Opaque>> {
    let mut checks = Vec::new();
    for (segment, metadata) in segments.iter().enumerate() {
        let count = Segment::open(target, metadata).await?.lookup.num_rows();
        let step = count.div_ceil(workers.div_ceil(segments.len())).max(1);
        checks.extend((0..count.max(1)).step_by(step).map(|first| Check::Pages {
            segment,
            pages: first..count.min(first + step),
        }));
    }
    let covered = fragments::covered(&target.dataset, segments);
    let runs = fragments::balanced_runs(&target.dataset, &covered, workers)?;
    checks.extend(runs.into_iter().map(Check::Fragments));
    checks.iter().map(Opaque::new).collect()
}

pub(super) struct Checker<'a> {
    pub target: &'a Target,
    pub codec: Codec,
    pub segments: &'a [IndexMetadata],
}

/// Gets a row's address and its key.
type Visit<'a> = &'a mut (dyn FnMut(u64, Option<&[u8]>) + Send);

impl Checker<'_> {
    pub async fn check(&self, check: &Opaque) -> Result<Findings> {
        let mut findings = Findings::default();
        let mut sums: HashMap<u32, u64> = HashMap::new();
        let check = check.read()?;
        let sign = if matches!(check, Check::Pages { .. }) {
            u64::MAX
        } else {
            1
        };
        let mut add = |address: u64, key: Option<&[u8]>| {
            let sum = sums.entry((address >> 32) as u32).or_default();
            *sum = sum.wrapping_add(hash(address, key).wrapping_mul(sign));
        };
        match check {
            Check::Pages { segment, pages } => {
                let segment = self.segments.get(segment);
                let segment = segment.ok_or_else(|| Error::invalid("the plan is malformed"))?;
                (self.visit_pages(segment, Some(pages), &mut findings, &mut add)).await?;
            }
            Check::Fragments(ids) => self.visit_table(&ids, &mut add).await?,
        }
        findings.evidence = Opaque::new(&sums.into_iter().collect::<Balance>())?;
        Ok(findings)
    }

    pub async fn conclude(&self, evidence: Vec<Opaque>) -> Result<Findings> {
        let mut balance = Balance::new();
        for sums in evidence {
            for (id, sum) in sums.read::<Balance>()? {
                let total = balance.entry(id).or_default();
                *total = total.wrapping_add(sum);
            }
        }
        balance.retain(|_, sum| *sum != 0);
        let mut findings = Findings::default();
        if let Some(first) = balance.keys().next().copied() {
            let ids = named(balance.into_keys());
            findings.fault(format!("the index and the table differ in {ids}"));
            self.name_wrong_rows(first, &mut findings).await?;
        }
        let covered = fragments::covered(&self.target.dataset, self.segments);
        let rows = fragments::live_rows(&self.target.dataset, &covered)?;
        let note = format!("checked the order, the lookup and the values of {rows} rows");
        findings.notes.push(note);
        Ok(findings)
    }

    async fn name_wrong_rows(&self, id: u32, findings: &mut Findings) -> Result<()> {
        let mut unseen = BTreeMap::new();
        let mut remember = |address, key: Option<&[u8]>| {
            unseen.insert(address, hash(address, key));
        };
        self.visit_table(&[id], &mut remember).await?;
        // Each with its indexed value, and whether the table has another.
        let mut wrong = Vec::new();
        let mut compare = |address: u64, key: Option<&[u8]>| {
            if address >> 32 == u64::from(id) {
                let own = unseen.remove(&address);
                if own != Some(hash(address, key)) && wrong.len() < MOST_WRONG_VALUES {
                    wrong.push((address, self.codec.show(key), own.is_some()));
                }
            }
        };
        for segment in self.segments {
            (self.visit_pages(segment, None, &mut Findings::default(), &mut compare)).await?;
        }
        let row = |address: u64| format!("row {} of fragment {id}", address as u32);
        for (address, indexed, differs) in wrong {
            let fault = if differs {
                let own = scan::key_at(self.target, &self.codec, address).await?;
                let own = self.codec.show(own.flatten().as_deref());
                format!("has {own} in the table")
            } else {
                "is there twice, or not in the table".to_string()
            };
            let row = row(address);
            findings.fault(format!("{row} is indexed as {indexed} but {fault}"));
        }
        for address in unseen.into_keys() {
            findings.fault(format!("{} is missing from the index", row(address)));
        }
        Ok(())
    }

    async fn visit_table(&self, ids: &[u32], visit: Visit<'_>) -> Result<()> {
        let mut batches = scan::scan(self.target, &self.codec, &ids.into())?;
        while let Some(batch) = batches.try_next().await? {
            let rows = KeyedRows::of(&self.codec, &batch.values, &batch.addresses)?;
            visit_rows(&rows, visit);
        }
        Ok(())
    }

    /// Checks some pages, or all, and visits those of their rows that a query can return.
    async fn visit_pages(
        &self,
        metadata: &IndexMetadata,
        numbers: Option<Range<usize>>,
        findings: &mut Findings,
        visit: Visit<'_>,
    ) -> Result<()> {
        let mut fault = |fault| findings.fault(format!("segment {}: {fault}", metadata.uuid));
        let segment = Segment::open(self.target, metadata).await?;
        let Some(pages) = segment.pages().await? else {
            fault("it has the range-partitioned layout, which a compaction breaks".into());
            return Ok(());
        };
        let (page_rows, count) = (segment.page_rows(), segment.lookup.num_rows());
        if pages.num_rows().div_ceil(page_rows) != count {
            let rows = pages.num_rows();
            fault(format!("its lookup has {count} pages for {rows} rows"));
            return Ok(());
        }
        let translate = committed::translation(self.target, metadata).await?;
        let deleted = self.deleted_rows().await?;
        let mut visit_live = |id: u64, key: Option<&[u8]>| {
            let is_live = |address: &u64| {
                let deleted = deleted.get(&((address >> 32) as u32));
                deleted.is_some_and(|deleted| !deleted.contains(*address as u32))
            };
            if let Some(address) = translate(id).filter(is_live) {
                visit(address, key);
            }
        };
        let numbers = numbers.unwrap_or(0..count);
        let (first, end) = (
            numbers.start * page_rows,
            pages.num_rows().min(numbers.end * page_rows),
        );
        // One row more, to see the order from the page before.
        let mut start = first.saturating_sub(1);
        let mut pages = SizedReader::new(self.target, metadata, PAGES, pages, start..end).await?;
        let lookup = SizedReader::new(self.target, metadata, LOOKUP, segment.lookup, numbers);
        let (mut lookup, mut entries) = (lookup.await?, VecDeque::new());
        // The key before the batch, and what is left of its page's entry while that fits the rows.
        let (mut last_key, mut entry) = (None, None::<Entry>);
        while let Some(batch) = pages.next().await? {
            let (values, ids) = committed::columns(&batch)?;
            if values.data_type() != self.codec.data_type() {
                let (theirs, own) = (values.data_type(), self.codec.data_type());
                fault(format!("its values are {theirs}, and the column's {own}"));
                return Ok(());
            }
            let (all, stop) = (KeyedRows::of(&self.codec, values, ids)?, start + ids.len());
            let late_null = (0..values.null_count()).any(|at| values.is_valid(at));
            let before = std::mem::replace(&mut last_key, all.position(all.len() - 1).0);
            if late_null || before > all.position(0).0 || all.keys.first_descent().is_some() {
                let from = start.saturating_sub(1);
                fault(format!("its rows {from} to {} are out of order", stop - 1));
            }
            let mut row = start.max(first);
            while row < stop {
                let (page, at) = (row / page_rows, row - start);
                let page_end = end.min((page + 1) * page_rows);
                let len = page_end.min(stop) - row;
                let rows = KeyedRows::of(&self.codec, &values.slice(at, len), &ids[at..at + len])?;
                if row.is_multiple_of(page_rows) {
                    if entries.is_empty()
                        && let Some(batch) = lookup.next().await?
                    {
                        entries = self.entries(&batch)?;
                    }
                    let starts = |it: &Entry| it.page == page && it.min <= rows.position(0).0;
                    entry = entries.pop_front().filter(starts);
                }
                entry = entry.and_then(|entry| {
                    let nulls = entry.nulls.checked_sub(rows.null_addresses.len())?;
                    Some(Entry { nulls, ..entry })
                });
                row += len;
                let ends = |it: Entry| it.nulls == 0 && it.max >= rows.position(len - 1).0;
                if row == page_end && !entry.take().is_some_and(ends) {
                    fault(format!("its lookup does not describe page {page}"));
                }
                visit_rows(&rows, &mut visit_live);
            }
            start = stop;
        }
        Ok(())
    }

    /// The deleted rows of each fragment that the index covers. Lance masks all other fragments.
    async fn deleted_rows(&self) -> Result<HashMap<u32, RoaringBitmap>> {
        let dataset = &self.target.dataset;
        let covered = fragments::select(dataset, &fragments::covered(dataset, self.segments))?;
        let deleted = read_each(covered, |fragment| async move {
            let deleted = fragments::deleted_rows(dataset, &fragment).await?;
            Ok((fragment.id as u32, deleted))
        });
        Ok(deleted.await?.into_iter().collect())
    }

    /// Some rows of a lookup. There are none if it has other columns than it should.
    fn entries(&self, lookup: &RecordBatch) -> Result<VecDeque<Entry>> {
        let [min, max, nulls, pages] = lookup.columns() else {
            return Ok(VecDeque::new());
        };
        let counts = [nulls, pages].map(|column| column.as_primitive_opt::<UInt32Type>());
        let are_values = [min, max].map(|it| it.data_type() == self.codec.data_type());
        let ([Some(nulls), Some(pages)], [true, true]) = (counts, are_values) else {
            return Ok(VecDeque::new());
        };
        let entry = |at: usize| {
            let key = |column: &dyn Array| {
                let row = KeyedRows::of(&self.codec, &column.slice(at, 1), &[0]);
                row.map(|row| row.position(0).0)
            };
            Ok(Entry {
                min: key(min)?,
                max: key(max)?,
                nulls: nulls.value(at) as usize,
                page: pages.value(at) as usize,
            })
        };
        (0..lookup.num_rows()).map(entry).collect()
    }
}

/// What a lookup says of one page.
struct Entry {
    min: Option<Vec<u8>>,
    max: Option<Vec<u8>>,
    nulls: usize,
    page: usize,
}

fn hash(address: u64, key: Option<&[u8]>) -> u64 {
    match key {
        Some(key) => xxh3_64_with_seed(key, address),
        None => xxh3_64_with_seed(&[], !address),
    }
}

fn visit_rows(rows: &KeyedRows, visit: Visit<'_>) {
    for address in &rows.null_addresses {
        visit(*address, None);
    }
    for (at, address) in rows.addresses.iter().enumerate() {
        match &rows.keys {
            Keys::Words(words) => visit(*address, Some(&words[at].to_be_bytes())),
            Keys::Bytes(keys) => visit(*address, Some(keys.get(at))),
        }
    }
}
