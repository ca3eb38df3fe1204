//! Checks a committed index against the table's rows, in tasks like a build's.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use lance::Dataset;
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::builder::DistributedIndexBuilder;
use crate::document::document;
use crate::error::{Error, ErrorKind, Result};
use crate::family::{Kind, Opaque, Target};
use crate::fragments::{self, named};
use crate::listing::representative;
use crate::output::Output;
use crate::{results, table};

const MOST_FAULTS: usize = 20;

/// What a check found.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub faults: Vec<String>,
    pub notes: Vec<String>,
    /// What the family's conclusion needs.
    pub evidence: Opaque,
}

impl Findings {
    pub fn fault(&mut self, fault: impl Into<String>) {
        if self.faults.len() < MOST_FAULTS {
            self.faults.push(fault.into());
        }
    }

    fn absorb(&mut self, other: Self) {
        for fault in other.faults {
            if !self.faults.contains(&fault) {
                self.fault(fault);
            }
        }
        for note in other.notes {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }
}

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

impl DistributedIndexBuilder {
    /// Runs the three stages of a verification on this node.
    pub async fn verify(&self, name: &str) -> Result<Verdict> {
        let plan = self.plan_verify(name).await?;
        let checks = (0..plan.check_count()).collect();
        let results = self.run_each(checks, |builder, check| {
            let plan = plan.clone();
            async move { builder.run_check(&plan, check).await }
        });
        self.conclude_verify(&plan, &results.await?).await
    }

    /// Plans the checks of an index in the latest version, whoever built it.
    #[doc(hidden)]
    pub async fn plan_verify(&self, name: &str) -> Result<VerifyPlan> {
        let plan = async {
            let dataset = self.table().latest().await?;
            let subject = self.subject(&dataset, name).await?;
            let mut findings = check_manifest(&subject).await?;
            let mut checks = Vec::new();
            if findings.faults.is_empty() {
                let family = subject.kind.family;
                let planned = family.plan_checks(&subject.target, &subject.segments, self.workers);
                match or_fault(planned).await? {
                    Ok(planned) => checks = planned,
                    Err(broken) => findings.absorb(broken),
                }
            }
            Ok(VerifyPlan {
                id: Uuid::new_v4(),
                table: self.table().uri()?,
                version: dataset.version_id(),
                name: name.to_string(),
                findings,
                checks: Arc::new(checks),
            })
        };
        self.table().reporting(plan).await
    }

    /// Runs one check.
    #[doc(hidden)]
    pub async fn run_check(&self, plan: &VerifyPlan, check: usize) -> Result<CheckResult> {
        let run = async {
            let what = plan.checks.get(check).ok_or_else(|| {
                let count = plan.check_count();
                Error::invalid(format!("there is no check {check}: the plan has {count}"))
            })?;
            let Subject {
                kind,
                target,
                segments,
            } = self.planned_subject(plan).await?;
            let findings = or_fault(kind.family.check(&target, &segments, what)).await?;
            Ok(CheckResult {
                plan_id: plan.id,
                check,
                findings: findings.unwrap_or_else(|broken| broken),
            })
        };
        self.table().reporting(run).await
    }

    /// Draws the verdict from the result of each check.
    #[doc(hidden)]
    pub async fn conclude_verify(
        &self,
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
                findings.absorb(found);
            }
            // A check that found a fault may have stopped before it had its evidence.
            if findings.faults.is_empty() {
                let subject = self.planned_subject(plan).await?;
                let family = subject.kind.family;
                let drawn = family.conclude(&subject.target, &subject.segments, evidence);
                findings.absorb(or_fault(drawn).await?.unwrap_or_else(|broken| broken));
            }
            let storage = &self.table().storage;
            Ok(Verdict {
                name: plan.name.clone(),
                version: plan.version,
                faults: findings.faults.iter().map(|f| storage.scrub(f)).collect(),
                notes: findings.notes,
            })
        };
        self.table().reporting(conclude).await
    }

    async fn planned_subject(&self, plan: &VerifyPlan) -> Result<Subject> {
        self.check_table(&plan.table)?;
        let open = async {
            let version = plan.version;
            self.table().version(version).await?.ok_or_else(|| {
                Error::stale(format!("version {version} was cleaned up; verify again"))
            })
        };
        let dataset = self.table().pinned(plan.id, open).await?;
        self.subject(&dataset, &plan.name).await
    }

    async fn subject(&self, dataset: &Arc<Dataset>, name: &str) -> Result<Subject> {
        let segments = table::existing_index(dataset, name).await?;
        let (kind, target) = self.target_of(dataset, representative(dataset, &segments))?;
        Ok(Subject {
            kind,
            target,
            segments,
        })
    }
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
