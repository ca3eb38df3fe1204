//! Cuts a read into tasks, and asks the indexes once for all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, lit};
use datafusion::scalar::ScalarValue;
use lance::Dataset;
use lance::dataset::scanner::Scanner;
use lance::index::{DatasetIndexExt, DatasetIndexInternalExt};
use lance::io::exec::Planner;
use lance_file::version::ConcreteFileVersion;
use lance_index::scalar::expression::apply_scalar_indices;
use lance_select::RowAddrTreeMap;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::json::JsonKeys;
use super::predicate::{Predicate, Size};
use super::pruning::Candidates;
use super::translation::{Translator, plain_column};
use super::{Read, TableVersion};
use crate::base::document::{base64_bytes, document};
use crate::base::error::{Error, Result};
use crate::health::filters::damaged_indexes;
use crate::job::Context;
use crate::kinds::filters::guard;
use crate::table::column::Column;
use crate::table::filter::{self, Filter, searches};
use crate::table::fragments;

/// A task reads whole fragments, and about this many rows where that leaves every worker a task.
const TASK_ROWS: u64 = 4 << 20;

/// A plan goes to every task. This is about 400,000 scattered rows, and more that are not.
const SELECTION_BYTES: usize = 1 << 20;

/// A read, cut into tasks.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReadPlan {
    pub(super) version: TableVersion,
    pub(super) read: Read,
    /// The indexes that would serve the filters or hints, and have a damaged segment.
    damaged_indexes: BTreeSet<String>,
    /// Without one, each task asks the indexes again.
    selection: Option<Selection>,
    /// The fragments of each task.
    pub tasks: Vec<Vec<u32>>,
    /// The names of the indexes that rule out some row.
    pub indexes: Vec<String>,
    /// The indexes that would serve an `IN` list on one of the columns read or on a member of one,
    /// each with that column's names.
    pub key_indexes: BTreeMap<String, Vec<String>>,
    /// At most how many rows pass.
    pub rows: u64,
    /// The number of fragments in the table.
    pub table_fragments: usize,
}

document!(ReadPlan, "read plan");

/// What the indexes answered.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Selection {
    /// The rows that can pass.
    #[serde(with = "base64_bytes")]
    addresses: Vec<u8>,
    /// The fragments in which some of those may fail the filters.
    undecided: BTreeSet<u32>,
}

impl ReadPlan {
    pub(super) async fn new(
        context: &Context,
        dataset: &Arc<Dataset>,
        version: &TableVersion,
        mut read: Read,
    ) -> Result<Self> {
        read.filters.iter().try_fold(Size::default(), Size::with)?;
        let mut hinted = Size::default();
        read.hints
            .retain(|hint| hinted.with(hint).map(|size| hinted = size).is_ok());

        let all: Vec<u32> = dataset.fragments().iter().map(|f| f.id as u32).collect();
        let (mut candidates, mut damaged) = (Candidates::default(), BTreeSet::new());
        let (mut decided, mut is_indexed) = (RoaringBitmap::from_iter(&all), false);
        if let Some(expr) = exact(dataset, &read.filters)? {
            let filter = checked(context, dataset, expr, &mut damaged).await?;
            decided = candidates.narrow(dataset, &all, &filter).await?;
            is_indexed = filter.index_query.is_some();
        }
        if let Some(expr) = superset(dataset, &read.hints).await? {
            let hint = checked(context, dataset, expr, &mut damaged).await?;
            candidates.narrow(dataset, &all, &hint).await?;
        }

        let (mut ids, mut rows) = (Vec::new(), 0);
        let enough = read.limit.filter(|_| read.filters.is_empty());
        for fragment in dataset.fragments().iter() {
            if enough.is_some_and(|enough| rows >= enough) {
                break;
            }
            if !candidates.excludes(fragment.id as u32) {
                ids.push(fragment.id as u32);
                rows += candidates.rows(fragment);
            }
        }
        let indexes = Vec::from_iter(std::mem::take(&mut candidates.indexes));
        if indexes.is_empty() {
            read.hints.clear();
        }
        let (addresses, mut selection) = (candidates.into_addresses(&ids), None);
        if (is_indexed || !indexes.is_empty())
            && reads_by_address(dataset)
            && addresses.serialized_size() <= SELECTION_BYTES
        {
            let mut bytes = Vec::new();
            addresses.serialize_into(&mut bytes)?;
            let undecided = ids.iter().copied().filter(|id| !decided.contains(*id));
            selection = Some(Selection {
                addresses: bytes,
                undecided: undecided.collect(),
            });
        }
        let count = context.workers.max(rows.div_ceil(TASK_ROWS) as usize);
        Ok(Self {
            version: version.clone(),
            key_indexes: key_indexes(dataset, &read.columns).await?,
            read,
            damaged_indexes: damaged,
            selection,
            tasks: fragments::balanced_runs(dataset, &ids, count)?,
            indexes,
            rows,
            table_fragments: dataset.count_fragments(),
        })
    }

    /// Whether the rows come in the table's own types.
    pub fn has_own_types(&self) -> bool {
        self.read.own_types
    }

    pub(super) fn fragments_of(&self, task: usize) -> Result<&[u32]> {
        let ids = self.tasks.get(task).map(Vec::as_slice);
        ids.ok_or_else(|| Error::invalid(format!("the read has no task {task}")))
    }

    /// A scan of a task's rows, sized for the fields `projected`.
    pub(super) async fn scanner(
        &self,
        dataset: &Arc<Dataset>,
        task: usize,
        projected: &[i32],
    ) -> Result<Scanner> {
        let ids = self.fragments_of(task)?;
        let Some(selection) = &self.selection else {
            return self.scanner_through_indexes(dataset, ids, projected).await;
        };
        let is_decided = ids.iter().all(|id| !selection.undecided.contains(id));
        let filters: &[Predicate] = if is_decided { &[] } else { &self.read.filters };
        let filter = exact(dataset, filters)?.map(|expr| Filter {
            expr,
            index_query: None,
            is_exact: false,
        });
        let mut addresses = RowAddrTreeMap::deserialize_from(selection.addresses.as_slice())?;
        addresses.retain_fragments(ids.iter().copied());
        let mut scanner = filter::scanner(dataset, Some(ids), projected, filter.as_ref()).await?;
        scanner.use_scalar_index(false);
        scanner.with_physical_row_addr_prefilter(addresses);
        Ok(scanner)
    }

    /// The filters as one, without the hints.
    pub(super) async fn filter(&self, dataset: &Arc<Dataset>) -> Result<Option<Filter>> {
        match exact(dataset, &self.read.filters)? {
            Some(expr) => Ok(Some(guard(dataset, expr, &self.damaged_indexes).await?)),
            None => Ok(None),
        }
    }

    async fn scanner_through_indexes(
        &self,
        dataset: &Arc<Dataset>,
        ids: &[u32],
        projected: &[i32],
    ) -> Result<Scanner> {
        let filter = self.filter(dataset).await?;
        let mut scanner = filter::scanner(dataset, Some(ids), projected, filter.as_ref()).await?;
        if reads_by_address(dataset)
            && let Some(expr) = superset(dataset, &self.read.hints).await?
        {
            let hint = guard(dataset, expr, &self.damaged_indexes).await?;
            let mut candidates = Candidates::default();
            candidates.narrow(dataset, ids, &hint).await?;
            scanner.with_physical_row_addr_prefilter(candidates.into_addresses(ids));
        }
        Ok(scanner)
    }
}

/// Lance cannot do that in its legacy files.
fn reads_by_address(dataset: &Dataset) -> bool {
    dataset.manifest().data_storage_format.lance_file_format() != ConcreteFileVersion::V1
}

pub(super) fn exact(dataset: &Dataset, filters: &[Predicate]) -> Result<Option<Expr>> {
    if filters.is_empty() {
        return Ok(None);
    }
    let all = Translator::exact(dataset.schema()).all_of(filters);
    let all = all.ok_or_else(|| Error::invalid("a filter cannot be pushed to Lance"))?;
    Ok(Some(
        Planner::new(Arc::new(dataset.schema().into())).optimize_expr(all)?,
    ))
}

/// It is not simplified, since no index serves `json_get_bool(..)` without its `= true`.
async fn superset(dataset: &Dataset, hints: &[Predicate]) -> Result<Option<Expr>> {
    let json = JsonKeys::of(dataset, hints).await?;
    Ok(Translator::superset(dataset.schema(), &json).all_of(hints))
}

/// A filter that uses no damaged index. Adds those that it would have used to `damaged`.
async fn checked(
    context: &Context,
    dataset: &Arc<Dataset>,
    expr: Expr,
    damaged: &mut BTreeSet<String>,
) -> Result<Filter> {
    let filter = guard(dataset, expr.clone(), damaged).await?;
    let mut found = damaged_indexes(context, dataset, &filter).await?;
    if found.is_empty() {
        return Ok(filter);
    }
    damaged.append(&mut found);
    guard(dataset, expr, damaged).await
}

async fn key_indexes(
    dataset: &Dataset,
    columns: &[String],
) -> Result<BTreeMap<String, Vec<String>>> {
    let (schema, indexes) = (dataset.schema(), dataset.scalar_index_info().await?);
    let mut keys = BTreeMap::new();
    let segments = dataset.load_indices().await?;
    for field in segments.iter().filter_map(|segment| segment.fields.first()) {
        if let Some(column) = Column::by_id(schema, *field)
            && columns.contains(&column.names[0])
            && plain_column(schema, &column.names).is_some()
            && !matches!(column.data_type, DataType::Dictionary(..))
            && let Ok(value) = ScalarValue::new_default(&column.data_type)
        {
            let list = column.expr().in_list(vec![lit(value)], false);
            let query = apply_scalar_indices(list, &indexes)?.scalar_query;
            let serving = searches(query.as_ref()).into_iter();
            keys.extend(serving.map(|search| (search.index_name.clone(), column.names.clone())));
        }
    }
    Ok(keys)
}
