//! Checks a committed index against the table's rows, in tasks like a build's.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use lance::Dataset;
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::document::document;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::opaque::Opaque;
use crate::family::Findings;
use crate::format::output::Output;
use crate::job::{Context, results};
use crate::kinds::{Kind, target_of};
use crate::table::fragments::{self, named, representative};
use crate::table::{self, Target};

/// The checks of one index in one table version.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct VerifyPlan {
    id: Uuid,
    table: String,
    version: u64,
    name: String,
    /// What planning itself found.
    findings: Findings,
    checks: Arc<Vec<Opaque>>,
}

document!(VerifyPlan, "verify plan");

impl VerifyPlan {
    /// The number of checks to run.
    pub fn check_count(&self) -> usize {
        self.checks.len()
    }
}

/// What one check found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CheckResult {
    plan_id: Uuid,
    check: usize,
    findings: Findings,
}

document!(CheckResult, "check result");

/// Whether an index answers as the table's rows do.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The index's name.
    pub name: String,
    /// The table version that was checked.
    pub version: u64,
    /// The first faults. There are none if the index is right.
    pub faults: Vec<String>,
    /// What was checked and measured.
    pub notes: Vec<String>,
}

struct Subject {
    kind: Kind,
    target: Target,
    segments: Vec<IndexMetadata>,
}

/// Runs the three stages of a verification on this node.
pub(crate) async fn verify(context: &Context, name: &str) -> Result<Verdict> {
    let plan = plan_verify(context, name).await?;
    let checks = (0..plan.check_count()).collect();
    let results = context.run_each(checks, |context, check| {
        let plan = plan.clone();
        async move { run_check(&context, &plan, check).await }
    });
    conclude_verify(context, &plan, &results.await?).await
}

/// Plans the checks of an index in the latest version, whoever built it.
pub(crate) async fn plan_verify(context: &Context, name: &str) -> Result<VerifyPlan> {
    let plan = async {
        let dataset = context.table().latest().await?;
        let subject = subject(context, &dataset, name).await?;
        let mut findings = check_manifest(&subject).await?;
        let mut checks = Vec::new();
        if findings.faults.is_empty() {
            let family = subject.kind.family;
            let planned = family.plan_checks(&subject.target, &subject.segments, context.workers);
            match or_fault(planned).await? {
                Ok(planned) => checks = planned,
                Err(broken) => findings.merge(broken),
            }
        }
        Ok(VerifyPlan {
            id: Uuid::new_v4(),
            table: context.table().uri()?,
            version: dataset.version_id(),
            name: name.to_string(),
            findings,
            checks: Arc::new(checks),
        })
    };
    context.table().reporting(plan).await
}

/// Runs one check.
pub(crate) async fn run_check(
    context: &Context,
    plan: &VerifyPlan,
    check: usize,
) -> Result<CheckResult> {
    let run = async {
        let what = plan.checks.get(check).ok_or_else(|| {
            let count = plan.check_count();
            Error::invalid(format!("there is no check {check}: the plan has {count}"))
        })?;
        let Subject {
            kind,
            target,
            segments,
        } = planned_subject(context, plan).await?;
        let findings = or_fault(kind.family.check(&target, &segments, what)).await?;
        Ok(CheckResult {
            plan_id: plan.id,
            check,
            findings: findings.unwrap_or_else(|broken| broken),
        })
    };
    context.table().reporting(run).await
}

/// Draws the verdict from the result of each check.
pub(crate) async fn conclude_verify(
    context: &Context,
    plan: &VerifyPlan,
    checks: &[CheckResult],
) -> Result<Verdict> {
    let conclude = async {
        let mut slots = vec![None; plan.check_count()];
        for result in checks {
            let owner = (result.check < slots.len()).then_some(plan.id);
            results::check_owner("check", result.check, owner, result.plan_id)?;
            let slot = &mut slots[result.check];
            results::fill("check", result.check, slot, result.findings.clone())?;
        }
        let mut findings = plan.findings.clone();
        let mut evidence = Vec::new();
        for mut found in results::all_present("check", 0, slots)? {
            evidence.push(std::mem::take(&mut found.evidence));
            findings.merge(found);
        }
        // A check that found a fault may have stopped before it had its evidence.
        if findings.faults.is_empty() {
            let subject = planned_subject(context, plan).await?;
            let family = subject.kind.family;
            let drawn = family.conclude(&subject.target, &subject.segments, evidence);
            findings.merge(or_fault(drawn).await?.unwrap_or_else(|broken| broken));
        }
        let storage = &context.table().storage;
        Ok(Verdict {
            name: plan.name.clone(),
            version: plan.version,
            faults: findings.faults.iter().map(|f| storage.scrub(f)).collect(),
            notes: findings.notes,
        })
    };
    context.table().reporting(conclude).await
}

async fn planned_subject(context: &Context, plan: &VerifyPlan) -> Result<Subject> {
    context.table().check_is(&plan.table)?;
    let open =
        async {
            let version = plan.version;
            context.table().version(version).await?.ok_or_else(|| {
                Error::stale(format!("version {version} was cleaned up; verify again"))
            })
        };
    let dataset = context.table().pinned(plan.id, open).await?;
    subject(context, &dataset, &plan.name).await
}

async fn subject(context: &Context, dataset: &Arc<Dataset>, name: &str) -> Result<Subject> {
    let segments = table::existing_index(dataset, name).await?;
    let (kind, target) = target_of(context, dataset, representative(dataset, &segments))?;
    Ok(Subject {
        kind,
        target,
        segments,
    })
}

/// An index that makes its reader fail or panic is wrong. A store that fails is not its fault.
async fn or_fault<T>(read: impl Future<Output = Result<T>>) -> Result<Result<T, Findings>> {
    let cause = match AssertUnwindSafe(read).catch_unwind().await {
        Ok(Ok(value)) => return Ok(Ok(value)),
        Ok(Err(error)) if error.kind() == ErrorKind::Storage => return Err(error),
        Ok(Err(error)) => error.to_string(),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            format!("Lance panics: {}", text.unwrap_or("no message"))
        }
    };
    let mut findings = Findings::default();
    findings.fault(format!("the index cannot be read: {cause}"));
    Ok(Err(findings))
}

/// The faults that show without reading rows.
async fn check_manifest(subject: &Subject) -> Result<Findings> {
    let dataset = &subject.target.dataset;
    let mut findings = Findings::default();
    let mut covered = RoaringBitmap::new();
    for segment in &subject.segments {
        let uuid = segment.uuid;
        if segment.fragment_bitmap.is_none() {
            findings.fault(format!("Lance cannot use segment {uuid}"));
        }
        if Kind::of(segment).map(|kind| kind.name) != Some(subject.kind.name) {
            findings.fault(format!("segment {uuid} is of another type than the rest"));
        }
        let own = fragments::coverage(dataset, [segment]);
        let twice = &own & &covered;
        if !twice.is_empty() {
            findings.fault(format!("two segments cover {}", named(twice)));
        }
        covered |= own;
        if segment.base_id.is_none() && segment.index_details.is_some() {
            let files = Output::from_metadata(segment.clone())?;
            match files.check_files(dataset).await {
                Err(error) if error.kind() == ErrorKind::Stale => findings.fault(error.to_string()),
                other => drop(other?),
            }
        }
    }
    let uncovered = dataset.fragment_bitmap().as_ref() - &covered;
    if uncovered.is_empty() {
        return Ok(findings);
    }
    if covered.is_empty() && findings.faults.is_empty() && holds_rows(subject).await? {
        findings.fault("the index holds rows but covers no fragment of the table; refresh it");
    }
    let note = format!("not indexed, so scanned by queries: {}", named(uncovered));
    findings.notes.push(note);
    Ok(findings)
}

async fn holds_rows(subject: &Subject) -> Result<bool> {
    for segment in &subject.segments {
        let held = subject.kind.family.held_fragments(&subject.target, segment);
        if matches!(or_fault(held).await?, Ok(Some(held)) if !held.is_empty()) {
            return Ok(true);
        }
    }
    Ok(false)
}
