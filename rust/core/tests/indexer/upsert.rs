//! Upserts and deletes by key: what a commit does, what it reads, and which keys are refused.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, SchemaRef, TimeUnit};
use lance::dataset::{MergeInsertBuilder, WhenMatched, WriteParams};
use lance_file::version::LanceFileVersion;
use lance_indexer::ErrorKind::InvalidInput;
use lance_indexer::write::{self, Append, FragmentWriter, Match, Outcome, Setup, Ticket, Written};
use lance_indexer::{DistributedIndexBuilder, IndexConfig, Result};
use serde_json::json;
use uuid::Uuid;

use crate::actor::{Actor, Reply, Verb};
use crate::events::Change::*;
use crate::events::{self, ROWS, SHIFT};
use crate::mirror::{Job, Mirror, Model, Pending, deletes, keyed, upserts, with_key};
use crate::table::{Store, Table, assert_refused, batch};

async fn commit(table: &Table, part: Written) {
    let (series, number) = (Uuid::new_v4(), 1);
    let append = Append {
        ticket: Ticket { series, number },
        checkpoint: None,
        parts: vec![part],
    };
    let outcome = write::commit(table.builder().context(), &append, Match::NotAhead).await;
    assert_eq!(outcome.unwrap(), Outcome::Committed);
}

fn committer(mirror: &Mirror, pending: &Pending) -> Actor<Result<Outcome>> {
    let (table, append) = (&mirror.table, pending.append.clone());
    let run = |it: DistributedIndexBuilder| async move {
        write::commit(it.context(), &append, Match::NotAhead).await
    };
    let ages = Arc::new(|_: &str| Duration::ZERO);
    Actor::start(table.builder(), table.objects(), ages, run)
}

async fn check(table: &Table, rows: SchemaRef) -> Result<()> {
    write::check(table.builder().context(), rows, &[], &Setup::default()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_change_wins_and_every_index_answers_with_it_at_once() {
    for stable_row_ids in [false, true] {
        let mut mirror = Mirror::new(Store::Disk, stable_row_ids)
            .await
            .with_indexes()
            .await;
        let first = [
            upserts(0..70, 1),
            deletes(5..15),
            upserts(8..62, SHIFT),
            deletes([60, 900]),
        ];
        let second = [deletes([20]), upserts([6, 21, ROWS], 2)];
        let pending = mirror
            .job
            .checkpoint(&[first.concat(), second.concat()])
            .await;
        mirror.commit(&pending).await;
        mirror.assert_answers().await;

        mirror.change(deletes([10, 100])).await;
        mirror.change(deletes([10])).await;
        let version = mirror.table.open().await.version_id();
        assert_eq!(mirror.job.commit(&pending).await, Outcome::AlreadyCommitted);
        assert_eq!(mirror.table.open().await.version_id(), version);
        for (index, _) in events::indexes() {
            let refresh = crate::guard::refresh(index);
            mirror.job.builder.execute(refresh).await.unwrap();
        }
        mirror.assert_answers().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn whatever_happens_between_the_look_up_and_the_commit_each_key_stays_once() {
    let cases: [&[events::Change]; 7] = [
        &[Compact],
        &[CompactDeferred, CleanUp],
        &[UpdateOtherColumn(40, 60)],
        &[Append(ROWS, ROWS + 1)],
        &[Restore(3)],
        &[Restore(3), Delete(45, 46)],
        &[RewriteInPlace(40, 45, 0), Delete(50, 60), CleanUp],
    ];
    for (nth, meanwhile) in cases.into_iter().enumerate() {
        println!("{meanwhile:?}");
        let mut mirror = Mirror::new(Store::Memory, nth % 2 == 0).await;
        mirror.change(deletes(41..43)).await;
        let changes = [upserts(30..70, SHIFT), upserts([ROWS], SHIFT)];
        let pending = mirror.job.checkpoint(&changes).await;
        for change in meanwhile {
            change.apply(&mirror.table).await;
        }
        mirror.commit(&pending).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_reads_no_index_and_no_fragment_that_its_writers_have_seen() {
    let mut mirror = Mirror::new(Store::Memory, false).await;
    mirror.change(upserts(0..5, 1)).await;
    let seen = mirror.table.list("data");
    let earlier = mirror.job.checkpoint(&[upserts(0..60, 2)]).await;
    let pending = mirror.job.checkpoint(&[upserts(3..ROWS, 3)]).await;
    mirror.commit(&earlier).await;

    let outcome = committer(&mirror, &pending).finish_with(|request| {
        let is_read = |name: &str| request.is(Verb::Get, name);
        assert!(!is_read("_indices") && !seen.iter().any(|name| is_read(name)));
        Reply::Pass
    });

    assert_eq!(outcome.await.unwrap(), Outcome::Committed);
    mirror.model.apply(&pending.changes);
    mirror.model.assert_in(&mirror.table.open().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_is_overtaken_finds_the_new_rows_and_leaves_no_file_behind() {
    let mut mirror = Mirror::new(Store::Memory, true).await;
    let mut other = Job::start(&mirror.table, &["id"]).await;
    let changes = [upserts((0..ROWS).step_by(7), 9), deletes([0, 1])];
    let pending = other.checkpoint(&changes).await;
    let (mut commit, mut tries) = (committer(&mirror, &pending), 0);
    while let Some(request) = commit.next(0).await {
        tries += i64::from(request.is_commit());
        match tries {
            _ if !request.is_commit() => {}
            1 | 3 => mirror.change(upserts(0..30 * tries, tries)).await,
            2 => Compact.apply(&mirror.table).await,
            _ => {}
        }
        request.answer(Reply::Pass).await;
    }

    assert_eq!(commit.outcome.take().unwrap().unwrap(), Outcome::Committed);
    assert_eq!(tries, 4);
    mirror.model.apply(&pending.changes);
    CleanUp.apply(&mirror.table).await;
    let latest = mirror.table.open().await;
    mirror.model.assert_in(&latest).await;
    let named = latest.fragments().iter().flat_map(|it| &it.deletion_file);
    assert_eq!(mirror.table.list("_deletions").len(), named.count());
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_their_own_checkpoint_deletes_leave_no_file() {
    let mut mirror = Mirror::new(Store::Memory, false).await;
    let files = mirror.table.list("data");
    mirror
        .change([upserts(0..4, 1), deletes(0..4)].concat())
        .await;
    assert_eq!(mirror.table.list("data"), files);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_insert_that_began_before_an_upsert_does_not_repeat_its_key() {
    let mut mirror = Mirror::new(Store::Disk, false).await;
    let before = Arc::new(mirror.table.open().await);
    mirror.change(upserts([0, ROWS], 1)).await;

    let mut merge = MergeInsertBuilder::try_new(before, Vec::new()).unwrap();
    merge.when_matched(WhenMatched::UpdateAll).use_index(false);
    let rows = keyed(&events::rows([ROWS], 2), &["id"]);
    let source = RecordBatchIterator::new([Ok(rows.clone())], rows.schema());
    let merge = merge.try_build().unwrap().execute_reader(source);
    Box::pin(merge).await.unwrap();

    mirror.model.apply(&upserts([ROWS], 2));
    mirror.model.assert_in(&mirror.table.open().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_takes_up_a_key_of_several_columns_and_a_change_ends_its_duplicates() {
    let rows = |shops: Vec<&str>, ids: Vec<i64>, x: i64| {
        let x = Int64Array::from(vec![x; ids.len()]);
        let (ids, shops) = (Int64Array::from(ids), StringArray::from(shops));
        batch([
            ("id", Arc::new(ids)),
            ("x", Arc::new(x)),
            ("the shop", Arc::new(shops)),
        ])
    };
    let table = Table::new(
        rows(vec!["a", "a", "a", "b", "b"], vec![1, 1, 2, 1, 2], 0),
        2,
    )
    .await;
    let (builder, key) = (table.builder(), ["the shop", "id"]);
    let new = keyed(&rows(vec!["a"], vec![1], 7), &key);
    let context = builder.context();
    write::create_if_missing(context, new.schema())
        .await
        .unwrap();
    assert_eq!(
        write::summary(context).await.unwrap().key,
        ["the shop", "id"]
    );

    builder
        .execute(IndexConfig::new("mine", "id", "btree"))
        .await
        .unwrap();
    let indexes = write::key_indexes(context, new.schema(), &[])
        .await
        .unwrap();
    let names = Vec::from_iter(indexes.iter().map(|index| json!(index)["name"].clone()));
    assert_eq!(names, ["the shop_key", "mine"]);
    let declared = write::key_indexes(context, new.schema(), &indexes).await;
    assert!(declared.unwrap().is_empty());
    builder.execute(indexes[0].clone()).await.unwrap();

    let mut writer = FragmentWriter::start(context, new.schema()).await.unwrap();
    writer.write(&new).await.unwrap();
    writer.delete(&rows(vec!["b"], vec![2], 0), &[1]).unwrap();
    commit(&table, writer.finish().await.unwrap()).await;

    let found = table.open().await.scan().try_into_batch().await.unwrap();
    let column = |name: &str| found[name].as_primitive::<Int64Type>().values().to_vec();
    assert_eq!((column("id"), column("x")), (vec![2, 1, 1], vec![0, 0, 7]));
    assert_eq!(write::summary(context).await.unwrap().deleted_rows, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_of_each_type_are_found_from_the_first_row_of_a_table_of_any_file_version() {
    use DataType::*;
    use LanceFileVersion::{Legacy, V2_0, V2_1, V2_2};
    let instant = |unit| Timestamp(unit, Some("+00:00".into()));
    let cases = [
        (Int32, Int32, Legacy),
        (Utf8, LargeUtf8, V2_0),
        (Binary, FixedSizeBinary(8), V2_1),
        (Decimal128(5, 2), Decimal128(20, 2), V2_2),
        (
            instant(TimeUnit::Millisecond),
            instant(TimeUnit::Nanosecond),
            V2_2,
        ),
        (Boolean, Boolean, V2_2),
    ];
    for (ours, theirs, version) in cases {
        println!("{ours} into {theirs}");
        let rows = |kind: &DataType, keys: Vec<i64>, x: Vec<i64>| {
            let keys = cast(&Int64Array::from(keys), kind).unwrap();
            keyed(
                &batch([("k", keys), ("x", Arc::new(Int64Array::from(x)))]),
                &["k"],
            )
        };
        let none = rows(&ours, vec![], vec![]);
        let stored = batch([("k", new_empty_array(&theirs)), ("x", none["x"].clone())]);
        let params = WriteParams {
            data_storage_version: Some(version),
            ..WriteParams::default()
        };
        let table = Table::with_params(stored, params).await;
        let builder = table.builder();
        write::create_if_missing(builder.context(), none.schema())
            .await
            .unwrap();

        for (round, wanted) in [vec![2, 3], vec![2, 13], vec![23]].into_iter().enumerate() {
            let mut writer = FragmentWriter::start(builder.context(), none.schema())
                .await
                .unwrap();
            let x = 10 * round as i64;
            if round == 0 {
                writer
                    .write(&rows(&ours, vec![1, 0], vec![1, 2]))
                    .await
                    .unwrap();
            } else if round == 2 {
                builder
                    .execute(IndexConfig::new("k", "k", "btree"))
                    .await
                    .unwrap();
                writer.delete(&rows(&ours, vec![0], vec![0]), &[0]).unwrap();
            }
            writer
                .write(&rows(&ours, vec![1], vec![x + 3]))
                .await
                .unwrap();
            commit(&table, writer.finish().await.unwrap()).await;

            let found = table.open().await.scan().try_into_batch().await.unwrap();
            assert_eq!(
                found["x"].as_primitive::<Int64Type>().values().to_vec(),
                wanted
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_is_null_cannot_be_indexed_or_is_not_the_tables_is_refused_by_name() {
    let ids = Int64Array::from(vec![Some(1), None]);
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some(1)]); 2]);
    let rows = batch([
        ("id", Arc::new(ids)),
        ("name", Arc::new(StringArray::from(vec!["a", "b"]))),
        ("price", Arc::new(Float64Array::from(vec![0.0, -0.0]))),
        ("tags", Arc::new(lists)),
    ]);
    let (table, schema) = (Table::new(rows.clone(), 10).await, rows.schema());
    let builder = table.builder();
    for (column, cause) in [("id", "null in 1"), ("price", "floating"), ("tags", "List")] {
        let job = with_key(&schema, &[column]);
        assert_refused(
            check(&table, job.clone()).await,
            InvalidInput,
            &[column, cause],
        );
        let prepared = write::create_if_missing(builder.context(), job).await;
        assert_refused(prepared, InvalidInput, &[column, cause]);
    }
    assert_eq!(table.open().await.version_id(), 1);

    let job = with_key(&schema, &["name"]);
    write::create_if_missing(builder.context(), job.clone())
        .await
        .unwrap();
    let other = with_key(&schema, &["name", "id"]);
    assert_refused(
        check(&table, other).await,
        InvalidInput,
        &["(name)", "(name, id)"],
    );
    let unkeyed = RecordBatch::try_from_iter([("name", rows["name"].clone())]).unwrap();
    assert_refused(
        check(&table, unkeyed.schema()).await,
        InvalidInput,
        &["(name)", "none"],
    );
    let appender = FragmentWriter::start(builder.context(), unkeyed.schema()).await;
    assert_refused(appender, InvalidInput, &["(name)", "none"]);

    let mut writer = FragmentWriter::start(builder.context(), job).await.unwrap();
    let null = batch([("name", Arc::new(StringArray::new_null(1)))]);
    assert_refused(writer.delete(&null, &[0]), InvalidInput, &["name is null"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stored_upsert_of_version_1_still_commits() {
    let changes = [upserts([1, 6, 1, 12], SHIFT), deletes([6, 7])].concat();
    let table = Table::frozen("pending-upsert.lance");
    let stored = std::fs::read(table.path("part.json")).unwrap();

    commit(&table, Written::decode(&stored).unwrap()).await;

    let mut model = Model::of(10);
    model.apply(&changes);
    model.assert_in(&table.open().await).await;
}
