//! Searches a `minhash` index for the rows whose texts are most like a given one.
//!
//! A row is a candidate if its signature shares a band with the query's, whether an index or a scan
//! finds it. Its distance is one less the estimated Jaccard similarity.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lance::index::prefilter::{DatasetPreFilter, PreFilter};
use lance::index::scalar::open_scalar_index;
use lance_arrow::iter_str_array;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::scalar::minhash_lsh::{
    MinHashLshIndex, MinHashLshIndexParams, QuerySignature, SignatureGenerator, estimate_jaccard,
};
use lance_index::vector::DIST_COL;
use lance_indexer_kernels::Stop;
use lance_indexer_macros::boxed_async;
use lance_select::RowAddrMask;
use lance_table::format::IndexMetadata;

use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::family::search::{
    DistanceRange, Hit, Prepared, Queries, Query, Scope, Searcher, Searching, top,
};
use crate::table::values::row_ids;

const SEARCHES_AT_ONCE: usize = 32;

pub(super) struct NearDuplicates;

#[boxed_async]
impl Searcher for NearDuplicates {
    fn score_column(&self) -> &'static str {
        DIST_COL
    }

    async fn prepare(
        &self,
        on: &Searching,
        query: &Query,
        options: &mut Options,
    ) -> Result<Prepared> {
        match query {
            Query::Neighbours => {}
            Query::Structured(_) => {
                return Err(Error::invalid(format!(
                    "index '{}' is a minhash index, so it takes a text, not a structured query",
                    on.target.name
                )));
            }
            _ => self.check(on, query.queries())?,
        }
        Ok(Prepared {
            settings: Opaque::new(&DistanceRange::of(options)?)?,
            spreads: true,
            spreads_scans: true,
            sums_statistics: false,
        })
    }

    fn check(&self, on: &Searching, queries: Queries<'_>) -> Result<()> {
        queries.texts(on).map(drop)
    }

    async fn search(
        &self,
        on: &Searching,
        scope: &Scope,
        _: &[Opaque],
        queries: Queries<'_>,
    ) -> Result<Vec<Hit>> {
        let mut batch = Signed::new(on, queries.texts(on)?)?;
        let uuids = match scope {
            Scope::Unindexed(ids) => return scan(on, ids, batch).await,
            Scope::Segments(uuids) => uuids,
        };
        for segment in on.segments_among(uuids) {
            let found = probe(on, &segment, &batch).await?;
            batch.keep(found);
        }
        Ok(batch.hits)
    }

    async fn best(&self, on: &Searching, hits: Vec<Hit>, _: Queries<'_>) -> Result<Vec<Hit>> {
        Ok(top(hits, on.limit, |distance| distance))
    }
}

/// Some queries' signatures, and their best rows so far.
struct Signed {
    generator: SignatureGenerator,
    /// A text without a token has none, and is like no other.
    signatures: Vec<(u32, QuerySignature)>,
    range: DistanceRange,
    limit: usize,
    hits: Vec<Hit>,
}

impl Signed {
    fn new(on: &Searching, texts: &[String]) -> Result<Self> {
        let details = on.representative.index_details.as_ref();
        let details = details.ok_or_else(|| Error::internal("the segment has no details"))?;
        let params = MinHashLshIndexParams::from_details_any(details)?;
        let mut generator = SignatureGenerator::try_new(&params)?;
        let sign = |(query, text): (u32, &String)| {
            Some((query, QuerySignature::compute(&mut generator, text)?))
        };
        let signatures = (0..).zip(texts).filter_map(sign).collect();
        Ok(Self {
            generator,
            signatures,
            range: on.settings.read()?,
            limit: on.limit,
            hits: Vec::new(),
        })
    }

    fn hit(&self, query: u32, row_id: u64, distance: f32) -> Option<Hit> {
        self.range.contains(distance).then_some(Hit {
            query,
            row_id,
            score: distance.to_bits(),
            scanned: false,
        })
    }

    fn keep(&mut self, mut found: Vec<Hit>) {
        found.append(&mut self.hits);
        self.hits = top(found, self.limit, |distance| distance);
    }

    /// Signs each row once, however many queries there are. `by_band` has places in `signatures`.
    fn compare<'a>(
        &mut self,
        by_band: &HashMap<u64, Vec<usize>>,
        rows: impl Iterator<Item = (Option<&'a str>, &'a u64)>,
    ) {
        let mut signature = vec![u16::MAX; self.generator.num_hashes()];
        let (mut bands, mut found) = (Vec::new(), Vec::new());
        for (text, &row_id) in rows {
            if !text.is_some_and(|text| self.generator.signature(text, &mut signature)) {
                continue;
            }
            self.generator.band_keys(&signature, &mut bands);
            let sharing = bands.drain(..).filter_map(|band| by_band.get(&band));
            let mut sharing: Vec<usize> = sharing.flatten().copied().collect();
            sharing.sort_unstable();
            sharing.dedup();
            for (query, theirs) in sharing.into_iter().map(|place| &self.signatures[place]) {
                let distance = 1.0 - estimate_jaccard(theirs.signature(), &signature);
                found.extend(self.hit(*query, row_id, distance));
            }
            if found.len() > self.signatures.len() * self.limit {
                self.keep(std::mem::take(&mut found));
            }
        }
        self.keep(found);
    }
}

async fn probe(on: &Searching, segment: &IndexMetadata, batch: &Signed) -> Result<Vec<Hit>> {
    let (dataset, path) = (&on.target.dataset, &on.target.column.path);
    let index = Box::pin(open_scalar_index(
        dataset,
        path,
        segment,
        &NoOpMetricsCollector,
    ))
    .await?;
    let index: &MinHashLshIndex = (index.as_any().downcast_ref())
        .ok_or_else(|| Error::internal("the segment is not a MinHash index"))?;
    let mask = allowed_rows(on, segment).await?;
    let mask = mask.as_ref();
    let mut searches = Vec::new();
    for (query, signature) in &batch.signatures {
        searches.push(async move {
            // Lance gives the nearest rows, of which a least distance may rule out any number.
            let mut wanted = batch.limit;
            loop {
                let found = index.search_signature(signature, wanted, mask, &NoOpMetricsCollector);
                let found = Box::pin(found).await?;
                let least = batch.range.min.unwrap_or(0.0);
                let too_near = found.iter().filter(|hit| hit.distance.0 < least).count();
                if found.len() < wanted || found.len() - too_near >= batch.limit {
                    let hits = (found.iter())
                        .filter_map(|hit| batch.hit(*query, hit.row_id, hit.distance.0));
                    return Ok::<Vec<Hit>, Error>(hits.collect());
                }
                wanted *= 4;
            }
        });
    }
    let searches = stream::iter(searches).buffer_unordered(SEARCHES_AT_ONCE);
    searches.boxed().try_concat().await
}

/// The segment's live rows that pass the filter.
async fn allowed_rows(on: &Searching, segment: &IndexMetadata) -> Result<Arc<RowAddrMask>> {
    let segments = std::slice::from_ref(segment);
    if let Some(passing) = on.passing(segments).await? {
        return Ok(passing);
    }
    let live = DatasetPreFilter::new(on.target.dataset.clone(), segments, None);
    live.wait_for_ready().await?;
    Ok(live.mask())
}

async fn scan(on: &Searching, ids: &[u32], mut batch: Signed) -> Result<Vec<Hit>> {
    let mut by_band: HashMap<u64, Vec<usize>> = HashMap::new();
    let mut bands = Vec::new();
    for (place, (_, query)) in batch.signatures.iter().enumerate() {
        batch.generator.band_keys(query.signature(), &mut bands);
        (bands.drain(..)).for_each(|band| by_band.entry(band).or_default().push(place));
    }
    let (by_band, column) = (Arc::new(by_band), &on.target.column);
    let mut scanner = on.scanner(Some(ids), &[column.id]).await?;
    let projection = on
        .target
        .dataset
        .schema()
        .project_by_ids(&[column.id], true);
    scanner.project_with_schema(&projection)?.with_row_id();
    let mut batches = Box::pin(scanner.try_into_stream()).await?;
    let threads = on.target.cores.start()?;
    while let Some(rows) = batches.try_next().await? {
        let (texts, by_band) = (column.values_in(&rows)?.1.clone(), by_band.clone());
        let compare = move |_: Stop<'_>| {
            batch.compare(&by_band, iter_str_array(&texts).zip(row_ids(&rows)));
            Ok(batch)
        };
        batch = threads.clone().run(compare).await?;
    }
    Ok(batch.hits)
}
