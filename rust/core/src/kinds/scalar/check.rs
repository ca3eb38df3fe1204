//! Checks a scalar index: its answers against one scan, and that it holds every row.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::Expr;
use futures::TryStreamExt;
use lance::index::DatasetIndexInternalExt;
use lance::index::scalar::open_scalar_index;
use lance_datafusion::exec::{LanceExecutionOptions, execute_plan};
use lance_datafusion::planner::Planner;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::scalar::expression::PlannerIndexExt;
use lance_index::scalar::minhash_lsh::MinHashLshIndex;
use lance_select::{IndexExprResult, RowAddrMask, RowAddrTreeMap};
use lance_table::format::IndexMetadata;
use roaring::RoaringTreemap;

use super::held;
use super::kinds::ScalarKind;
use super::probes::Probes;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::Findings;
use crate::family::coverage::{CheckScope, QueryCounts, check_answer, check_held};
use crate::table::values::{self, VALUE, row_ids};
use crate::table::{Target, fragments};

pub(super) async fn run(
    target: &Target,
    segments: &[IndexMetadata],
    scope: &CheckScope,
) -> Result<Findings> {
    let (segment, fragments) = (scope.segment(segments)?, &scope.fragments);
    let mut findings = Findings::default();
    let probes = ScalarKind::of(target)?.probes;
    let (queries, expected) = if probes == Probes::Signatures {
        check_signatures(target, segment, fragments, &mut findings).await?
    } else {
        let filters = probes.filters(target, segment, fragments).await?;
        check_filters(target, segments, fragments, filters, &mut findings).await?
    };
    let held = held::rows(target, segment).await?;
    check_held(segment, &expected, held, &mut findings);
    let rows = fragments::live_rows(&target.dataset, fragments)?;
    findings.evidence = Opaque::new(&QueryCounts { rows, queries })?;
    Ok(findings)
}

/// One filter, with the index's answer to it and where a scan disagrees.
struct Comparison {
    filter: Expr,
    on_rows: Arc<dyn PhysicalExpr>,
    answer: IndexExprResult,
    /// Whether Lance tests the rows that the index gives, so that too many do no harm.
    rechecked: bool,
    missed: RoaringTreemap,
    spurious: RoaringTreemap,
}

impl Comparison {
    /// Asks these segments, whatever other index the column has. `None` if they cannot be asked.
    async fn ask(
        target: &Target,
        segments: &[IndexMetadata],
        schema: SchemaRef,
        filter: Expr,
    ) -> Result<Option<Self>> {
        let indexes = (target.dataset.scalar_index_info_for_segments(segments)).await?;
        let planner = Planner::new(schema);
        let plan = planner.create_filter_plan(filter.clone(), &indexes, true)?;
        let (Some(query), Some(whole)) = (&plan.index_query, &plan.full_expr) else {
            return Ok(None);
        };
        Ok(Some(Self {
            filter,
            on_rows: planner.create_physical_expr(whole)?,
            answer: (query.evaluate(&*target.dataset, &NoOpMetricsCollector)).await?,
            rechecked: !plan.is_exact_index_search(),
            missed: RoaringTreemap::new(),
            spurious: RoaringTreemap::new(),
        }))
    }

    fn compare(&mut self, batch: &RecordBatch) -> Result<()> {
        let passes = (self.on_rows.evaluate(batch))
            .and_then(|passes| passes.into_array(batch.num_rows()))
            .map_err(lance::Error::from)?;
        for (&id, passes) in row_ids(batch).iter().zip(passes.as_boolean()) {
            if passes == Some(true) {
                if !self.answer.upper.selected(id) {
                    self.missed.insert(id);
                }
            } else if !self.rechecked && self.answer.lower.selected(id) {
                self.spurious.insert(id);
            }
        }
        Ok(())
    }
}

/// Returns the number of filters that the index served, and the rows that its files must list.
async fn check_filters(
    target: &Target,
    segments: &[IndexMetadata],
    fragments: &[u32],
    filters: Vec<Expr>,
    findings: &mut Findings,
) -> Result<(usize, RoaringTreemap)> {
    let mut scanner = target.dataset.scan();
    scanner
        .with_fragments(fragments::select(&target.dataset, fragments)?)
        .project_with_schema(
            &target
                .dataset
                .schema()
                .project_by_ids(&[target.column.id], true),
        )?
        .with_row_id();
    // Run as a plan, because a scanner's own stream turns JSON into text.
    let plan = scanner.create_plan().await?;
    let mut comparisons = Vec::new();
    for filter in filters {
        comparisons.extend(Comparison::ask(target, segments, plan.schema(), filter).await?);
    }
    let mut expected = RoaringTreemap::new();
    let mut batches = execute_plan(plan, LanceExecutionOptions::default())?;
    while let Some(batch) = batches.try_next().await.map_err(lance::Error::from)? {
        for comparison in &mut comparisons {
            comparison.compare(&batch)?;
        }
        expected.extend(listed_rows(target, &batch)?);
    }
    for comparison in &comparisons {
        let (missed, spurious) = (&comparison.missed, &comparison.spurious);
        check_answer(&comparison.filter, missed, spurious, findings);
    }
    Ok((comparisons.len(), expected))
}

/// All rows but those with a list that has no label: no key has them.
fn listed_rows(target: &Target, batch: &RecordBatch) -> Result<Vec<u64>> {
    let ids = row_ids(batch);
    let mut column = batch.column(0);
    for name in &target.column.names[1..] {
        column = (column.as_struct_opt().and_then(|s| s.column_by_name(name)))
            .ok_or_else(|| Error::internal("a scan lacks the indexed field"))?;
    }
    let (DataType::List(item) | DataType::LargeList(item)) = column.data_type() else {
        return Ok(ids.to_vec());
    };
    let lists = cast(column, &DataType::LargeList(item.clone()))?;
    let rows = ids.iter().zip(lists.as_list::<i64>().iter());
    Ok(rows
        .filter(|(_, list)| list.as_ref().is_some_and(|l| l.null_count() < l.len()))
        .map(|(&id, _)| id)
        .collect())
}

/// A row's own text must find it, at distance zero. Returns the number of such searches, and the
/// rows that have a signature.
async fn check_signatures(
    target: &Target,
    segment: &IndexMetadata,
    fragments: &[u32],
    findings: &mut Findings,
) -> Result<(usize, RoaringTreemap)> {
    const SEARCHES_PER_BATCH: usize = 2;
    let (dataset, path) = (&target.dataset, &target.column.path);
    let index = open_scalar_index(dataset, path, segment, &NoOpMetricsCollector).await?;
    let index: &MinHashLshIndex = (index.as_any().downcast_ref())
        .ok_or_else(|| Error::internal("the segment is not a MinHash index"))?;
    let mut tokenizer = index.params().tokenizer.build()?;
    let mut expected = RoaringTreemap::new();
    let mut searches = 0;
    let mut scanner = values::scan(target, fragments)?;
    let mut batches = scanner.with_row_id().try_into_stream().await?;
    while let Some(batch) = batches.try_next().await? {
        let texts = cast(&batch[VALUE], &DataType::LargeUtf8)?;
        let rows = row_ids(&batch).iter().zip(texts.as_string::<i64>());
        let signed: Vec<(u64, &str)> = rows
            .filter_map(|(&id, text)| Some((id, text?)))
            .filter(|(_, text)| tokenizer.token_stream_for_doc(text).advance())
            .collect();
        expected.extend(signed.iter().map(|(id, _)| id));
        let step = signed.len().div_ceil(SEARCHES_PER_BATCH).max(1);
        for &(id, text) in signed.iter().step_by(step) {
            searches += 1;
            let only = RowAddrMask::from_allowed(RowAddrTreeMap::from_iter([id]));
            let hits = (index.search_text(text, 1, &only, &NoOpMetricsCollector)).await?;
            if hits.first().is_none_or(|hit| hit.distance.0 > 0.0) {
                findings.fault(format!(
                    "a search of segment {} for the text of row id {id} does not find that row",
                    segment.uuid
                ));
            }
        }
    }
    Ok((searches, expected))
}
