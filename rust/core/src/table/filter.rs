//! A filter that is safe to give to Lance, and the scans that apply one.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::logical_expr::Expr;
use lance::Dataset;
use lance::dataset::scanner::Scanner;
use lance::io::exec::Planner;
use lance::io::exec::scalar_index::ScalarIndexExec;
use lance_index::scalar::expression::{ScalarIndexExpr, ScalarIndexSearch};

use crate::base::error::Result;
use crate::table::{fragments, values};

const BATCH_BYTES: usize = 16 << 20;

/// A filter of which Lance gives an index only the conditions that it answers rightly.
pub(crate) struct Filter {
    pub expr: Expr,
    /// What Lance will ask of the indexes.
    pub index_query: Option<ScalarIndexExpr>,
    /// Whether that decides the rows of the fragments that the indexes cover.
    pub is_exact: bool,
}

impl Filter {
    /// The names of the indexes that serve it.
    pub fn indexes(&self) -> BTreeSet<String> {
        let searches = searches(self.index_query.as_ref()).into_iter();
        searches.map(|search| search.index_name.clone()).collect()
    }
}

/// The leaves of an index query.
pub(crate) fn searches(query: Option<&ScalarIndexExpr>) -> Vec<&ScalarIndexSearch> {
    let (mut pending, mut leaves) = (Vec::from_iter(query), Vec::new());
    while let Some(query) = pending.pop() {
        match query {
            ScalarIndexExpr::Not(inner) => pending.push(inner),
            ScalarIndexExpr::And(a, b) | ScalarIndexExpr::Or(a, b) => pending.extend([&**a, &**b]),
            ScalarIndexExpr::Query(search) => leaves.push(search),
        }
    }
    leaves
}

/// A scan of some fragments, or of all, whose batches are bounded in bytes as long as it projects
/// no more than the fields `projected`.
pub(crate) async fn scanner(
    dataset: &Arc<Dataset>,
    only: Option<&[u32]>,
    projected: &[i32],
    filter: Option<&Filter>,
) -> Result<Scanner> {
    let mut scanner = dataset.scan();
    let mut read = match only {
        Some(ids) => {
            let selected = fragments::select(dataset, ids)?;
            scanner.with_fragments(selected.clone());
            selected
        }
        None if filter.is_none() && projected.is_empty() => return Ok(scanner),
        None => dataset.fragments().to_vec(),
    };
    let (schema, mut fields) = (dataset.schema(), projected.to_vec());
    if let Some(filter) = filter {
        scanner.filter_expr(filter.expr.clone());
        let paths = Planner::column_names_in_expr(&filter.expr);
        fields.extend(paths.iter().filter_map(|path| Some(schema.field(path)?.id)));
        // Measuring opens a fragment, which a lookup in an index has no other reason to do.
        if let Some(query) = &filter.index_query
            && filter.is_exact
            && projected.is_empty()
        {
            let covered = ScalarIndexExec::fragments_covered_by_index_query(query, dataset).await?;
            read.retain(|fragment| !covered.contains(fragment.id as u32));
        }
    }
    if !fields.is_empty() {
        let fields = schema.project_by_ids(&fields, true);
        scanner.batch_size(values::batch_rows(dataset, &read, &fields, BATCH_BYTES).await?);
        scanner.batch_size_bytes(BATCH_BYTES as u64);
    }
    Ok(scanner)
}
