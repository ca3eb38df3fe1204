//! Checks a vector index: it holds every vector, under the code that its own model gives.

use lance_table::format::IndexMetadata;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::matrix::Matrix;
use super::recall::{self, Evidence, NEIGHBOURS, QUERIES};
use super::vectors::Shape;
use super::{Vector, brute_force, codes_check, details};
use crate::base::error::Result;
use crate::base::opaque::Opaque;
use crate::family::coverage::{CheckScope, check_held, check_masked, segment_at};
use crate::family::{Family, Findings};
use crate::table::Target;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Check {
    /// The segment holds these rows. Also finds the queries' true neighbours among them.
    Rows {
        scope: CheckScope,
        queries: Option<Matrix>,
    },
    /// The segment's codes are those of the table's vectors, and its deleted rows are masked.
    Codes { segment: usize },
    /// What the index answers to the queries.
    Search { queries: Matrix },
}

pub(super) async fn plan(
    target: &Target,
    segments: &[IndexMetadata],
    workers: usize,
) -> Result<Vec<Opaque>> {
    let scopes = CheckScope::plan(target, segments, workers)?;
    let queries = brute_force::draw_queries(target, segments, QUERIES).await?;
    let queries = queries.map(|queries| queries.vectors);
    let rows = scopes.into_iter().map(|scope| Check::Rows {
        scope,
        queries: queries.clone(),
    });
    let codes = (0..segments.len()).map(|segment| Check::Codes { segment });
    let search = queries.clone().map(|queries| Check::Search { queries });
    let checks = rows.chain(codes).chain(search);
    checks.map(|check| Opaque::new(&check)).collect()
}

pub(super) async fn run(
    target: &Target,
    segments: &[IndexMetadata],
    check: Check,
) -> Result<Findings> {
    let mut findings = Findings::default();
    let evidence = match check {
        Check::Rows { scope, queries } => {
            let (segment, fragments) = (scope.segment(segments)?, &scope.fragments);
            check_rows(target, segment, fragments, queries, &mut findings).await?
        }
        Check::Codes { segment } => {
            let (first, segment) = (segment_at(segments, 0)?, segment_at(segments, segment)?);
            if details::metric_of(first)? != details::metric_of(segment)? {
                findings.fault(format!(
                    "segments {} and {} were built for different metrics",
                    first.uuid, segment.uuid
                ));
            }
            if let Some(held) = Vector.held_rows(target, segment).await? {
                let scopes = [segments, std::slice::from_ref(segment)];
                check_masked(target, segment, held, &scopes, &mut findings).await?;
            }
            Evidence::Codes(codes_check::run(target, segment, &mut findings).await?)
        }
        Check::Search { queries } => {
            recall::search(target, segments, &queries.rows()?, &mut findings).await?
        }
    };
    findings.evidence = Opaque::new(&evidence)?;
    Ok(findings)
}

async fn check_rows(
    target: &Target,
    segment: &IndexMetadata,
    fragments: &[u32],
    queries: Option<Matrix>,
    findings: &mut Findings,
) -> Result<Evidence> {
    let queries = match queries {
        Some(queries) => queries.rows()?,
        None => Shape::of(target)?.zeros(0)?,
    };
    let mut expected = RoaringTreemap::new();
    let seen = |ids: &[u64]| expected.extend(ids.iter().copied());
    let nearest = brute_force::scan(target, segment, fragments, &queries, NEIGHBOURS, seen).await?;
    let held = Vector.held_rows(target, segment).await?;
    check_held(segment, &expected, held, findings);
    Ok(Evidence::Scanned {
        rows: expected.len(),
        nearest,
    })
}
