//! The builder: one table, and the resources that work on it may use.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::FutureExt;
use futures::future::{self, OptionFuture};
use futures::stream::BoxStream;
use lance_io::object_store::ObjectStoreRegistry;

use crate::base::error::Result;
use crate::build::clean::Cleaned;
use crate::build::commit::{self, Committed};
use crate::build::committing::Committing;
use crate::build::job::Prepare;
use crate::build::merging;
use crate::build::plan::Plan;
use crate::build::planning::{self, Estimate, PlanRequest};
use crate::build::request::Request;
use crate::build::results::{PartitionResult, SegmentResult};
use crate::build::resume::{self, Remaining};
use crate::build::several::{Requests, Several};
use crate::build::tasks::{self, Input};
use crate::family::search::Queries;
use crate::health::listing::{self, IndexInfo};
use crate::job::{self, Context, local};
use crate::lookup::request::Lookup;
use crate::lookup::rows::Rows;
use crate::maintain::job::Maintain;
use crate::maintain::leftovers;
use crate::maintain::report::Maintained;
use crate::maintain::request::Maintenance;
use crate::search::job::{SearchJob, SearchRequest};
use crate::search::{self, Hits, Search, SearchPlan, Statistics};
use crate::shuffle::exchange::Block;
use crate::table::Table;
use crate::table::address::{Address, Source};
use crate::table::catalog::{Namespace, TableLocation};
use crate::table::storage::Storage;
use crate::table::versions::At;
use crate::tune::job::Tune;
use crate::tune::{Tuned, Tuning};
use crate::verify::Verdict;
use crate::verify::job::Verify;

const LEAST_TASK_MEMORY: usize = 1 << 10;

/// Builds and keeps the indexes of one table.
///
/// A driver calls [`plan`](Self::plan) once. Workers then run [`split`](Self::split),
/// [`build_distributed_index`](Self::build_distributed_index) and
/// [`merge_metadata`](Self::merge_metadata), each with a builder of its own, and the driver calls
/// [`commit_index`](Self::commit_index). Every task can run twice. Dropping a future cancels it.
///
/// Planning, building and verifying compute on threads of their own, and never hold up the caller's
/// Tokio workers.
#[derive(Clone)]
pub struct DistributedIndexBuilder(Context);

impl DistributedIndexBuilder {
    /// A builder for the table at a path or URI. Nothing is read yet.
    pub fn new(table_uri: impl Into<String>) -> Self {
        Self(Context::new(table_uri.into()))
    }

    /// A builder for the table that a namespace knows by the parts of a name. Nothing is read yet.
    ///
    /// It renews the keys that the catalog vends, and commits through one that manages versions.
    pub fn named(namespace: Namespace, name: impl IntoIterator<Item: Into<String>>) -> Self {
        let name = name.into_iter().map(Into::into).collect();
        Self::of(Address::Name { name, namespace }.into())
    }

    /// A builder for a table as the JNI layer is told of it.
    #[doc(hidden)]
    pub fn of(source: Source) -> Self {
        Self(Context::of(source))
    }

    /// Sets the branch to read and write, which must exist. The default is `main`.
    pub fn branch(self, name: impl Into<String>) -> Self {
        self.with_source(|source| source.branch = Some(name.into()).filter(|name| name != "main"))
    }

    /// Sets the version that is searched, listed and verified. Builds and commits are then refused.
    pub fn at(self, version: At) -> Self {
        self.with_source(|source| source.at = Some(version))
    }

    fn with_source(mut self, change: impl FnOnce(&mut Source)) -> Self {
        let table = &self.0.table;
        let mut source = table.source.clone();
        change(&mut source);
        let mut changed = Table::new(source, table.storage.clone(), table.query_cache_bytes);
        changed.stores = table.stores.clone();
        self.0.table = Arc::new(changed);
        self
    }

    /// Sets Lance's storage options. They enter no plan, result or error.
    pub fn storage_options(mut self, options: HashMap<String, String>) -> Self {
        let (source, cache) = (self.0.table.source.clone(), self.0.table.query_cache_bytes);
        let storage = Storage::new(&source.address, options);
        self.0.table = Arc::new(Table::new(source, storage, cache));
        self
    }

    /// Sets the bytes of opened indexes that searches keep. The default is 1 GiB.
    pub fn index_cache_size(mut self, bytes: usize) -> Self {
        let (source, storage) = (self.0.table.source.clone(), self.0.table.storage.clone());
        self.0.table = Arc::new(Table::new(source, storage, bytes));
        self
    }

    /// Sets how many tasks can run at once, which sizes plans. The default is this node's cores.
    pub fn workers(self, workers: usize) -> Self {
        Self(self.0.with_workers(workers))
    }

    /// Sets the bytes that one task may hold for sorting. The default is 256 MiB.
    pub fn task_memory_budget(mut self, bytes: usize) -> Self {
        self.0.task_memory_budget = bytes.max(LEAST_TASK_MEMORY);
        self
    }

    /// Sets where tasks spill what passes their budget. The default is the temporary folder.
    #[doc(hidden)]
    pub fn spill_folder(mut self, folder: PathBuf) -> Self {
        self.0.spill_folder = Some(folder);
        self
    }

    /// Keeps all work on the caller's runtime, for one that gives each call a thread already.
    #[doc(hidden)]
    pub fn inline(mut self) -> Self {
        self.0.inline = true;
        self
    }

    /// Replaces the storage options, to rotate keys. Running tasks use them within a second.
    pub fn update_storage_options(&self, options: HashMap<String, String>) {
        self.0.table.storage.update(options);
    }

    /// Blanks out the credentials among the storage options, past and present, for a log line.
    #[doc(hidden)]
    pub fn redact(&self, text: &str) -> String {
        self.0.table.storage.scrub(text)
    }

    /// Where the table's root is, with the keys that its catalog vends.
    pub async fn location(&self) -> Result<TableLocation> {
        self.0.table.reporting(self.0.table.location()).await
    }

    /// Hands a worker's builder what its driver's [`location`](Self::location) gave.
    #[doc(hidden)]
    pub fn update_location(&self, location: TableLocation) -> Result<()> {
        self.0.table.update_location(location)
    }

    /// The number of the version that is read: the latest, or that of [`at`](Self::at).
    pub async fn version(&self) -> Result<u64> {
        let chosen = self.0.table.reporting(self.0.table.chosen()).await?;
        Ok(chosen.version_id())
    }

    /// The schema of the [`version`](Self::version) that is read.
    pub async fn schema(&self) -> Result<SchemaRef> {
        let chosen = self.0.table.reporting(self.0.table.chosen()).await?;
        Ok(Arc::new(chosen.schema().into()))
    }

    /// The stores that it can open, for a test to add its own.
    #[doc(hidden)]
    pub fn object_stores(&self) -> &ObjectStoreRegistry {
        &self.0.table.stores
    }

    /// For the connectors' own calls, which are functions of it.
    #[doc(hidden)]
    pub fn context(&self) -> &Context {
        &self.0
    }

    /// Plans, builds, merges and commits on this node, and rebuilds what a change to the table
    /// spoils meanwhile.
    ///
    /// Sorted rows wait in as much memory again as the workers' budgets, and then on disk.
    pub async fn execute(&self, request: impl Into<Request>) -> Result<Committed> {
        let request = PlanRequest::new(request.into());
        let run =
            |context| async move { local::run::<Committing<Prepare>>(&context, request).await };
        Ok(self.0.offload(run).await?.remove(0))
    }

    /// As [`execute`](Self::execute), for several indexes in one pass and one commit. The results
    /// are in the order of the requests.
    pub async fn execute_all(
        &self,
        requests: impl IntoIterator<Item: Into<Request>>,
    ) -> Result<Vec<Committed>> {
        let requests = requests.into_iter().map(Into::into).collect();
        let asked = Requests { requests };
        let run = |context| async move { local::run::<Committing<Several>>(&context, asked).await };
        self.0.offload(run).await
    }

    /// Checks a request as [`plan`](Self::plan) does, and says what it would build. Writes nothing.
    pub async fn estimate(&self, request: impl Into<Request>) -> Result<Estimate> {
        let request = request.into();
        let run = |context| async move { planning::estimate(&context, request).await };
        self.0.offload(run).await
    }

    /// Checks a request, pins the latest version, trains what the kind needs, and shares out the work.
    ///
    /// If an earlier run of the same request left finished work that still holds, the plan keeps it:
    /// see [`remaining`](Self::remaining).
    pub async fn plan(&self, request: impl Into<Request>) -> Result<Plan> {
        let request = request.into();
        let run = |context| async move { planning::plan(&context, request).await };
        self.0.offload(run).await
    }

    /// Says which of a plan's tasks an earlier run finished, after checking their files.
    pub async fn remaining(&self, plan: &Plan) -> Result<Remaining> {
        resume::remaining(&self.0, plan).await
    }

    /// Reads and sorts one split's fragments, and cuts them into blocks for the partitions.
    pub async fn split(
        &self,
        plan: &Plan,
        split: usize,
    ) -> Result<BoxStream<'static, Result<Block>>> {
        let plan = plan.clone();
        let start = |context| async move { tasks::split(&context, &plan, split).await };
        Ok(self.0.offload_stream(self.0.offload(start).await?))
    }

    /// Reads one split's rows for an engine to sort, by `key` with nulls first and then `_rowaddr`.
    ///
    /// Keys sort as Lance sorts the values, which few engines do with floats or strings.
    pub async fn scan_keys(
        &self,
        plan: &Plan,
        split: usize,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let plan = plan.clone();
        let start = |context| async move { tasks::scan_keys(&context, &plan, split).await };
        Ok(self.0.offload_stream(self.0.offload(start).await?))
    }

    /// The schema of [`scan_keys`](Self::scan_keys): a nullable Int64 or Binary, and an Int64.
    pub async fn key_schema(&self, plan: &Plan) -> Result<SchemaRef> {
        tasks::key_schema(&self.0, plan).await
    }

    /// Builds one partition.
    pub async fn build_distributed_index(
        &self,
        plan: &Plan,
        partition: usize,
        input: Input<'_>,
    ) -> Result<PartitionResult> {
        let plan = plan.clone();
        let (sorted, exchange, lender) = match input {
            Input::Fragments => (None, None, None),
            Input::Runs(exchange) => (None, Some(exchange.clone()), None),
            Input::Sorted { schema, batches } => {
                let (batches, lender) = job::lend(batches);
                (Some(Input::Sorted { schema, batches }), None, Some(lender))
            }
        };
        let build = self.0.offload(|context| async move {
            let input = sorted.or(exchange.as_ref().map(Input::Runs));
            let input = input.unwrap_or(Input::Fragments);
            tasks::build_distributed_index(&context, &plan, partition, input).await
        });
        // The lender may be waiting for a batch that a failed build no longer wants.
        let lending = OptionFuture::from(lender).then(|_| future::pending());
        tokio::select! {
            built = build => built,
            never = lending => never,
        }
    }

    /// Checks a segment's partitions and merges them. Results of other segments are passed over.
    pub async fn merge_metadata(
        &self,
        plan: &Plan,
        segment: usize,
        partitions: &[PartitionResult],
    ) -> Result<SegmentResult> {
        let (plan, partitions) = (plan.clone(), partitions.to_vec());
        let merge = |context| async move {
            merging::merge_metadata(&context, &plan, segment, &partitions).await
        };
        self.0.offload(merge).await
    }

    /// Commits a plan's segments, if they still hold on the table's latest version.
    ///
    /// Fails with [`Stale`](crate::ErrorKind::Stale) if one does not, and changes nothing if the
    /// build has been committed before.
    ///
    /// Let the future finish: dropping it leaves the outcome unknown.
    pub async fn commit_index(&self, plan: &Plan, segments: &[SegmentResult]) -> Result<Committed> {
        commit::commit_index(&self.0, plan, segments).await
    }

    /// Compacts the table and brings all its indexes up to date in one commit, on this node. It
    /// removes old versions only with the option `keep_versions`.
    ///
    /// It makes no version on a healthy table, and resumes what an equal request left unfinished.
    pub async fn maintain(&self, request: Maintenance) -> Result<Maintained> {
        let run = |context| async move { local::run::<Maintain>(&context, request).await };
        self.0.offload(run).await
    }

    /// Drops an index. Older versions of the table keep it until they are cleaned up.
    pub async fn drop_index(&self, name: &str) -> Result<()> {
        commit::drop_index(&self.0, name).await
    }

    /// Removes the builds and compactions that have written nothing for `older_than`, and for a
    /// minute at least.
    ///
    /// A saved build that waits for its commit writes nothing. No committed segment is touched.
    pub async fn clean(&self, older_than: Duration, dry_run: bool) -> Result<Cleaned> {
        leftovers::clean(&self.0, older_than, dry_run).await
    }

    /// The table's indexes by name, whoever built them.
    pub async fn list(&self) -> Result<Vec<IndexInfo>> {
        listing::list(&self.0).await
    }

    /// Runs the three stages of a verification on this node.
    pub async fn verify(&self, name: &str) -> Result<Verdict> {
        let name = name.to_string();
        let run = |context| async move { local::run::<Verify>(&context, name).await };
        self.0.offload(run).await
    }

    /// Measures a vector index against brute force, and finds the cheapest search options that reach
    /// a recall.
    pub async fn tune(&self, request: Tuning) -> Result<Tuned> {
        let run = |context| async move { local::run::<Tune>(&context, request).await };
        self.0.offload(run).await
    }

    /// A builder that reads the [`version`](Self::version) of this moment in every call, and shares
    /// this one's caches. It refuses builds and commits.
    pub async fn pin(&self) -> Result<Self> {
        let (table, mut pinned) = (&self.0.table, self.clone());
        pinned.0.table = Arc::new(table.reporting(table.holding_version()).await?);
        Ok(pinned)
    }

    /// Finds rows by their keys or by a filter, on this node.
    pub async fn lookup(&self, lookup: Lookup) -> Result<Rows> {
        lookup.run(&self.0).await
    }

    /// Runs every stage of a search on this node.
    ///
    /// The rows come best first, with the selected columns and then `_score` or `_distance`. A
    /// hybrid search has both, and `_relevance_score`. Equal rows come in the order of their ids.
    pub async fn search(&self, search: Search) -> Result<RecordBatch> {
        // Lance does a search's heavy work on its own pool, and a service must not get a thread for each.
        let context = self.clone().inline().0;
        let request = SearchRequest {
            search,
            on_one_node: true,
        };
        local::run::<SearchJob>(&context, request).await
    }

    /// Checks a search, pins the latest version, and shares its segments among `workers` tasks.
    pub async fn plan_search(&self, search: Search) -> Result<SearchPlan> {
        search::plan_search(&self.0, search).await
    }

    /// Gathers one task's statistics, for a plan that needs them.
    pub async fn gather_statistics(&self, plan: &SearchPlan, task: usize) -> Result<Statistics> {
        search::gather_statistics(&self.0, plan, task).await
    }

    /// Finds one task's best rows. `statistics` has those of every task, if the plan needs them.
    pub async fn search_task(
        &self,
        plan: &SearchPlan,
        task: usize,
        statistics: &[Statistics],
    ) -> Result<Hits> {
        search::search_task(&self.0, plan, task, statistics).await
    }

    /// Picks the best rows of all tasks, and reads only those. See [`search`](Self::search).
    pub async fn fetch_hits(&self, plan: &SearchPlan, hits: &[Hits]) -> Result<RecordBatch> {
        search::fetch_hits(&self.0, plan, hits).await
    }

    /// Finds the neighbours of many vectors or texts on this node, visiting each segment once.
    ///
    /// The plan comes from [`Search::neighbours`]. The rows start with `_query`, the query's place
    /// in `queries`, and ascend by that. With no queries, the result only gives the schema.
    ///
    /// Queries that are rows of the table can leave themselves out: `own_rows` has the `_rowid` of
    /// each in the plan's version, and the limit then counts the other rows.
    pub async fn join(
        &self,
        plan: &SearchPlan,
        queries: Queries<'_>,
        own_rows: Option<&[u64]>,
    ) -> Result<RecordBatch> {
        search::join(&self.0, plan, queries, own_rows, None).await
    }

    /// A [`join`](Self::join) of vectors that leaves out no row.
    pub async fn join_neighbours(
        &self,
        plan: &SearchPlan,
        vectors: &[Vec<f64>],
    ) -> Result<RecordBatch> {
        self.join(plan, Queries::Vectors(vectors), None).await
    }
}

impl fmt::Debug for DistributedIndexBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DistributedIndexBuilder")
            .field("table", &self.0.table.uri().unwrap_or_default())
            .field("workers", &self.0.workers)
            .finish_non_exhaustive()
    }
}
