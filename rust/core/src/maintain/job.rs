//! `maintain` as a job: a round of rewrites, the rounds of one build of all indexes, and the commit.

use std::collections::HashMap;

use futures::stream::BoxStream;
use lance_indexer_macros::boxed_async;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::agenda::{self, Agenda};
use super::commit::{Landed, commit};
use super::receipts::{self, RECEIPT, entry};
use super::report::{Compacted, Maintained};
use super::request::Maintenance;
use super::rewrite::{Rewritten, rewrite};
use super::{cleanup, deletions, leftovers};
use crate::base::document;
use crate::base::error::{Error, ErrorKind, Result};
use crate::build::committing::conceding;
use crate::build::planning::{Order, PlanRequest};
use crate::build::request::{Request, Upkeep};
use crate::build::several::Several;
use crate::job::results::{Tagged, in_order};
use crate::job::{Context, Job, Schedule, Stage, Task, out_of_turn};
use crate::shuffle::exchange::{Block, Exchange};
use crate::table::Preview;

const RESULT: &str = "result of a rewrite";

#[derive(Serialize, Deserialize)]
pub(crate) struct Maintain {
    agenda: Agenda,
    /// Those that are finished.
    rewrites: Vec<Rewritten>,
    step: Step,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    /// The old fragments of each task.
    Compacting(Vec<Vec<u32>>),
    /// The new fragments have their ids. There are no builds if no index has work.
    Indexing {
        preview: Uuid,
        builds: Option<Several>,
    },
    DryRun,
}

#[boxed_async]
impl Job for Maintain {
    type Request = Maintenance;
    type Outcome = Maintained;

    fn at_start(request: Maintenance, nth: u32) -> Maintenance {
        request.at_start(nth)
    }

    async fn start(context: &Context, request: Maintenance) -> Result<(Self, Schedule)> {
        let table = context.table();
        let (agenda, work) = table.reporting(agenda::draw_up(context, &request)).await?;
        let at = |step| Self {
            agenda: agenda.clone(),
            rewrites: work.done.clone(),
            step,
        };
        if request.dry_run {
            return Ok((at(Step::DryRun), Schedule::last(Stage::Commit)));
        }
        let keeps_all = request.indexes.is_none();
        let tidy = leftovers::remove_idle_builds(table, &agenda, keeps_all);
        table.reporting(tidy).await?;
        if work.groups.is_empty() {
            return Box::pin(Self::indexing(context, agenda, work.done)).await;
        }
        let schedule = Schedule {
            resumed_tasks: work.done.len(),
            ..Schedule::of(Stage::Compact, "compact", 0..work.groups.len())
        };
        Ok((at(Step::Compacting(work.groups.clone())), schedule))
    }

    async fn split(
        &self,
        context: &Context,
        split: usize,
    ) -> Result<BoxStream<'static, Result<Block>>> {
        let (context, builds) = self.builds(context)?;
        builds.ok_or_else(out_of_turn)?.split(&context, split).await
    }

    async fn run(
        &self,
        context: &Context,
        task: Task,
        blocks: Option<&Exchange>,
    ) -> Result<Vec<u8>> {
        if let Step::Compacting(groups) = &self.step {
            let group = groups.get(task.number).ok_or_else(out_of_turn)?;
            let rewritten = context.table().reporting(self.compact(context, group));
            let result = Tagged::new(self.agenda.id, task.number, rewritten.await?);
            return document::encode(RESULT, &result);
        }
        let (context, builds) = self.builds(context)?;
        let builds = builds.ok_or_else(out_of_turn)?;
        builds.run(&context, task, blocks).await
    }

    async fn advance(&self, context: &Context, results: Vec<Vec<u8>>) -> Result<(Self, Schedule)> {
        let (agenda, mut rewrites) = (self.agenda.clone(), self.rewrites.clone());
        match &self.step {
            Step::Compacting(groups) => {
                let results = results.iter().map(|bytes| document::decode(RESULT, bytes));
                let results = results.collect::<Result<Vec<Tagged<Rewritten>>>>()?;
                rewrites.extend(in_order(agenda.id, groups.len(), results.into_iter())?);
                Box::pin(Self::indexing(context, agenda, rewrites)).await
            }
            Step::Indexing { preview, .. } => {
                let (context, builds) = self.builds(context)?;
                let next = builds.ok_or_else(out_of_turn)?.advance(&context, results);
                let next = next.await.map_err(as_stale)?;
                Ok(Self::building(agenda, rewrites, *preview, Some(next)))
            }
            Step::DryRun => Err(out_of_turn()),
        }
    }

    async fn finish(&self, context: &Context) -> Result<Maintained> {
        let (table, settings) = (context.table(), &self.agenda.settings);
        let mut report = match self.step {
            Step::DryRun => self.agenda.forecast.clone(),
            _ => self.report(Box::pin(self.commit(context)).await.map_err(as_stale)?),
        };
        if let Some(age) = settings.keep_versions {
            let remove = table.reporting(cleanup::remove_versions(table, age, report.dry_run));
            let failed = |error: Error| error.at("all is done but the removal of old versions");
            report.cleanup = remove.await.map_err(failed)?;
        }
        Ok(report)
    }
}

impl Maintain {
    /// Reads the version that was looked at or, if that was cleaned up, the latest.
    async fn compact(&self, context: &Context, group: &[u32]) -> Result<Rewritten> {
        let (table, agenda) = (context.table(), &self.agenda);
        table.check_is(&agenda.table)?;
        let open = Box::pin(async {
            match table.version(agenda.version).await? {
                Some(dataset) => Ok(dataset),
                None => table.latest().await,
            }
        });
        let dataset = table.pinned(agenda.id, open).await?;
        let journal = receipts::open(&dataset, agenda.settings.journal).await?;
        let write = rewrite(context, &dataset, group, &agenda.settings.compaction);
        let written = journal.while_beating(Box::pin(write)).await;
        let written = table.stale_if_gone(dataset.version_id(), written).await?;
        journal.write(&entry(RECEIPT, &written), &written).await?;
        Ok(written)
    }

    /// The first round after the rewrites. Those that no longer hold are left out at once.
    async fn indexing(
        context: &Context,
        mut agenda: Agenda,
        mut rewrites: Vec<Rewritten>,
    ) -> Result<(Self, Schedule)> {
        let table = context.table();
        let settle = async {
            let latest = table.latest().await?;
            let carried = deletions::carried(&latest, &rewrites, &RoaringBitmap::new()).await?;
            let mut holds = carried.into_iter();
            let skipped = &mut agenda.forecast.compaction.fragments_skipped;
            rewrites.retain(|rewritten| {
                let holds = holds.next().flatten().is_some();
                *skipped += if holds { 0 } else { rewritten.sources.len() };
                holds
            });
            rewrites.sort_by_key(|rewritten| rewritten.sources.first().map(|source| source.id));
            if rewrites.is_empty() {
                return Ok(());
            }
            let journal = receipts::open(&latest, agenda.settings.journal).await?;
            let builds = agenda.busy_journals.clone();
            receipts::assign_ids(table, &latest, &journal, &mut rewrites, builds).await
        };
        table.reporting(settle).await?;

        let (preview, requests) = (Uuid::new_v4(), requests(&agenda.orders, &rewrites));
        let mut builds = None;
        if !requests.is_empty() {
            let context = previewing(context, preview, &rewrites);
            builds = Some(Several::of(&context, requests).await.map_err(as_stale)?);
        }
        Ok(Self::building(agenda, rewrites, preview, builds))
    }

    fn building(
        agenda: Agenda,
        rewrites: Vec<Rewritten>,
        preview: Uuid,
        round: Option<(Several, Schedule)>,
    ) -> (Self, Schedule) {
        let (builds, schedule) = round.unzip();
        let job = Self {
            agenda,
            rewrites,
            step: Step::Indexing { preview, builds },
        };
        let schedule = schedule.filter(|schedule| !schedule.is_last);
        (job, schedule.unwrap_or(Schedule::last(Stage::Commit)))
    }

    /// The builds, and the context that they run in.
    fn builds(&self, context: &Context) -> Result<(Context, Option<&Several>)> {
        let Step::Indexing { preview, builds } = &self.step else {
            return Err(out_of_turn());
        };
        let context = previewing(context, *preview, &self.rewrites);
        Ok((context, builds.as_ref()))
    }

    async fn commit(&self, context: &Context) -> Result<Option<Landed>> {
        let (table, agenda) = (context.table(), &self.agenda);
        let (preview, builds) = self.builds(context)?;
        let saved = match builds {
            Some(builds) => builds.finish(&preview).await?,
            None => Vec::new(),
        };
        let preview = &preview;
        let landed = conceding(preview, saved, |saved| async move {
            let commit = commit(context, preview, agenda, &self.rewrites, &saved);
            table.reporting(commit).await
        });
        let landed = landed.await?;
        let tidy = async {
            let latest = table.latest().await?;
            let settings = &agenda.settings;
            let before_yielding = settings.yields.then(|| settings.other_journal());
            for id in before_yielding.into_iter().chain([settings.journal]) {
                leftovers::remove(table, &latest, &receipts::open(&latest, id).await?).await?;
            }
            Ok(())
        };
        if let Err(error) = table.reporting(tidy).await {
            log::warn!("the compaction's working files remain until the next run: {error}");
        }
        Ok(landed)
    }

    /// The forecast, corrected by what was done.
    fn report(&self, landed: Option<Landed>) -> Maintained {
        let mut report = self.agenda.forecast.clone();
        let mut compaction = Compacted {
            fragments_skipped: report.compaction.fragments_skipped,
            ..Compacted::default()
        };
        (self.rewrites.iter()).for_each(|rewritten| compaction.add(&rewritten.counts));
        report.set_compaction(compaction);
        report.changed = landed.is_some();
        report.version = landed.as_ref().map_or(report.version, |it| it.version);
        let built = landed.map(|it| it.indexes).unwrap_or_default();
        for index in (report.indexes.iter_mut()).filter(|index| index.segments_added > 0) {
            match built.iter().find(|it| it.name == index.name) {
                Some(built) => {
                    index.segments_added = built.segments.len();
                    (index.rows, index.bytes_written) = (built.rows, built.size_bytes);
                }
                None => index.skip("the table has too few rows to build it from".into()),
            }
        }
        report
    }
}

fn previewing(context: &Context, id: Uuid, rewrites: &[Rewritten]) -> Context {
    if rewrites.is_empty() {
        return context.clone();
    }
    context.previewing(Preview {
        id,
        removed: rewrites.iter().flat_map(Rewritten::source_ids).collect(),
        added: (rewrites.iter().flat_map(|it| it.fragments.clone())).collect(),
    })
}

/// The orders, with the new fragments in the place of the old.
fn requests(orders: &[(String, Order)], rewrites: &[Rewritten]) -> Vec<PlanRequest> {
    let mut successors: HashMap<u32, Vec<u32>> = HashMap::new();
    for rewritten in rewrites {
        let mut new = Vec::from_iter(rewritten.new_ids());
        for source in &rewritten.sources {
            successors.insert(source.id, std::mem::take(&mut new));
        }
    }
    let request = |(name, order): &(String, Order)| {
        let mut order = order.clone();
        for group in &mut order.groups {
            let now = |id: &u32| successors.get(id).cloned().unwrap_or_else(|| vec![*id]);
            *group = group.iter().flat_map(now).collect();
        }
        PlanRequest {
            order: Some(order),
            ..PlanRequest::new(Request::Optimize(Upkeep::new(name)))
        }
    };
    orders.iter().map(request).collect()
}

/// A dropped index or column ends a build. For the whole table it is a reason to look again.
fn as_stale(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Conflict | ErrorKind::NotFound => error.with_kind(ErrorKind::Stale),
        _ => error,
    }
}
