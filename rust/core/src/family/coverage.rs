//! What the checks of all kinds but the B-tree share: which rows each reads, and that none is lost.

use arrow::array::{Array, RecordBatch};
use futures::TryStreamExt;
use lance::index::prefilter::DatasetPreFilter;
use lance_table::format::IndexMetadata;
use roaring::{RoaringBitmap, RoaringTreemap};
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::Findings;
use crate::table::column::Column;
use crate::table::deferred_remaps::{self, DeferredRemaps};
use crate::table::values::Scan;
use crate::table::{Target, fragments, values};

/// The fragments of one segment that one check reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CheckScope {
    segment: usize,
    pub fragments: Vec<u32>,
}

impl CheckScope {
    /// Cuts the fragments that the segments answer for into about `workers` scopes. Each check
    /// queries the whole index, so their number must not grow with the table.
    pub fn plan(target: &Target, segments: &[IndexMetadata], workers: usize) -> Result<Vec<Self>> {
        let mut scopes = Vec::new();
        for (segment, metadata) in segments.iter().enumerate() {
            let served = served_fragments(target, metadata)?;
            if served.is_empty() {
                continue;
            }
            let count = workers.div_ceil(segments.len());
            let runs = fragments::balanced_runs(&target.dataset, &served, count)?.into_iter();
            scopes.extend(runs.map(|fragments| Self { segment, fragments }));
        }
        Ok(scopes)
    }

    pub fn segment<'a>(&self, segments: &'a [IndexMetadata]) -> Result<&'a IndexMetadata> {
        segment_at(segments, self.segment)
    }
}

pub(crate) fn segment_at(segments: &[IndexMetadata], position: usize) -> Result<&IndexMetadata> {
    segments
        .get(position)
        .ok_or_else(|| Error::invalid("the check names a segment that the index does not have"))
}

/// The live fragments that Lance answers for from this segment alone. Where an overlay is newer
/// than the segment, Lance reads the changed rows from the table and ignores the segment's.
pub(crate) fn served_fragments(target: &Target, segment: &IndexMetadata) -> Result<Vec<u32>> {
    let covered = fragments::covered(&target.dataset, [segment]);
    let mut fragments = fragments::select(&target.dataset, &covered)?;
    fragments.retain(|fragment| {
        !fragment.overlays.iter().any(|overlay| {
            let mut fields = overlay.data_file.fields.iter();
            overlay.committed_version > segment.dataset_version
                && fields.any(|field| target.column.stored_under.contains(field))
        })
    });
    Ok(fragments.iter().map(|f| f.id as u32).collect())
}

/// The ids read from a segment's files as Lance's reader gives them, after any deferred remaps.
/// `None` if some would need a record of those that only Lance can read.
pub(crate) async fn remapped(
    target: &Target,
    held: RoaringTreemap,
) -> Result<Option<RoaringTreemap>> {
    let (dataset, live) = (&target.dataset, target.dataset.fragment_bitmap());
    if held.bitmaps().all(|(fragment, _)| live.contains(fragment))
        || deferred_remaps::entry(dataset).await?.is_none()
    {
        return Ok(Some(held));
    }
    let remaps = DeferredRemaps::of(dataset).await?;
    Ok(remaps.map(|remaps| remaps.remap_rows(&held)))
}

/// Reports the rows of `expected` that a segment's files lack, where those can be read.
pub(crate) fn check_held(
    segment: &IndexMetadata,
    expected: &RoaringTreemap,
    held: Option<RoaringTreemap>,
    findings: &mut Findings,
) {
    let Some(held) = held else { return };
    let missing = expected - held;
    if let Some(first) = missing.min() {
        findings.fault(format!(
            "segment {} lacks {} rows of the fragments that it covers, the first with row id {first}",
            segment.uuid,
            missing.len()
        ));
    }
}

/// Reports rows of `held` that have left the table and that Lance does not mask. They take the best
/// places of a search and are dropped afterwards, so that it returns too few rows, or none.
///
/// Lance works out a mask from the coverage of each of `scopes`.
pub(crate) async fn check_masked(
    target: &Target,
    segment: &IndexMetadata,
    mut held: RoaringTreemap,
    scopes: &[&[IndexMetadata]],
    findings: &mut Findings,
) -> Result<()> {
    let covered = fragments::covered(&target.dataset, [segment]);
    if !covered.is_empty() {
        let mut scanner = target.dataset.scan();
        scanner.with_fragments(fragments::select(&target.dataset, &covered)?);
        let scanner = scanner.empty_project()?.with_row_id();
        let mut live = scanner.try_into_stream().await?;
        while let Some(batch) = live.try_next().await? {
            held -= values::row_id_set(&batch);
        }
    }
    for scope in scopes {
        let named = fragments::named_by(*scope);
        let mask = DatasetPreFilter::create_restricted_deletion_mask(target.dataset.clone(), named);
        if let Some(mask) = mask {
            let mask = mask.await?;
            held = held.iter().filter(|&id| mask.selected(id)).collect();
        }
    }
    if let Some(first) = held.min() {
        findings.fault(format!(
            "segment {} holds {} rows that have left the table and that searches still rank, the \
             first with row id {first}",
            segment.uuid,
            held.len()
        ));
    }
    Ok(())
}

/// How the rows that a query got from the index differ from those of a scan.
pub(crate) fn check_answer(
    query: impl std::fmt::Display,
    missed: &RoaringTreemap,
    spurious: &RoaringTreemap,
    findings: &mut Findings,
) {
    const MOST_SHOWN: usize = 120;
    for (rows, fault) in [
        (missed, "a scan finds and the index misses"),
        (spurious, "the index finds and a scan does not"),
    ] {
        if let Some(first) = rows.min() {
            let query: String = query.to_string().chars().take(MOST_SHOWN).collect();
            findings.fault(format!(
                "for {query}, {fault} {} rows, the first with row id {first}",
                rows.len()
            ));
        }
    }
}

/// What a check of queries against a scan got through.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct QueryCounts {
    pub rows: u64,
    pub queries: usize,
}

impl QueryCounts {
    /// Sums the evidence of all checks into one note.
    pub fn conclude(evidence: &[Opaque]) -> Result<Findings> {
        let mut total = Self::default();
        for tally in evidence {
            // A check that reads no rows leaves no tally.
            let tally = tally.read::<Option<Self>>()?.unwrap_or_default();
            total.rows += tally.rows;
            total.queries += tally.queries;
        }
        let mut findings = Findings::default();
        findings.notes.push(format!(
            "compared {} queries with a scan of {} rows",
            total.queries, total.rows
        ));
        Ok(findings)
    }
}

/// Rows from all over `fragments` to draw queries from: a batch for each, with the field at `path`
/// as [`values::VALUE`]. There are fewer where they are long.
pub(crate) async fn sample_rows(
    target: &Target,
    path: &str,
    fragments: &[u32],
) -> Result<Vec<RecordBatch>> {
    const LEAST_ROWS: usize = 8;
    const MOST_ROWS: usize = 32;
    let (dataset, step) = (&target.dataset, fragments.len().div_ceil(MOST_ROWS).max(1));
    let ids: Vec<u32> = fragments.iter().copied().step_by(step).collect();
    let sizes = fragments::physical_rows(dataset, &ids).await?;
    let mut rows = Vec::new();
    for (fragment, size) in fragments::select(dataset, &ids)?.into_iter().zip(sizes) {
        let mut live = RoaringBitmap::new();
        live.insert_range(0..size as u32);
        live -= fragments::deleted_rows(dataset, &fragment).await?;
        let count = live.len().min(LEAST_ROWS.div_ceil(ids.len()) as u64);
        for nth in 0..count {
            let rank = live.len() * (2 * nth + 1) / (2 * count);
            // One read for each row, since a slice would keep its whole batch alive.
            rows.push((fragment.id as u32, Vec::from_iter(live.select(rank as u32))));
        }
    }
    let column = Column::find(dataset.schema(), path)?;
    let mut batches = Scan::of_rows(target, rows).column(&column).stream()?;
    let (mut sample, mut bytes) = (Vec::new(), 0);
    while bytes < values::batch_bytes(target)
        && let Some(row) = batches.try_next().await?
    {
        bytes += row[values::VALUE].to_data().get_slice_memory_size()?;
        sample.push(row);
    }
    Ok(sample)
}
