//! A join of an engine's rows with their neighbours among the rows of a read.

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use futures::FutureExt;
use lance::index::DatasetIndexExt;
use serde::{Deserialize, Serialize};

use super::{ReadPlan, TableVersion, open_version};
use crate::base::document::document;
use crate::base::error::Result;
use crate::family::search::Queries;
use crate::job::Context;
use crate::kinds::target_of;
use crate::search::{self, Search, SearchPlan};
use crate::table::column::Column;
use crate::table::fragments;

/// A search for neighbours, for any number of batches of queries.
#[derive(Debug, Serialize, Deserialize)]
pub struct JoinPlan {
    search: SearchPlan,
    among: Option<ReadPlan>,
}

document!(JoinPlan, "join plan");

/// A vector index that can rank a column.
#[derive(Debug, Serialize)]
pub struct VectorIndex {
    /// Its name.
    pub index: String,
    /// The length of the column's vectors.
    pub dimension: i32,
}

/// Of the indexes that rank a column by a metric, the one that covers most rows.
pub async fn vector_index(
    context: &Context,
    version: &TableVersion,
    column: &str,
    metric: &str,
) -> Result<Option<VectorIndex>> {
    let find = async {
        let dataset = open_version(context, version).await?;
        let column = Column::find(dataset.schema(), column)?;
        let DataType::FixedSizeList(_, dimension) = column.data_type else {
            return Ok(None);
        };
        let all = dataset.load_indices().await?;
        let mut fitting = Vec::new();
        for segment in all.iter().filter(|segment| segment.fields == [column.id]) {
            // What this release does not know, it cannot search.
            let Ok((kind, target)) = target_of(context, &dataset, segment) else {
                continue;
            };
            let options = kind.family.options_of(&target, segment).await?;
            if options.get("metric").is_some_and(|own| own == metric) {
                let siblings = all.iter().filter(|other| other.name == segment.name);
                let rows = fragments::live_rows(&dataset, &fragments::covered(&dataset, siblings))?;
                fitting.push((rows, segment.name.clone()));
            }
        }
        let best = fitting.into_iter().max();
        Ok(best.map(|(_, index)| VectorIndex { index, dimension }))
    };
    context.table().reporting(find).await
}

/// Plans a join with the rows that a read gives, on its version, or else with the latest version's.
pub async fn plan_join(
    context: &Context,
    search: Search,
    among: Option<ReadPlan>,
) -> Result<JoinPlan> {
    let search = match &among {
        Some(ReadPlan { version, .. }) => {
            context.table().check_is(&version.table)?;
            search::plan_search_at(context, search, version.snapshot).await?
        }
        None => search::plan_search(context, search).await?,
    };
    Ok(JoinPlan { search, among })
}

/// As [`join`](crate::DistributedIndexBuilder::join), in the table's own types.
pub async fn join(
    context: &Context,
    plan: &JoinPlan,
    queries: Queries<'_>,
    own_rows: Option<&[u64]>,
) -> Result<RecordBatch> {
    let filter = async {
        let Some(among) = &plan.among else {
            return Ok(None);
        };
        let dataset = open_version(context, &among.version).await?;
        among.filter(&dataset).await
    };
    let filter = context.table().reporting(filter).await?;
    search::join(context, &plan.search, queries, own_rows, filter)
        .boxed()
        .await
}
