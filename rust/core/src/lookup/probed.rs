//! Finds keys in the pages of sound segments.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::compute::take;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;

use super::Finding;
use super::hits::{Hit, Hits, by_fragment};
use super::take::Take;
use crate::base::concurrent::{CONCURRENT_READS, read_each};
use crate::base::error::Result;
use crate::health::untrusted;
use crate::kinds::probe::{self, Directory, Pages, SortedKeys, Touched, Visit};
use crate::kinds::target_of;
use crate::table::key_cache::{Origin, Parts};
use crate::table::{Target, deferred_remaps, fragments};

/// Reading one row by its address costs about as much as reading so many in a run.
const ROWS_PER_TAKE: u64 = 64;
const TAKEN_AT_ONCE: usize = 1 << 16;

/// Gives the fragments that it answered for, or `None` if no key column has pages to search.
pub(super) async fn find(
    on: &Finding<'_>,
    within: &RoaringBitmap,
    hits: &mut Hits,
) -> Result<Option<RoaringBitmap>> {
    let (indexes, wanted) = (indexes(on, within).boxed().await?, &on.wanted);
    let rows = |ids: &RoaringBitmap| fragments::live_rows(on.dataset, &Vec::from_iter(ids));
    let mut best: Option<(u64, Plan)> = None;
    for (column, segments) in indexes {
        let part = (wanted.columns.len() > 1).then(|| wanted.sorted_part(column));
        let mut plan = Plan {
            column,
            part: part.transpose()?,
            probes: Vec::new(),
            covered: RoaringBitmap::new(),
        };
        let mut cost = 0;
        for segment in segments {
            let touched = (segment.directory).touched(plan.part.as_ref().unwrap_or(&wanted.sorted));
            let taken = ROWS_PER_TAKE * segment.directory.repeats(&touched);
            if plan.part.is_some() {
                if taken > rows(&segment.covered)? {
                    continue;
                }
                cost += taken;
            }
            plan.covered |= &segment.covered;
            plan.probes.push((segment, touched));
        }
        cost += rows(&(within - &plan.covered))?;
        if best.as_ref().is_none_or(|(least, _)| cost < *least) {
            best = Some((cost, plan));
        }
    }
    match best {
        Some((_, plan)) => Ok(Some(plan.run(on, hits).boxed().await?)),
        None => Ok(None),
    }
}

/// A sound segment with pages.
struct Segment {
    target: Target,
    metadata: IndexMetadata,
    directory: Arc<Directory>,
    /// Its rows in any other fragment are gone, out of date, or not asked for.
    covered: RoaringBitmap,
}

/// For each index with pages, its column's place in the key and its segments that cover any of the
/// fragments `within`.
async fn indexes(on: &Finding<'_>, within: &RoaringBitmap) -> Result<Vec<(usize, Vec<Segment>)>> {
    let (context, dataset) = (on.context, on.dataset);
    // Only Lance can translate addresses through the later form of the record.
    let reuse = deferred_remaps::entry(dataset).await?;
    if reuse.is_some_and(|entry| entry.index_version != 0) {
        return Ok(Vec::new());
    }
    let mut by_name = BTreeMap::<&str, Vec<IndexMetadata>>::new();
    for segment in on.segments.iter().filter(|it| probe::has_pages(it)) {
        let own = by_name.entry(&segment.name).or_default();
        own.push(segment.clone());
    }
    let mut indexes = Vec::new();
    for all in Vec::from_iter(by_name.into_values()) {
        let (_, target) = target_of(context, dataset, &all[0])?;
        let column = (on.wanted.columns.iter()).position(|it| it.id == target.column.id);
        let untrusted = untrusted(context, dataset, &all).boxed().await?;
        let mut opening = Vec::new();
        for metadata in all {
            let covered = fragments::coverage(dataset, [&metadata]) & within;
            if !covered.is_empty() && !untrusted.contains(&metadata.uuid) {
                opening.push(Segment::open(on, target.clone(), metadata, covered).boxed());
            }
        }
        let opened = read_each(opening, std::convert::identity).await?;
        indexes.extend(column.zip(opened.into_iter().collect::<Option<Vec<_>>>()));
    }
    Ok(indexes)
}

/// A segment whose UUID the user chose may be built again.
fn cached<'a>(on: &Finding<'a>, what: &str, segment: &IndexMetadata) -> Parts<'a> {
    let contents = (what, segment.dataset_version, segment.created_at);
    on.cache.parts(Origin::Segment(segment.uuid), contents)
}

impl Segment {
    async fn open(
        on: &Finding<'_>,
        target: Target,
        metadata: IndexMetadata,
        covered: RoaringBitmap,
    ) -> Result<Option<Self>> {
        let read = async { Ok(Directory::read(&target, &metadata).await?.map(Arc::new)) };
        let directory = cached(on, "directory", &metadata).load(0, read.boxed());
        let directory = Option::clone(directory.await?.as_ref());
        Ok(directory.map(|directory| Self {
            target,
            metadata,
            directory,
            covered,
        }))
    }

    /// Visits today's addresses.
    async fn probe(
        &self,
        on: &Finding<'_>,
        wanted: &SortedKeys,
        touched: &[Touched],
        visit: Visit<'_>,
    ) -> Result<()> {
        let translate: probe::Translation =
            (probe::translation(&self.target, &self.metadata).boxed()).await?;
        let mut visit_ids = |ids: &[u64], keys: &[u64]| {
            let addresses = ids.iter().filter_map(|id| translate(*id));
            let mut own = addresses.filter(|address| self.covered.contains((address >> 32) as u32));
            own.try_for_each(|address| visit(&[address], keys))
        };
        let (cache, mut missing) = (cached(on, "pages", &self.metadata), Vec::new());
        for touched in touched {
            match cache.get::<SortedKeys>(touched.page) {
                Some(page) => page.join(wanted, touched.keys.clone(), &mut visit_ids)?,
                None => missing.push(touched),
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let file = &Pages::open(&self.target, &self.metadata).boxed().await?;
        let mut reads = Vec::new();
        for some in missing.chunks(self.directory.pages_in_a_read()) {
            let numbers = Vec::from_iter(some.iter().map(|touched| touched.page));
            reads.push(async move { file.read(&numbers).await }.boxed());
        }
        let mut reads = stream::iter(reads).buffered(CONCURRENT_READS).boxed();
        let mut done = 0;
        while let Some(pages) = reads.try_next().await? {
            for page in pages {
                let touched = missing[done];
                page.join(wanted, touched.keys.clone(), &mut visit_ids)?;
                cache.put(touched.page, Arc::new(page));
                done += 1;
            }
        }
        Ok(())
    }
}

/// The pages of one index to search.
struct Plan {
    /// The place of its column in the key.
    column: usize,
    /// That column's values, if the key has others too.
    part: Option<SortedKeys>,
    probes: Vec<(Segment, Vec<Touched>)>,
    covered: RoaringBitmap,
}

impl Plan {
    async fn run(mut self, on: &Finding<'_>, hits: &mut Hits) -> Result<RoaringBitmap> {
        let Some(part) = &self.part else {
            let mut add = |rows: &[u64], keys: &[u64]| hits.add(rows, keys);
            for (segment, touched) in &self.probes {
                (segment.probe(on, &on.wanted.sorted, touched, &mut add)).await?;
            }
            return Ok(self.covered);
        };
        let mut candidates = Hits::default();
        let mut add = |rows: &[u64], keys: &[u64]| candidates.add(rows, &keys[..1]);
        for (segment, touched) in &self.probes {
            segment.probe(on, part, touched, &mut add).await?;
        }
        let (candidates, mut sparse) = (candidates.live(on.dataset).await?, Vec::new());
        for (id, own) in by_fragment(&candidates) {
            if ROWS_PER_TAKE * own.len() as u64 > fragments::live_rows(on.dataset, &[id])? {
                self.covered.remove(id);
            } else {
                sparse.extend_from_slice(own);
            }
        }
        for some in sparse.chunks(TAKEN_AT_ONCE) {
            self.confirm(on, some, hits).await?;
        }
        Ok(self.covered)
    }

    /// Reads the other key columns of rows that have a wanted value in this one.
    async fn confirm(&self, on: &Finding<'_>, candidates: &[Hit], hits: &mut Hits) -> Result<()> {
        let wanted = &on.wanted;
        let (addresses, places): (Vec<u64>, Vec<u32>) = candidates.iter().copied().unzip();
        let mut others = Vec::from_iter(wanted.columns.iter().map(|column| column.id));
        others.remove(self.column);
        let others = Take::new(on.dataset, &others, false);
        let (rows, places) = (others.rows(&addresses).await?, UInt32Array::from(places));
        let mut columns = Vec::new();
        for (nth, column) in wanted.columns.iter().enumerate() {
            columns.push(match nth == self.column {
                true => take(&wanted.values[nth], &places, None)?,
                false => column.values_in(&rows)?.1.clone(),
            });
        }
        let (held, wanted) = (SortedKeys::of(&columns, &addresses)?, &wanted.sorted);
        held.join(wanted, wanted.all(), &mut |rows, keys| hits.add(rows, keys))
    }
}
