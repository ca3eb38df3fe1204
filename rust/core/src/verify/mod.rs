//! Checks a committed index against the table's rows, in tasks like a build's.

pub(crate) mod job;

use std::sync::Arc;

use lance::Dataset;
use lance_table::format::IndexMetadata;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::document::document;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::Findings;
use crate::health::{self, Health, failure};
use crate::job::{Context, results};
use crate::kinds::{Kind, target_of};
use crate::table::fragments::{self, named, representative};
use crate::table::{Target, data_files};

/// The checks of one index in one table version.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct VerifyPlan {
    id: Uuid,
    table: String,
    version: u64,
    name: String,
    /// What planning itself found.
    findings: Findings,
    checks: Arc<Vec<Opaque>>,
}

impl VerifyPlan {
    /// The number of checks to run.
    pub fn check_count(&self) -> usize {
        self.checks.len()
    }
}

/// What one check found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CheckResult {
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

/// Plans the checks of an index in the latest version, whoever built it.
pub(crate) async fn plan_verify(context: &Context, name: &str) -> Result<VerifyPlan> {
    let plan = async {
        let dataset = context.table().chosen().await?;
        let subject = subject(context, &dataset, name).await?;
        let health = Health::of(subject.kind, &subject.target, &subject.segments).await?;
        let mut findings = health_findings(&subject, &health).await?;
        let mut checks = Vec::new();
        if health.damage.values().all(|damage| damage.is_readable) {
            let family = subject.kind.family;
            let planned = family.plan_checks(&subject.target, &subject.segments, context.workers);
            match or_fault(context, &subject.target, planned).await? {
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
        let checked = kind.family.check(&target, &segments, what);
        let findings = or_fault(context, &target, checked).await?;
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
        // Planning or a check that found a fault may have stopped before it had its evidence.
        let mut has_evidence = findings.faults.is_empty() || !slots.is_empty();
        for mut found in results::all_present("check", 0, slots)? {
            has_evidence &= found.faults.is_empty();
            evidence.push(std::mem::take(&mut found.evidence));
            findings.merge(found);
        }
        let subject = planned_subject(context, plan).await?;
        if has_evidence {
            let family = subject.kind.family;
            let drawn = family.conclude(&subject.target, &subject.segments, evidence);
            let drawn = or_fault(context, &subject.target, drawn).await?;
            findings.merge(drawn.unwrap_or_else(|broken| broken));
        }
        if !findings.faults.is_empty() {
            // A query reads the table too, and Lance does not say which file it failed on.
            let files = data_files::check(&subject.target, &all_fragments(&subject.target)).await;
            context.table().stale_if_gone(plan.version, files).await?;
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
    let open = async {
        // Half of a task's memory is for what Lance caches of the index.
        let (version, cache_bytes) = (plan.version, context.task_memory_budget / 2);
        let opened = context.table().version_with_cache(version, cache_bytes);
        let gone = || Error::stale(format!("version {version} was cleaned up; verify again"));
        opened.await?.ok_or_else(gone)
    };
    let dataset = context.table().pinned(plan.id, open).await?;
    subject(context, &dataset, &plan.name).await
}

async fn subject(context: &Context, dataset: &Arc<Dataset>, name: &str) -> Result<Subject> {
    let segments = health::readable_index(dataset, name).await?;
    let (kind, target) = target_of(context, dataset, representative(dataset, &segments))?;
    Ok(Subject {
        kind,
        target,
        segments,
    })
}

/// An index that makes its reader fail or panic is wrong. Any other failure is an error.
async fn or_fault<T>(
    context: &Context,
    target: &Target,
    read: impl Future<Output = Result<T>>,
) -> Result<Result<T, Findings>> {
    let mut outcome = failure::of_index(read).await;
    if outcome.is_err() {
        outcome = data_files::explain(target, &all_fragments(target), outcome).await;
    }
    let version = target.dataset.version_id();
    let outcome = context.table().stale_if_gone(version, outcome).await?;
    Ok(outcome.map_err(|cause| {
        let mut findings = Findings::default();
        findings.fault(format!("the index cannot be read: {cause}"));
        findings
    }))
}

fn all_fragments(target: &Target) -> Vec<u32> {
    target.dataset.fragment_bitmap().iter().collect()
}

/// The faults that the health check sees, and the fragments that the index does not cover.
async fn health_findings(subject: &Subject, health: &Health) -> Result<Findings> {
    let dataset = &subject.target.dataset;
    let mut findings = Findings::default();
    for damage in health.damage.values() {
        findings.fault(format!("{}; refresh the index", damage.cause));
    }
    findings.faults.dedup();
    let covered = fragments::coverage(dataset, &subject.segments);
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
        if matches!(failure::of_index(held).await?, Ok(Some(held)) if !held.is_empty()) {
            return Ok(true);
        }
    }
    Ok(false)
}
