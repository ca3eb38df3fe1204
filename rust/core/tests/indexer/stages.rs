//! Runs a plan's stages one by one, as an engine would, with everything passed as bytes.

use arrow::array::RecordBatch;
use arrow::compute::{SortColumn, concat_batches, lexsort_to_indices, take_record_batch};
use futures::{StreamExt, TryStreamExt, stream};
use lance_indexer::{
    Block, DistributedIndexBuilder, Exchange, Input, PartitionResult, Plan, Request, Result,
    SavedBuild,
};

pub async fn exchange(
    builder: &DistributedIndexBuilder,
    plan: &Plan,
    splits: &[usize],
) -> Exchange {
    let exchange = Exchange::new(16 << 10, None);
    for split in splits {
        let blocks = builder.split(plan, *split).await.unwrap();
        let blocks: Vec<Block> = blocks.try_collect().await.unwrap();
        for block in blocks.iter().rev() {
            exchange.put(as_received(block)).unwrap();
        }
    }
    exchange
}

pub async fn exchange_of_all(builder: &DistributedIndexBuilder, plan: &Plan) -> Exchange {
    let splits: Vec<usize> = (0..plan.split_count()).collect();
    exchange(builder, plan, &splits).await
}

pub async fn build(
    builder: &DistributedIndexBuilder,
    plan: &Plan,
    partitions: impl IntoIterator<Item = usize>,
) -> Vec<PartitionResult> {
    let exchange = exchange_of_all(builder, plan).await;
    build_from(builder, plan, &exchange, partitions).await
}

pub async fn build_from(
    builder: &DistributedIndexBuilder,
    plan: &Plan,
    exchange: &Exchange,
    partitions: impl IntoIterator<Item = usize>,
) -> Vec<PartitionResult> {
    let mut results = Vec::new();
    for partition in partitions {
        let input = match plan.split_count() {
            0 => Input::Fragments,
            _ => Input::Runs(exchange),
        };
        let built = builder.build_distributed_index(plan, partition, input);
        results.push(PartitionResult::decode(&built.await.unwrap().encode().unwrap()).unwrap());
    }
    results
}

pub async fn build_sorted(
    builder: &DistributedIndexBuilder,
    plan: &Plan,
    partition: usize,
    rows: RecordBatch,
) -> Result<PartitionResult> {
    const BATCH_ROWS: usize = 37;
    let (schema, count) = (rows.schema(), rows.num_rows());
    let starts = (0..count).step_by(BATCH_ROWS);
    let batches = starts.map(move |at| Ok(rows.slice(at, BATCH_ROWS.min(count - at))));
    let batches = stream::iter(batches).boxed();
    let input = Input::Sorted { schema, batches };
    builder
        .build_distributed_index(plan, partition, input)
        .await
}

/// Builds every partition from keys that Arrow sorted.
pub async fn build_as_engine(
    builder: &DistributedIndexBuilder,
    plan: &Plan,
) -> Vec<PartitionResult> {
    let mut results = Vec::new();
    for segment in 0..plan.segment_count() {
        let mut batches = Vec::new();
        for split in plan.splits_of(segment) {
            let keys = builder.scan_keys(plan, split).await.unwrap();
            batches.extend(keys.try_collect::<Vec<_>>().await.unwrap());
        }
        let keys = concat_batches(&builder.key_schema(plan).await.unwrap(), &batches).unwrap();
        let by = keys.columns().iter().map(|values| SortColumn {
            values: values.clone(),
            options: None,
        });
        let order = lexsort_to_indices(&by.collect::<Vec<_>>(), None).unwrap();
        let sorted = take_record_batch(&keys, &order).unwrap();
        let partitions = plan.partitions_of(segment);
        let cut = |n: usize| n * sorted.num_rows() / partitions.len();
        for (n, partition) in partitions.clone().enumerate() {
            let rows = sorted.slice(cut(n), cut(n + 1) - cut(n));
            results.push(build_sorted(builder, plan, partition, rows).await.unwrap());
        }
    }
    results
}

pub async fn merge(
    builder: &DistributedIndexBuilder,
    plan: Plan,
    partitions: &[PartitionResult],
) -> SavedBuild {
    let mut segments = Vec::new();
    for segment in 0..plan.segment_count() {
        let merged = builder.merge_metadata(&plan, segment, partitions);
        segments.push(merged.await.unwrap());
    }
    SavedBuild::decode(&SavedBuild { plan, segments }.encode().unwrap()).unwrap()
}

/// Every stage but the commit.
pub async fn prepare(builder: &DistributedIndexBuilder, request: impl Into<Request>) -> SavedBuild {
    let plan = builder.plan(request).await.unwrap();
    let plan = Plan::decode(&plan.encode().unwrap()).unwrap();
    let partitions = match plan.engine_sorts() {
        true => build_as_engine(builder, &plan).await,
        false => build(builder, &plan, 0..plan.partition_count()).await,
    };
    merge(builder, plan, &partitions).await
}

pub async fn commit(build: &SavedBuild) -> Result<lance_indexer::Committed> {
    let builder = DistributedIndexBuilder::new(build.plan.table_uri());
    builder.commit_index(&build.plan, &build.segments).await
}

/// A block as another process gets it.
pub fn as_received(block: &Block) -> Block {
    Block::from_bytes(block.as_bytes().to_vec().into()).unwrap()
}
