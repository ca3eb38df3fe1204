//! Builds, commits and cleans, with their store requests interleaved by a seed, and with crashes.
//!
//! `LANCE_INDEXER_SEEDS` gives a number of seeds, or a range such as `5000..10000`. A seed fixes the
//! actors and whose turn it is. UUIDs stay random, so a failure also prints the requests.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::Int64Array;
use futures::TryStreamExt;
use lance::dataset::WriteParams;
use lance::dataset::builder::DatasetBuilder;
use lance::session::Session;
use lance_indexer::ErrorKind::{AlreadyExists, Conflict, InvalidInput, NotFound, Stale};
use lance_indexer::{Committed, DistributedIndexBuilder, IndexConfig, Result, SavedBuild};
use lance_io::object_store::ObjectStoreRegistry;
use lance_table::io::manifest::read_manifest_indexes;
use object_store::memory::InMemory;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use uuid::Uuid;

use crate::actor::{Actor, Reply, Request, Verb, serve};
use crate::stages::prepare;
use crate::table::{Store, Table, batch};

const DEFAULT_SEEDS: u64 = 1000;
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Role {
    Build,
    CommitSaved,
    Clean,
    Drop,
    /// Takes a version from under the others.
    BuildOther,
}

/// A table with a saved build, and the request that made it.
struct Start {
    uri: String,
    objects: InMemory,
    config: IndexConfig,
    saved: SavedBuild,
}

async fn starts() -> Vec<Start> {
    let rows = batch([("x", Arc::new(Int64Array::from_iter_values(0..4)) as _)]);
    let params = WriteParams {
        max_rows_per_file: 2,
        ..WriteParams::default()
    };
    let table = Table::on(Store::Memory, rows, params).await;
    let create = IndexConfig::new("x", "x", "btree");
    let replace = create.clone().replace(true);
    let mut starts = Vec::new();
    for config in [
        create,
        replace.clone().option("build_partitions", 2),
        replace.clone().option("num_segments", 2),
        replace.index_uuid(Uuid::from_u128(7)),
        // Its one partition becomes the segment, in the same folder.
        IndexConfig::new("x", "x", "bitmap")
            .replace(true)
            .option("build_partitions", 1),
    ] {
        let (from, objects) = (table.objects(), Arc::new(InMemory::new()));
        for file in files(&from).await {
            let bytes = from
                .get(&file.location)
                .await
                .unwrap()
                .bytes()
                .await
                .unwrap();
            objects.put(&file.location, bytes.into()).await.unwrap();
        }
        let builder = DistributedIndexBuilder::new(&table.uri).workers(1);
        serve(builder.object_stores(), objects.clone());
        starts.push(Start {
            uri: table.uri.clone(),
            saved: prepare(&builder, config.clone()).await,
            objects: objects.fork(),
            config,
        });
    }
    starts
}

async fn files(objects: &dyn ObjectStore) -> Vec<ObjectMeta> {
    objects.list(None).try_collect().await.unwrap()
}

/// Who last wrote each file, and who is alive. To `clean` every build looks abandoned: a living
/// actor's files seem an hour old, and all others two days.
#[derive(Default)]
struct Writers {
    of_file: HashMap<String, usize>,
    alive: HashSet<usize>,
}

struct Run<'a> {
    start: &'a Start,
    objects: Arc<InMemory>,
    writers: Arc<Mutex<Writers>>,
    trace: Vec<String>,
    races: BTreeSet<&'static str>,
}

impl Run<'_> {
    fn actor(&self, role: Role) -> Actor<Result<Option<Committed>>> {
        let writers = self.writers.clone();
        let ages = Arc::new(move |path: &str| {
            let writers = writers.lock().unwrap();
            match writers.of_file.get(path) {
                Some(writer) if writers.alive.contains(writer) => HOUR,
                _ => 48 * HOUR,
            }
        });
        let (config, saved) = (self.start.config.clone(), self.start.saved.clone());
        let other = IndexConfig::new("other", "x", "btree")
            .replace(true)
            .train(false);
        let builder = DistributedIndexBuilder::new(&self.start.uri).workers(1);
        Actor::start(builder, self.objects.clone(), ages, |it| async move {
            match role {
                Role::Build => it.execute(config).await.map(Some),
                Role::BuildOther => it.execute(other).await.map(Some),
                Role::CommitSaved => it
                    .commit_index(&saved.plan, &saved.segments)
                    .await
                    .map(Some),
                Role::Clean => it.clean(Duration::ZERO, false).await.map(|_| None),
                Role::Drop => it.drop_index("x").await.map(|()| None),
            }
        })
    }

    /// With `is_atomic` off, the store lets a second decision replace the first.
    async fn interleave(&mut self, random: &mut StdRng, is_atomic: bool) -> Result<(), String> {
        use Role::*;
        let mut roles = vec![*[Build, CommitSaved].choose(random).unwrap()];
        for _ in 0..random.random_range(1..=2) {
            let all = [
                Build,
                Build,
                CommitSaved,
                CommitSaved,
                Clean,
                Clean,
                Clean,
                Drop,
                BuildOther,
            ];
            roles.push(*all.choose(random).unwrap());
        }
        let mut actors = Vec::new();
        for (id, role) in roles.into_iter().enumerate() {
            self.writers.lock().unwrap().alive.insert(id);
            actors.push((id, role, self.actor(role)));
        }
        // Races need long stalls at the right request as much as they need fine interleaving.
        let stall = *[0.1, 0.25, 0.5].choose(random).unwrap();
        let switch = *[0.0, 0.02, 0.3].choose(random).unwrap();
        let crash = *[0.0, 0.03, 0.15].choose(random).unwrap();
        let longest_stall = *[0, 40, 200].choose(random).unwrap();
        let mut undisturbed = 0_u32;
        let mut held: HashMap<usize, Request> = HashMap::new();
        let mut turn = random.random_range(0..actors.len());
        while !actors.is_empty() {
            turn %= actors.len();
            let (id, role, actor) = &mut actors[turn];
            let (id, role) = (*id, *role);
            let (pick, was_held) = (random.random::<u16>().into(), held.contains_key(&id));
            let request = match held.remove(&id) {
                Some(request) => Some(request),
                None => actor.next(pick).await,
            };
            let Some(request) = request else {
                let outcome = actor.outcome.take().unwrap();
                self.trace.push(format!("{id} {role:?} ends: {outcome:?}"));
                self.writers.lock().unwrap().alive.remove(&id);
                actors.remove(turn);
                self.check_outcome(role, outcome).await?;
                continue;
            };
            let is_critical = request.is_commit()
                || ["decision-", "reserved-"]
                    .iter()
                    .any(|it| request.path.contains(it))
                || (request.verb != Verb::Get && request.path.contains("_indices"));
            undisturbed = undisturbed.saturating_sub(1);
            let may_stall = !was_held && undisturbed == 0;
            if may_stall && random.random_bool(if is_critical { stall } else { switch }) {
                held.insert(id, request);
                turn += random.random_range(1..actors.len().max(2));
                undisturbed = random.random_range(0..=longest_stall);
            } else if random.random_bool(if is_critical { crash } else { crash / 20.0 }) {
                self.trace.push(format!("{id} {role:?} crashes"));
                self.writers.lock().unwrap().alive.remove(&id);
                actors.remove(turn);
            } else {
                let reply = match request.verb {
                    Verb::Create if !is_atomic && !request.is_commit() => Reply::Overwrite,
                    Verb::Create if random.random_bool(0.05) => Reply::Repeat,
                    _ => Reply::Pass,
                };
                self.pass(id, role, request, reply).await;
            }
        }
        Ok(())
    }

    async fn pass(&mut self, id: usize, role: Role, request: Request, reply: Reply) {
        let (verb, path) = (request.verb, request.path.clone());
        self.trace
            .push(format!("{id} {role:?} {verb:?} {path} {reply:?}"));
        if matches!(verb, Verb::Put | Verb::Create | Verb::Copy) {
            self.note_races(role, &request).await;
            self.writers.lock().unwrap().of_file.insert(path, id);
        }
        request.answer(reply).await;
    }

    /// Names the race that a write is part of, if any.
    async fn note_races(&mut self, role: Role, request: &Request) {
        let files = files(self.objects.as_ref()).await;
        let exists = |part: &str| files.iter().any(|it| it.location.as_ref().contains(part));
        let after = |part: &str| Some(&request.path.split_once(part)?.1[..36]);
        let decided = after("decision-");
        let written = after("_indices/");
        let races = [
            (
                "two decide on one folder",
                decided.is_some() && exists(&request.path),
            ),
            (
                "a lost claim opens the next turn",
                decided.is_some() && !request.path.ends_with("-0.json"),
            ),
            (
                "a decision comes after its marker went",
                decided.is_some_and(|it| !exists(&format!("attempt-{it}"))),
            ),
            (
                "a task writes into a discarded folder",
                written.is_some_and(|it| exists(&format!("decision-{it}"))),
            ),
            (
                "clean fences a claim",
                role == Role::Clean && request.is_commit(),
            ),
            (
                "a manifest comes too late",
                request.is_commit() && exists(&request.path),
            ),
            (
                "two reserve one UUID",
                request.is(Verb::Put, "reserved-") && exists("reserved-"),
            ),
        ];
        let reached = races.into_iter().filter(|(_, is_reached)| *is_reached);
        self.races.extend(reached.map(|(race, _)| race));
    }

    async fn check_outcome(
        &mut self,
        role: Role,
        outcome: Result<Option<Committed>>,
    ) -> Result<(), String> {
        let error = match outcome {
            Ok(Some(committed)) if committed.changed => {
                let versions = self.whole_versions().await?;
                let made = &versions[&committed.version];
                let is_there = committed.segments.iter().all(|uuid| made.contains(uuid));
                return is_there
                    .then_some(())
                    .ok_or(format!("{committed:?} is not in the table"));
            }
            Ok(Some(_)) => {
                self.races.insert("another has committed the same build");
                return Ok(());
            }
            Ok(None) => return Ok(()),
            Err(error) => error,
        };
        let text = error.to_string();
        let is_plain = match (role, error.kind()) {
            (Role::Clean, _) => false,
            (Role::Drop, kind) => kind == NotFound && text.contains("no index 'x'"),
            (Role::Build, InvalidInput) => text.contains("is in use"),
            (_, kind) => matches!(kind, Stale | Conflict | AlreadyExists),
        };
        self.races.insert("a loser is refused");
        let is_plain = is_plain && !text.to_lowercase().contains("not found");
        is_plain
            .then_some(())
            .ok_or(format!("{role:?} failed with {error:?}"))
    }

    /// The segments of each version, as stock Lance reads them, if all have their files.
    async fn whole_versions(&self) -> Result<BTreeMap<u64, Vec<Uuid>>, String> {
        let registry = ObjectStoreRegistry::empty();
        serve(&registry, self.objects.clone());
        let session = Arc::new(Session::new(0, 0, Arc::new(registry)));
        let open = DatasetBuilder::from_uri(&self.start.uri).with_session(session);
        let latest = Box::pin(open.load()).await.unwrap();
        let store = latest.object_store(None).await.unwrap();
        let mut versions = BTreeMap::new();
        for version in 2..=latest.version_id() {
            let then = Box::pin(latest.checkout_version(version)).await.unwrap();
            let segments = read_manifest_indexes(&store, then.manifest_location(), then.manifest());
            let segments = segments.await.unwrap();
            for segment in &segments {
                for file in segment.files.as_ref().unwrap() {
                    let folder = latest.indices_dir().join(segment.uuid.to_string());
                    let path = folder.join(file.path.as_str());
                    if store.size(&path).await.ok() != Some(file.size_bytes) {
                        return Err(format!("version {version} has lost {path}"));
                    }
                }
            }
            versions.insert(version, segments.iter().map(|it| it.uuid).collect());
        }
        Ok(versions)
    }

    /// One clean must leave the committed segments, and nothing else.
    async fn check_clean(&mut self) -> Result<(), String> {
        self.whole_versions().await?;
        let clean = self.actor(Role::Clean).finish().await;
        clean.map_err(|error| format!("the last clean failed: {error}"))?;
        let committed = self.whole_versions().await?.into_values().flatten();
        let committed: Vec<String> = committed.map(|uuid| format!("_indices/{uuid}/")).collect();
        for file in files(self.objects.as_ref()).await {
            let path = file.location.as_ref();
            if path.contains("/_ind") && !committed.iter().any(|folder| path.contains(folder)) {
                return Err(format!("clean left {path}"));
            }
        }
        Ok(())
    }
}

/// The races that the seed reached, or else what went wrong and the requests before it.
async fn run(
    starts: &[Start],
    seed: u64,
    is_atomic: bool,
) -> Result<BTreeSet<&'static str>, String> {
    let mut random = StdRng::seed_from_u64(seed);
    let start = starts.choose(&mut random).unwrap();
    let mut run = Run {
        start,
        objects: Arc::new(start.objects.fork()),
        writers: Arc::default(),
        trace: Vec::new(),
        races: BTreeSet::new(),
    };
    let mut outcome = run.interleave(&mut random, is_atomic).await;
    if outcome.is_ok() {
        outcome = run.check_clean().await;
    }
    match outcome {
        Ok(()) => Ok(run.races),
        Err(fault) => Err(format!("{}\nseed {seed}: {fault}", run.trace.join("\n"))),
    }
}

fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("LANCE_INDEXER_SEEDS") else {
        return 0..DEFAULT_SEEDS;
    };
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    first.parse().unwrap()..end.parse().unwrap()
}

#[tokio::test]
async fn every_schedule_keeps_committed_files_and_leaves_the_rest_to_clean() {
    let starts = starts().await;
    let mut reached: BTreeMap<&str, usize> = BTreeMap::new();
    for seed in seeds() {
        let races = run(&starts, seed, true).await;
        for race in races.unwrap_or_else(|fault| panic!("{fault}")) {
            *reached.entry(race).or_default() += 1;
        }
    }
    println!("seeds that reached each race: {reached:#?}");
    let count = seeds().count() as u64;
    if count >= 10 * DEFAULT_SEEDS {
        assert_eq!(reached.len(), 9, "some race was never reached");
    } else if count >= DEFAULT_SEEDS {
        // About three seeds in a thousand reach it, so `commit` has a test that always does.
        reached.remove("a task writes into a discarded folder");
        assert_eq!(reached.len(), 8, "some race was never reached");
    }
}

#[tokio::test]
async fn the_schedules_catch_a_store_whose_decisions_are_not_atomic() {
    let starts = starts().await;
    for seed in 0..DEFAULT_SEEDS {
        if let Err(fault) = run(&starts, seed, false).await {
            let fault = fault.lines().last().unwrap();
            println!("{fault}");
            if fault.contains("has lost") {
                return;
            }
        }
    }
    panic!("no segment lost its files");
}
