//! Checks a request for a new index.

use std::sync::Arc;

use lance::Dataset;
use serde_json::json;

use super::intent::{BuildOptions, Intent};
use super::sizing::Sizing;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits;
use crate::base::options::Options;
use crate::build::plan::Change;
use crate::build::request::IndexConfig;
use crate::job::Context;
use crate::kinds::Kind;
use crate::table::column::Column;
use crate::table::{self, fragments};

pub(super) async fn intent(
    context: &Context,
    dataset: Arc<Dataset>,
    config: IndexConfig,
) -> Result<Intent> {
    check_name(&config.name)?;
    let kind = Kind::named(&config.kind)?;
    let column = Column::find(dataset.schema(), &config.column)?;
    let target = context.target(dataset, column, &config.name, kind.name);
    let mut options = Options::new(config.options)?;
    let identity = json!(["create", options.remaining(), config.train, config.uuid]);
    let build = BuildOptions::take(&mut options)?;
    let settings = kind.family.configure(&target, &mut options)?;
    options.finish(format_args!("a {} index", kind.name))?;

    let existing = table::segments_named(&target.dataset, &config.name).await?;
    let change = match (config.replace, !existing.is_empty()) {
        (true, existed) => Change::Replace { existed },
        (false, false) => Change::Create,
        (false, true) => {
            let name = &config.name;
            let message =
                format!("index '{name}' already exists; replace it or choose another name");
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
    };
    let sizing = Sizing::of(kind, &target).await?;
    let ids: Vec<u32> = target.dataset.fragment_bitmap().iter().collect();
    let rows = fragments::live_rows(&target.dataset, &ids)?;
    let workers = sizing.workers(rows, context.workers, context.cores.count);
    let count = match (config.uuid, build.segments) {
        (Some(_), Some(2..)) => {
            return Err(Error::invalid(
                "an index UUID names one segment, so num_segments must be 1",
            ));
        }
        (Some(_), _) => Some(1),
        (None, None) if !kind.family.merges(&target) => build.partitions.or(Some(workers)),
        (None, chosen) => chosen,
    };
    let groups = match config.train && !ids.is_empty() {
        true => sizing.segments(&target, &ids, count)?,
        false => vec![Vec::new()],
    };
    Ok(Intent {
        kind,
        target,
        settings,
        build,
        sizing,
        groups,
        has_chosen_groups: config.uuid.is_some() || build.segments.is_some(),
        change,
        uuid: config.uuid,
        identity,
    })
}

fn check_name(name: &str) -> Result<()> {
    limits::NAME_BYTES.check(name.len(), "the index name")?;
    if name.trim().is_empty() {
        return Err(Error::invalid("the index name is empty"));
    }
    if name.starts_with("__lance_") {
        return Err(Error::invalid(format!(
            "index names that start with __lance_, such as '{name}', are Lance's own"
        )));
    }
    Ok(())
}
