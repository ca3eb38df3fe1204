//! Verifies a B-tree: its order, its lookup, and that it has each live row once with its value.
//!
//! Some checks read pages and others read fragments. Both sum a hash of each row by fragment, and
//! the sums must agree. Where they do not, the conclusion reads one fragment's rows to name them.

use std::collections::{BTreeMap, HashMap};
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
use super::key::Keys;
use super::rows::KeyedRows;
use super::scan::ColumnReader;
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::Findings;
use crate::table::Target;
use crate::table::fragments::{self, named};

const ROWS_READ_AT_ONCE: usize = 1 << 16;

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
            let hash = match key {
                Some(key) => xxh3_64_with_seed(key, address),
                None => xxh3_64_with_seed(&[], !address),
            };
            let sum = sums.entry((address >> 32) as u32).or_default();
            *sum = sum.wrapping_add(hash.wrapping_mul(sign));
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
        let mut unmet: BTreeMap<u64, Option<Vec<u8>>> = BTreeMap::new();
        let mut remember =
            |address, key: Option<&[u8]>| drop(unmet.insert(address, key.map(Vec::from)));
        self.visit_table(&[id], &mut remember).await?;
        let row = |address: u64| format!("row {} of fragment {id}", address as u32);
        let mut compare = |address: u64, key: Option<&[u8]>| {
            if address >> 32 != u64::from(id) {
                return;
            }
            let fault = match unmet.remove(&address) {
                Some(own) if own.as_deref() == key => return,
                Some(own) => format!("has {} in the table", self.codec.show(own.as_deref())),
                None => "is there twice, or not in the table".to_string(),
            };
            let indexed = self.codec.show(key);
            findings.fault(format!(
                "{} is indexed as {indexed} but {fault}",
                row(address)
            ));
        };
        for segment in self.segments {
            (self.visit_pages(segment, None, &mut Findings::default(), &mut compare)).await?;
        }
        for address in unmet.into_keys() {
            findings.fault(format!("{} is missing from the index", row(address)));
        }
        Ok(())
    }

    async fn visit_table(&self, ids: &[u32], visit: Visit<'_>) -> Result<()> {
        let mut batches = ColumnReader::new(self.target).scan(ids, &self.codec)?;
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
        let step = ROWS_READ_AT_ONCE.div_ceil(page_rows);
        for first in numbers.clone().step_by(step) {
            let read = first..numbers.end.min(first + step);
            let lookup = segment.lookup.read_range(read.clone(), None).await?;
            // One row more, to see the order from the page before.
            let start = (first * page_rows).saturating_sub(1);
            let end = pages.num_rows().min(read.end * page_rows);
            let (values, ids) = committed::read(pages.as_ref(), start..end).await?;
            if values.data_type() != self.codec.data_type() {
                let (theirs, own) = (values.data_type(), self.codec.data_type());
                fault(format!("its values are {theirs}, and the column's {own}"));
                return Ok(());
            }
            let rows_at = |rows: Range<usize>| {
                let (at, len) = (rows.start - start, rows.len());
                KeyedRows::of(&self.codec, &values.slice(at, len), &ids[at..at + len])
            };
            let late_null = (0..values.null_count()).any(|at| values.is_valid(at));
            if late_null || rows_at(start..end)?.keys.first_descent().is_some() {
                fault(format!("its rows {start} to {} are out of order", end - 1));
            }
            for (at, page) in read.enumerate() {
                let rows = rows_at(page * page_rows..end.min((page + 1) * page_rows))?;
                if !self.lookup_fits(&lookup, at, page, &rows)? {
                    fault(format!("its lookup does not describe page {page}"));
                }
                visit_rows(&rows, &mut visit_live);
            }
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

    /// Whether row `at` of `lookup` leads every query to the page's rows.
    fn lookup_fits(
        &self,
        lookup: &RecordBatch,
        at: usize,
        page: usize,
        rows: &KeyedRows,
    ) -> Result<bool> {
        let [min, max, nulls, number] = lookup.columns() else {
            return Ok(false);
        };
        let count = |column: &dyn Array| {
            let counts = column.as_primitive_opt::<UInt32Type>();
            counts.map(|counts| counts.value(at) as usize)
        };
        if min.data_type() != self.codec.data_type() || max.data_type() != min.data_type() {
            return Ok(false);
        }
        let key = |column: &dyn Array| {
            let row = KeyedRows::of(&self.codec, &column.slice(at, 1), &[0]);
            row.map(|row| row.position(0).0)
        };
        Ok(key(min)? <= rows.position(0).0
            && key(max)? >= rows.position(rows.len() - 1).0
            && count(nulls) == Some(rows.null_addresses.len())
            && count(number) == Some(page))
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
