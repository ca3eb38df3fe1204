//! Finds the candidates of query vectors, with the operators that Lance's scanner would plan.

use std::collections::BTreeMap;
use std::future::ready;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeListArray, UInt32Array};
use arrow::compute::take;
use datafusion::physical_plan::ExecutionPlan;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lance::index::DatasetIndexInternalExt;
use lance::io::exec::{
    ANNIvfBatchExec, ANNIvfPartitionExec, ANNIvfSubIndexExec, PreFilterSource, QUERY_INDEX_COL,
};
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::vector::{DEFAULT_QUERY_PARALLELISM, DIST_COL, Query};
use lance_table::format::IndexMetadata;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::search::{Settings, queries};
use crate::base::error::{Error, Result};
use crate::family::search::{Hit, Searching, execute, hits_of, top};

/// How many vectors go into one of Lance's plans.
const VECTORS_AT_ONCE: usize = 256;

/// Some vectors in the column's type, and how to search for them.
pub(super) struct Probes<'a> {
    pub on: &'a Searching,
    pub settings: &'a Settings,
    pub vectors: FixedSizeListArray,
}

impl<'a> Probes<'a> {
    pub fn new(on: &'a Searching, settings: &'a Settings, vectors: &[Vec<f64>]) -> Result<Self> {
        Ok(Self {
            on,
            settings,
            vectors: queries(on, vectors)?,
        })
    }

    pub async fn of_segments(&self, uuids: &[Uuid]) -> Result<Vec<Hit>> {
        let mut hits = self.probe(uuids).await?;
        if !self.settings.fill_limit || self.settings.nprobes.is_none() {
            return Ok(hits);
        }
        let mut counts = vec![0; self.vectors.len()];
        hits.iter().for_each(|hit| counts[hit.query as usize] += 1);
        let is_short = |query: &u32| counts[*query as usize] < self.on.limit;
        let short = UInt32Array::from_iter_values((0..counts.len() as u32).filter(is_short));
        if !short.is_empty() {
            let again = Probes {
                on: self.on,
                settings: &self.settings.without_nprobes(),
                vectors: take(&self.vectors, &short, None)?
                    .as_fixed_size_list()
                    .clone(),
            };
            let mut found = again.probe(uuids).await?;
            (found.iter_mut()).for_each(|hit| hit.query = short.value(hit.query as usize));
            hits.retain(|hit| !is_short(&hit.query));
            hits.extend(found);
        }
        Ok(hits)
    }

    async fn probe(&self, uuids: &[Uuid]) -> Result<Vec<Hit>> {
        let segments = self.on.segments_among(uuids);
        if self.vectors.len() == 1 {
            let plan = self.for_one(0, &segments, self.on.prefilter(&segments).await?)?;
            return run(Arc::new(plan), self.settings.candidates(self.on)).await;
        }
        if !self.can_share_partitions(&segments).await? {
            return self.one_by_one(&segments).await;
        }
        // Lance's batch masks all its segments as one. An older one may still hold the former
        // vectors of rows that a newer one owns, so only those of one version go together.
        let mut by_version: BTreeMap<u64, Vec<IndexMetadata>> = BTreeMap::new();
        for segment in segments {
            let peers = by_version.entry(segment.dataset_version).or_default();
            peers.push(segment);
        }
        let mut hits = Vec::new();
        for segments in by_version.values() {
            let together = |places| self.together(places, segments);
            hits.extend(self.in_parts(VECTORS_AT_ONCE, together).await?);
        }
        Ok(hits)
    }

    pub async fn of_fragments(&self, ids: &[u32]) -> Result<Vec<Hit>> {
        // Lance refuses a batch where the table has a column named like the one that it adds.
        let clash = self.on.target.dataset.schema().field(QUERY_INDEX_COL);
        let most = if clash.is_some() { 1 } else { VECTORS_AT_ONCE };
        self.in_parts(most, |places| self.scan(places, ids)).await
    }

    /// Searches for at most `most` vectors at a time. Each part numbers its queries from 0.
    async fn in_parts<F>(&self, most: usize, search: impl Fn(Range<usize>) -> F) -> Result<Vec<Hit>>
    where
        F: Future<Output = Result<Vec<Hit>>> + Send,
    {
        // One plan keeps a core busy only about half of the time.
        let (plans, count) = (2 * self.on.target.cores.count, self.vectors.len());
        let step = count.div_ceil(plans).clamp(1, most);
        let mut parts = Vec::new();
        for first in (0..count).step_by(step) {
            let found = search(first..count.min(first + step));
            parts.push(async move {
                let mut found = found.await?;
                found.iter_mut().for_each(|hit| hit.query += first as u32);
                Ok::<_, Error>(found)
            });
        }
        let parts = stream::iter(parts).buffer_unordered(plans);
        parts.try_concat().boxed().await
    }

    /// Whether one visit of a partition can serve all the vectors that probe it.
    async fn can_share_partitions(&self, segments: &[IndexMetadata]) -> Result<bool> {
        if self.settings.nprobes.is_none() {
            return Ok(false);
        }
        let (dataset, path) = (&self.on.target.dataset, &self.on.target.column.path);
        for segment in segments {
            let index = dataset.open_vector_index(path, &segment.uuid, &NoOpMetricsCollector);
            if !index.await?.supports_batch_partition_search() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn together(&self, places: Range<usize>, segments: &[IndexMetadata]) -> Result<Vec<Hit>> {
        let vectors = self.vectors.slice(places.start, places.len());
        let plan = ANNIvfBatchExec::try_new(
            self.on.target.dataset.clone(),
            segments.to_vec(),
            self.query(vectors.values().clone())?,
            vectors.len(),
            self.on.prefilter(segments).await?,
        )?;
        run(Arc::new(plan), self.settings.candidates(self.on)).await
    }

    /// Each vector has a plan of its own, and all share one evaluation of the filter.
    async fn one_by_one(&self, segments: &[IndexMetadata]) -> Result<Vec<Hit>> {
        let passing = &self.on.passing(segments).await?;
        let alone = |places: Range<usize>| async move {
            let plan = self.for_one(places.start, segments, PreFilterSource::None)?;
            let plan = Arc::new(plan.with_external_mask(passing.clone()));
            let found = run(plan, self.settings.candidates(self.on));
            AbortOnDropHandle::new(tokio::spawn(found)).await?
        };
        self.in_parts(1, alone).await
    }

    fn for_one(
        &self,
        place: usize,
        segments: &[IndexMetadata],
        filter: PreFilterSource,
    ) -> Result<ANNIvfSubIndexExec> {
        let dataset = &self.on.target.dataset;
        let query = self.query(self.vectors.value(place))?;
        let uuids = segments.iter().map(|segment| segment.uuid).collect();
        let nearest = ANNIvfPartitionExec::try_new(dataset.clone(), uuids, query.clone())?;
        let (nearest, segments) = (Arc::new(nearest), segments.to_vec());
        let plan = ANNIvfSubIndexExec::try_new(nearest, dataset.clone(), segments, query, filter);
        Ok(plan?)
    }

    async fn scan(&self, places: Range<usize>, ids: &[u32]) -> Result<Vec<Hit>> {
        let vectors: ArrayRef = match places.len() {
            1 => self.vectors.value(places.start),
            count => Arc::new(self.vectors.slice(places.start, count)),
        };
        let (on, column) = (self.on, &self.on.target.column);
        let mut scanner = on.scanner(Some(ids), &[column.id]).await?;
        scanner.nearest(&column.path, vectors.as_ref(), on.limit)?;
        scanner.use_index(false);
        scanner.distance_metric(self.settings.metric()?);
        scanner.distance_range(self.settings.range.min, None);
        scanner.project(&[DIST_COL])?;
        let found = scanner.try_into_batch().boxed().await?;
        let mut hits = hits_of(&found, DIST_COL, QUERY_INDEX_COL)?;
        hits.iter_mut().for_each(|hit| hit.scanned = true);
        Ok(hits)
    }

    pub fn query(&self, key: ArrayRef) -> Result<Query> {
        let (settings, k) = (self.settings, self.settings.candidates(self.on));
        Ok(Query {
            column: self.on.target.column.path.clone(),
            key,
            k,
            minimum_nprobes: settings.nprobes.unwrap_or(1),
            maximum_nprobes: settings.nprobes,
            // A join may ask for one row more than its plan.
            ef: settings.ef.map(|ef| ef.max(k)),
            metric_type: Some(settings.metric()?),
            lower_bound: settings.range.min,
            // The rest are the scanner's defaults.
            search_effort: 0.5,
            upper_bound: None,
            refine_factor: None,
            use_index: true,
            query_parallelism: DEFAULT_QUERY_PARALLELISM,
            dist_q_c: 0.0,
            approx_mode: Default::default(),
        })
    }
}

async fn run(plan: Arc<dyn ExecutionPlan>, limit: usize) -> Result<Vec<Hit>> {
    let hits = execute(plan)?.and_then(|batch| ready(hits_of(&batch, DIST_COL, QUERY_INDEX_COL)));
    Ok(top(hits.try_concat().await?, limit, |distance| distance))
}
