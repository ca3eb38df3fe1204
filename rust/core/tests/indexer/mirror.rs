//! A job that upserts [`events`] by their `id`, and the rows that its table must have.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{Field, Int64Type, Schema, SchemaRef};
use lance::Dataset;
use lance_indexer::DistributedIndexBuilder;
use lance_indexer::write::{self, Append, FragmentWriter, Match, Outcome, Ticket, Written};
use uuid::Uuid;

use crate::events::{self, ROWS};
use crate::table::{Store, Table};

/// An `id`, with what is added to it for its values. Without that, it is deleted.
pub type Change = (i64, Option<i64>);

pub fn upserts(ids: impl IntoIterator<Item = i64>, shift: i64) -> Vec<Change> {
    ids.into_iter().map(|id| (id, Some(shift))).collect()
}

pub fn deletes(ids: impl IntoIterator<Item = i64>) -> Vec<Change> {
    ids.into_iter().map(|id| (id, None)).collect()
}

pub fn with_key(schema: &Schema, key: &[&str]) -> SchemaRef {
    let field = |field: &Arc<Field>| match key.iter().position(|name| name == field.name()) {
        None => Field::clone(field),
        Some(nth) => {
            let name = "lance-schema:unenforced-primary-key:position".to_string();
            let position = HashMap::from([(name, (nth + 1).to_string())]);
            Field::new(field.name(), field.data_type().clone(), false).with_metadata(position)
        }
    };
    Arc::new(Schema::new(Vec::from_iter(
        schema.fields().iter().map(field),
    )))
}

pub fn keyed(rows: &RecordBatch, key: &[&str]) -> RecordBatch {
    RecordBatch::try_new(with_key(&rows.schema(), key), rows.columns().to_vec()).unwrap()
}

/// The `x` of each `id`.
#[derive(Debug, Clone, PartialEq)]
pub struct Model(pub BTreeMap<i64, i64>);

impl Model {
    pub fn of(rows: i64) -> Self {
        Self((0..rows).map(|id| (id, id)).collect())
    }

    pub fn apply(&mut self, changes: &[Change]) {
        for (id, shift) in changes {
            match shift {
                Some(shift) => self.0.insert(*id, id + shift),
                None => self.0.remove(id),
            };
        }
    }

    pub async fn assert_in(&self, dataset: &Dataset) {
        let mut scan = dataset.scan();
        scan.project(&["id", "x"]).unwrap();
        let rows = Box::pin(scan.try_into_batch()).await.unwrap();
        let column = |name: &str| rows[name].as_primitive::<Int64Type>().values().to_vec();
        let mut found = Vec::from_iter(column("id").into_iter().zip(column("x")));
        found.sort_unstable();
        let version = dataset.version_id();
        assert_eq!(found, Vec::from_iter(self.0.clone()), "version {version}");
        assert_eq!(dataset.count_rows(None).await.unwrap(), found.len());
    }
}

/// An append, with the changes that it makes.
#[derive(Clone)]
pub struct Pending {
    pub append: Append,
    pub changes: Vec<Change>,
}

pub struct Job {
    pub builder: DistributedIndexBuilder,
    key: &'static [&'static str],
    ticket: Ticket,
}

impl Job {
    pub async fn start(table: &Table, key: &'static [&'static str]) -> Self {
        let (builder, schema) = (table.builder(), events::rows([], 0).schema());
        let prepare = write::create_if_missing(builder.context(), with_key(&schema, key));
        prepare.await.unwrap();
        let (series, number) = (Uuid::new_v4(), 0);
        Self {
            ticket: Ticket { series, number },
            builder,
            key,
        }
    }

    /// Writes a part for each list of changes.
    pub async fn checkpoint(&mut self, writers: &[Vec<Change>]) -> Pending {
        let mut parts = Vec::new();
        for changes in writers {
            parts.push(Box::pin(self.part(changes)).await);
        }
        self.ticket.number += 1;
        let append = Append {
            ticket: self.ticket,
            checkpoint: None,
            parts,
        };
        let changes = writers.concat();
        Pending { append, changes }
    }

    /// The deletions reach the writer between two of its batches, whatever their places.
    async fn part(&self, changes: &[Change]) -> Written {
        let (mut rows, mut deleted, mut rows_before) = (Vec::new(), Vec::new(), Vec::new());
        for (id, shift) in changes {
            match shift {
                Some(shift) => rows.push(keyed(&events::rows([*id], *shift), self.key)),
                None => {
                    deleted.push(*id);
                    rows_before.push(rows.len() as u64);
                }
            }
        }
        let deleted = keyed(&events::rows(deleted, 0), self.key);
        let schema = deleted.schema();
        let writer = FragmentWriter::start(self.builder.context(), schema.clone()).await;
        let mut writer = writer.unwrap();
        let (first, second) = rows.split_at(rows.len() / 2);
        let batch = |rows: &[RecordBatch]| concat_batches(&schema, rows).unwrap();
        writer.write(&batch(first)).await.unwrap();
        writer.delete(&deleted, &rows_before).unwrap();
        writer.write(&batch(second)).await.unwrap();
        Written::decode(&writer.finish().await.unwrap().encode().unwrap()).unwrap()
    }

    pub async fn commit(&self, pending: &Pending) -> Outcome {
        let commit = write::commit(self.builder.context(), &pending.append, Match::NotAhead);
        commit.await.unwrap()
    }
}

/// A table of events with an index on the key, its job and its model.
pub struct Mirror {
    pub table: Table,
    pub job: Job,
    pub model: Model,
}

impl Mirror {
    pub async fn new(store: Store, stable_row_ids: bool) -> Self {
        Self::of(Table::of_events(store, stable_row_ids).await, ROWS, &["id"]).await
    }

    pub async fn of(table: Table, rows: i64, key: &'static [&'static str]) -> Self {
        let job = Job::start(&table, key).await;
        let schema = with_key(&events::rows([], 0).schema(), key);
        let indexes = write::key_indexes(job.builder.context(), schema, &[]).await;
        for index in indexes.unwrap() {
            job.builder.execute(index).await.unwrap();
        }
        let model = Model::of(rows);
        Self { table, job, model }
    }

    pub async fn with_indexes(self) -> Self {
        for (_, index) in events::indexes() {
            self.job.builder.execute(index).await.unwrap();
        }
        self
    }

    /// Requires that it makes one version, which has the model's rows.
    pub async fn commit(&mut self, pending: &Pending) {
        let before = self.table.open().await.version_id();
        assert_eq!(self.job.commit(pending).await, Outcome::Committed);
        self.model.apply(&pending.changes);
        let latest = self.table.open().await;
        assert_eq!(latest.version_id(), before + 1);
        self.model.assert_in(&latest).await;
    }

    pub async fn change(&mut self, changes: Vec<Change>) {
        let pending = self.job.checkpoint(&[changes]).await;
        self.commit(&pending).await;
    }

    pub async fn assert_answers(&self) {
        let latest = self.table.open().await;
        self.model.assert_in(&latest).await;
        for (column, _) in events::indexes() {
            events::assert_answers_in(&latest, column).await;
        }
    }
}
