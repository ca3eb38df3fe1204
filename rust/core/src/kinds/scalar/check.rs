//! Checks a scalar index: its answers against one scan, and that it holds every row.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::{Expr, ident};
use futures::TryStreamExt;
use lance::index::DatasetIndexInternalExt;
use lance::index::scalar::open_scalar_index;
use lance_arrow::iter_str_array;
use lance_datafusion::planner::Planner;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::scalar::expression::PlannerIndexExt;
use lance_index::scalar::minhash_lsh::MinHashLshIndex;
use lance_select::{IndexExprResult, RowAddrMask, RowAddrTreeMap};
use lance_table::format::IndexMetadata;
use roaring::RoaringTreemap;

use super::Scalar;
use super::kinds::ScalarKind;
use super::probes::Probes;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::Findings;
use crate::family::accounting::live_rows;
use crate::family::coverage::{CheckScope, QueryCounts, check_answer, check_held, remapped};
use crate::kinds::list_functions::without_renaming;
use crate::table::values::{Scan, VALUE, row_ids};
use crate::table::{Target, fragments};

pub(super) async fn run(
    target: &Target,
    segments: &[IndexMetadata],
    scope: &CheckScope,
) -> Result<Findings> {
    let (segment, fragments) = (scope.segment(segments)?, &scope.fragments);
    let mut findings = Findings::default();
    let probes = ScalarKind::of(target)?.probes;
    let queries = if probes == Probes::Signatures {
        check_signatures(target, segment, fragments, &mut findings).await?
    } else {
        let filters = probes.filters(target, segment, fragments).await?;
        check_filters(target, segments, fragments, filters, &mut findings).await?
    };
    check_rows(target, segment, fragments, &mut findings).await?;
    let rows = fragments::live_rows(&target.dataset, fragments)?;
    findings.evidence = Opaque::new(&QueryCounts { rows, queries })?;
    Ok(findings)
}

/// Each live row must be in the segment's files, unless its kind leaves such a value out.
async fn check_rows(
    target: &Target,
    segment: &IndexMetadata,
    fragments: &[u32],
    findings: &mut Findings,
) -> Result<()> {
    let held = Scalar.held(target, segment).await?;
    let Some(rows) = remapped(target, held.rows).await? else {
        return Ok(());
    };
    let range = &fragments.into();
    let absent = live_rows(target, range, held.are_addresses).await? - &rows;
    let mut omissions = Scalar.recorded_files(target, segment)?.omissions()?;
    let (_, lost) = omissions
        .explain(target, range, absent, held.are_addresses)
        .await?;
    check_held(segment, &lost, Some(rows), findings);
    Ok(())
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
        scanned: SchemaRef,
        filter: Expr,
    ) -> Result<Option<Self>> {
        let indexes = (target.dataset.scalar_index_info_for_segments(segments)).await?;
        let stored = target
            .dataset
            .schema()
            .project_by_ids(&[target.column.id], true);
        let planner = Planner::new(Arc::new(Schema::from(&stored)));
        let asked = without_renaming(&target.dataset, planner.optimize_expr(filter.clone())?)?;
        let plan = planner.create_filter_plan(asked, &indexes, true)?;
        let Some(query) = &plan.index_query else {
            return Ok(None);
        };
        let column = target.column.expr();
        let on_values = filter.clone().transform_down(|part| match part == column {
            true => Ok(Transformed::yes(ident(VALUE))),
            false => Ok(Transformed::no(part)),
        });
        let planner = Planner::new(scanned);
        let on_values = planner.optimize_expr(on_values.map_err(lance::Error::from)?.data)?;
        Ok(Some(Self {
            filter,
            on_rows: planner.create_physical_expr(&on_values)?,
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

/// Returns the number of filters that the index served.
async fn check_filters(
    target: &Target,
    segments: &[IndexMetadata],
    fragments: &[u32],
    filters: Vec<Expr>,
    findings: &mut Findings,
) -> Result<usize> {
    let scan = Scan::new(target, fragments).with_row_id();
    let mut comparisons = Vec::new();
    for filter in filters {
        comparisons.extend(Comparison::ask(target, segments, scan.schema(), filter).await?);
    }
    let mut batches = scan.stream()?;
    while let Some(batch) = batches.try_next().await? {
        for comparison in &mut comparisons {
            comparison.compare(&batch)?;
        }
    }
    for comparison in &comparisons {
        let (missed, spurious) = (&comparison.missed, &comparison.spurious);
        check_answer(&comparison.filter, missed, spurious, findings);
    }
    Ok(comparisons.len())
}

/// A row's own text must find it, at distance zero. Returns the number of such searches.
async fn check_signatures(
    target: &Target,
    segment: &IndexMetadata,
    fragments: &[u32],
    findings: &mut Findings,
) -> Result<usize> {
    /// Each search reads much of the index.
    const MOST_SEARCHES: u64 = 32;
    let (dataset, path) = (&target.dataset, &target.column.path);
    let index = open_scalar_index(dataset, path, segment, &NoOpMetricsCollector).await?;
    let index: &MinHashLshIndex = (index.as_any().downcast_ref())
        .ok_or_else(|| Error::internal("the segment is not a MinHash index"))?;
    let mut tokenizer = index.params().tokenizer.build()?;
    let step = fragments::live_rows(dataset, fragments)?.div_ceil(MOST_SEARCHES);
    let (mut searches, mut passed) = (0, step);
    let mut batches = Scan::new(target, fragments).with_row_id().stream()?;
    while let Some(batch) = batches.try_next().await? {
        let texts = Vec::from_iter(iter_str_array(&batch[VALUE]));
        for (&id, text) in row_ids(&batch).iter().zip(texts) {
            passed += 1;
            let Some(text) = text.filter(|_| passed >= step) else {
                continue;
            };
            if !tokenizer.token_stream_for_doc(text).advance() {
                continue;
            }
            passed = 0;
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
    Ok(searches)
}
