//! The scalar kinds other than the B-tree. Lance's own trainer indexes each run of fragments.

mod check;
mod held;
mod json;
mod kinds;
mod probes;

use std::collections::BTreeMap;

use async_trait::async_trait;
use datafusion::physical_plan::SendableRecordBatchStream;
use lance::dataset::index::LanceIndexStoreExt;
use lance::dataset::scanner::ColumnOrdering;
use lance::index::DatasetIndexExt;
use lance::index::scalar::open_scalar_index;
use lance_datafusion::exec::{LanceExecutionOptions, execute_plan};
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::progress::noop_progress;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::registry::{TrainingCriteria, TrainingOrdering};
use lance_table::format::IndexMetadata;
use roaring::RoaringTreemap;
use serde_json::Value;
use uuid::Uuid;

use self::kinds::{Merge, ScalarKind};
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::family::coverage::{CheckScope, QueryCounts};
use crate::family::{Family, Findings, PartitionInput, Rows, Task, Training, not_sorted};
use crate::format::copy::{Transfer, copy_into};
use crate::format::output::Output;
use crate::kinds::fts::tokenizer::as_options;
use crate::table::{Target, values};

pub(super) struct Scalar;

#[async_trait]
impl Family for Scalar {
    fn kinds(&self) -> Vec<&'static str> {
        kinds::ALL.iter().map(|kind| kind.name).collect()
    }

    fn canonical<'a>(&self, name: &'a str) -> &'a str {
        ScalarKind::known_as(name).map_or(name, |kind| kind.name)
    }

    fn kind_of(&self, segment: &IndexMetadata) -> Option<&'static str> {
        let details = segment.index_details.as_ref()?;
        let plugin = lance_index::registry::plugin_name_from_details_url(&details.type_url);
        ScalarKind::known_as(&plugin).map(|kind| kind.name)
    }

    /// The settings are Lance's own parameters, in the JSON that the kind's trainer reads.
    fn configure(&self, target: &Target, options: &mut Options) -> Result<Opaque> {
        let params = take_params(target, options)?;
        if target.kind == json::KIND {
            json::check_path(&params)?;
        }
        Opaque::new(&params)
    }

    async fn adopt(&self, target: &Target, segment: &IndexMetadata) -> Result<Opaque> {
        let mut options = Options::new(self.options_of(target, segment).await?)?;
        Opaque::new(&take_params(target, &mut options)?)
    }

    async fn train(
        &self,
        target: &Target,
        settings: Opaque,
        ids: &[u32],
        _: usize,
    ) -> Result<Training> {
        Ok(Training::Done(match target.kind {
            json::KIND => Opaque::new(&json::with_type(target, settings.read()?, ids).await?)?,
            _ => settings,
        }))
    }

    async fn options_of(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<BTreeMap<String, String>> {
        let kind = ScalarKind::of(target)?;
        if kind.take_options.is_none() {
            return Ok(BTreeMap::new());
        }
        let (dataset, path) = (&target.dataset, &target.column.path);
        let index = open_scalar_index(dataset, path, segment, &NoOpMetricsCollector).await?;
        let params = index.derive_index_params()?.params;
        let mut options = as_options(&serde_json::from_str(params.as_deref().unwrap_or("{}"))?);
        if kind.name == json::KIND {
            json::forget_assumed_type(segment, &mut options);
        }
        Ok(options)
    }

    fn merges(&self, target: &Target) -> bool {
        ScalarKind::of(target).is_ok_and(|kind| !matches!(kind.merge, Merge::Never))
    }

    async fn build(&self, task: Task<'_>, rows: Rows<'_>, attempt: Uuid) -> Result<Output> {
        let Rows::Fragments(fragments) = rows else {
            return Err(not_sorted(task.target));
        };
        write(task, fragments, attempt).await
    }

    async fn merge(&self, task: Task<'_>, mut parts: Vec<Output>, attempt: Uuid) -> Result<Output> {
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        match ScalarKind::of(task.target)?.merge {
            Merge::ByLance => merge_by_lance(task, &parts).await,
            Merge::ByCopying { file_name } => renumber(task, &parts, file_name, attempt).await,
            Merge::Never => Err(Error::internal("partitions of this kind do not merge")),
        }
    }

    async fn create_empty(&self, task: Task<'_>, attempt: Uuid) -> Result<Output> {
        write(task, &[], attempt).await
    }

    async fn held_rows(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<Option<RoaringTreemap>> {
        held::rows(target, segment).await
    }

    async fn plan_checks(
        &self,
        target: &Target,
        segments: &[IndexMetadata],
        workers: usize,
    ) -> Result<Vec<Opaque>> {
        let scopes = CheckScope::plan(target, segments, workers)?;
        scopes.iter().map(Opaque::new).collect()
    }

    async fn check(
        &self,
        target: &Target,
        segments: &[IndexMetadata],
        check: &Opaque,
    ) -> Result<Findings> {
        check::run(target, segments, &check.read()?).await
    }

    async fn conclude(
        &self,
        _: &Target,
        _: &[IndexMetadata],
        evidence: Vec<Opaque>,
    ) -> Result<Findings> {
        QueryCounts::conclude(&evidence)
    }
}

/// Checks the column, and takes and checks the kind's options.
fn take_params(target: &Target, options: &mut Options) -> Result<Value> {
    let kind = ScalarKind::of(target)?;
    let column = &target.column;
    if column.repeated || !(kind.takes)(&kinds::field(target)?) {
        return Err(column.wrong_type(kind.name, kind.wanted));
    }
    let params = kind.take_options.map(|take| take(options)).transpose()?;
    let params = Value::from(params.unwrap_or_default());
    let request = kind.request(target, &params)?;
    if kind.name == json::KIND {
        json::check_row_ids(target, request.criteria())?;
    }
    Ok(params)
}

/// Writes a finished segment over `fragments`. The trainer is called directly, because Lance's
/// builder picks the folder for some kinds, and then nothing could trace a failed attempt's files.
async fn write(task: Task<'_>, fragments: &[u32], attempt: Uuid) -> Result<Output> {
    let target = task.target;
    let kind = ScalarKind::of(target)?;
    let request = kind.request(target, &task.settings.read()?)?;
    let rows = training_rows(target, fragments, request.criteria()).await?;
    let store = LanceIndexStore::from_dataset_for_new(&target.dataset, &attempt)?;
    let created = (kind.trainer()?)
        .train_index(rows, &store, request, None, noop_progress())
        .await?;
    Ok(Output::new(
        attempt,
        created.index_details,
        created.index_version as i32,
        created.files.into_iter().map(|f| (f.path, f.size_bytes)),
    ))
}

async fn training_rows(
    target: &Target,
    fragments: &[u32],
    criteria: &TrainingCriteria,
) -> Result<SendableRecordBatchStream> {
    let mut scanner = values::scan(target, fragments)?;
    if criteria.ordering == TrainingOrdering::Values {
        let ascending = ColumnOrdering::asc_nulls_first(target.column.path.clone());
        scanner.order_by(Some(vec![ascending]))?;
    }
    if criteria.needs_row_ids {
        scanner.with_row_id();
    }
    if criteria.needs_row_addrs {
        scanner.with_row_address();
    }
    let options = LanceExecutionOptions {
        use_spilling: true,
        ..LanceExecutionOptions::default()
    };
    Ok(execute_plan(scanner.create_plan().await?, options)?)
}

async fn merge_by_lance(task: Task<'_>, parts: &[Output]) -> Result<Output> {
    let mut segments = Vec::new();
    for (part, input) in parts.iter().zip(&task.layout.partitions) {
        let PartitionInput::Fragments(fragments) = input else {
            return Err(not_sorted(task.target));
        };
        segments.push(part.to_metadata(task.target, fragments));
    }
    let dataset = &task.target.dataset;
    Output::from_metadata(dataset.merge_existing_index_segments(segments).await?)
}

/// Copies all partitions' files into one folder, numbered in order.
async fn renumber(
    task: Task<'_>,
    parts: &[Output],
    file_name: fn(usize) -> String,
    attempt: Uuid,
) -> Result<Output> {
    let mut merged = (parts.first().cloned())
        .ok_or_else(|| Error::internal("a merge needs at least one partition"))?;
    merged.uuid = attempt;
    merged.files.clear();
    let mut transfers = Vec::new();
    for part in parts {
        for (path, size) in &part.files {
            let to = file_name(transfers.len());
            merged.files.push((to.clone(), *size));
            transfers.push(Transfer {
                folder: part.uuid,
                from: path.clone(),
                to,
            });
        }
    }
    copy_into(&task.target.dataset, attempt, transfers).await?;
    Ok(merged)
}
