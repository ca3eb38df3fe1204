//! A vector index built by several workers is the one that a single node builds from its model.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeListArray, Float32Array, ListArray, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Float32Type};
use lance::dataset::WriteParams;
use lance::index::DatasetIndexExt;
use lance_file::version::LanceFileVersion;
use lance_index::IndexType;
use lance_index::optimize::OptimizeOptions;
use lance_index::vector::VectorIndex;
use lance_index::vector::ivf::IvfBuildParams;
use lance_index::vector::quantizer::Quantizer;
use lance_indexer::{ErrorKind, Request, Upkeep};
use lance_linalg::distance::DistanceType;
use serde_json::json;

use crate::corpus::{INDEX, config, ids};
use crate::embeddings::{
    DIMENSION, KINDS, details, lance_params, nearest, opened, options, recall, rows, rows_of,
    vector, vectors, with_the_model_of,
};
use crate::table::{Table, assert_refused, batch};

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_answers_as_one_node_with_the_same_model() {
    let table = Table::new(rows(0..600), 100).await;
    table.delete("id % 7 = 0").await;
    for (kind, metric) in KINDS
        .iter()
        .flat_map(|k| ["l2", "cosine", "dot"].map(|m| (*k, m)))
    {
        table.create("vector", kind, &options(kind, metric)).await;
        table.assert_verified(INDEX).await;
        let (ours, our_recall) = (table.segments(INDEX).await, recall(&table, metric).await);
        assert_eq!(ours.len(), 1);

        // With so few rows the bounds of SQ come from all of them, and are the same too.
        let params = with_the_model_of(&table, kind, metric).await;
        (table.create_by_lance("vector", IndexType::Vector, &params)).await;

        assert_eq!(details(&ours[0]), details(&table.segments(INDEX).await[0]));
        let stock_recall = recall(&table, metric).await;
        let what = format!("{kind} with {metric}: {our_recall}, one node {stock_recall}");
        assert!(
            our_recall >= stock_recall - 0.021 && our_recall > 0.6,
            "{what}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn refresh_keeps_the_model_whoever_trained_it() {
    for (kind, ours) in KINDS
        .iter()
        .flat_map(|kind| [(*kind, true), (*kind, false)])
    {
        let table = Table::with_row_ids(rows(0..500), 100, ours).await;
        let metric = if kind.ends_with("pq") {
            "dot"
        } else {
            "cosine"
        };
        if ours {
            table.create("vector", kind, &options(kind, metric)).await;
        } else {
            let params = lance_params(kind, metric, IvfBuildParams::new(1));
            (table.create_by_lance("vector", IndexType::Vector, &params)).await;
        }
        table.append(rows(500..800)).await;

        table.refresh().await;

        let (segments, opened) = (table.segments(INDEX).await, opened(&table).await);
        assert_eq!(details(&segments[0]), details(&segments[1]), "{kind}");
        assert_eq!(
            opened[0].ivf_model().centroids,
            opened[1].ivf_model().centroids
        );
        table.assert_verified(INDEX).await;
        assert!(recall(&table, metric).await > 0.6, "{kind}");
        // Lance's merge keeps one model for the codes of both.
        let (mut dataset, both) = (table.open().await, OptimizeOptions::merge(2));
        dataset.optimize_indices(&both).await.unwrap();
        assert_eq!(table.segments(INDEX).await.len(), 1);
        table.assert_verified(INDEX).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn other_element_types_and_quantizer_options_find_the_row_itself() {
    let cases: [(_, _, _, &[_]); 10] = [
        (DataType::Float16, "ivf_flat", "l2", &[]),
        (
            DataType::Float16,
            "ivf_pq",
            "cosine",
            &[("num_sub_vectors", "8")],
        ),
        (DataType::Float16, "ivf_hnsw_sq", "l2", &[("m", "8")]),
        (DataType::Float64, "ivf_hnsw_flat", "cosine", &[]),
        (
            DataType::Float64,
            "ivf_rq",
            "l2",
            &[("rotation_type", "matrix")],
        ),
        (DataType::Float32, "ivf_rq", "l2", &[("num_bits", "1")]),
        (
            DataType::Float32,
            "ivf_pq",
            "l2",
            &[("num_bits", "4"), ("num_sub_vectors", "16")],
        ),
        (
            DataType::Float32,
            "ivf_sq",
            "l2",
            &[("streaming_sample_rate", "16")],
        ),
        (DataType::UInt8, "ivf_flat", "hamming", &[]),
        (DataType::UInt8, "ivf_hnsw_flat", "hamming", &[]),
    ];
    for ((element, kind, metric, more), count) in cases.iter().flat_map(|c| [(c, "1"), (c, "3")]) {
        let table = Table::new(rows_of(0..500, element), 100).await;
        let options = [
            ("metric", *metric),
            ("num_partitions", count),
            ("max_iters", "4"),
        ];
        table
            .create("vector", kind, &[&options, *more].concat())
            .await;
        table.append(rows_of(500..600, element)).await;
        table.refresh().await;

        table.assert_verified(INDEX).await;
        for row in [101, 550] {
            let query = vectors(row..row + 1, element).as_fixed_size_list().value(0);
            let found = nearest(&table.open().await, "vector", &query, metric, true).await;
            assert_eq!(found[0], row, "{kind} of {element}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nested_columns_and_multivectors_are_indexed() {
    let flat = vectors(300..900, &DataType::Float32);
    let item = Arc::new(Field::new("item", flat.data_type().clone(), true));
    let whole = (300..1200).map(|row| Some(vector(row).into_iter().map(Some)));
    let whole = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(whole, 16);
    let offsets = OffsetBuffer::from_lengths((0..600).map(|row| 1 + row % 2));
    let many: ArrayRef = Arc::new(ListArray::new(item, offsets, Arc::new(whole), None));
    let member = Arc::new(Field::new("Image vector", flat.data_type().clone(), true));
    let nested: ArrayRef = Arc::new(StructArray::from(vec![(member, flat)]));
    let table = Table::new(
        batch([("id", ids(0..600)), ("a", nested), ("many", many)]),
        150,
    )
    .await;

    for (column, row) in [("a.`Image vector`", 3), ("many", 2)] {
        (table.create(column, "ivf_sq", &options("ivf_sq", "cosine"))).await;
        table.assert_verified(INDEX).await;
        let query = Float32Array::from(vector(303));
        let found = nearest(&table.open().await, column, &query, "cosine", true).await;
        assert_eq!(found[0], row, "{column}");
        table.builder().drop_index(INDEX).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn vectors_without_a_distance_are_left_out() {
    let odd = [f32::NAN, f32::INFINITY, 0.0].map(|value| vec![value; DIMENSION]);
    let all = (0..40).map(|row| {
        if row < 30 {
            odd[row as usize / 10].clone()
        } else {
            vector(row)
        }
    });
    let all = all.map(|vector| Some(vector.into_iter().map(Some)));
    let all = Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(all, 16));
    let table = Table::new(batch([("id", ids(0..40)), ("vector", all)]), 10).await;
    for (kind, metric, held) in [("ivf_flat", "l2", 20), ("ivf_rq", "cosine", 10)] {
        table.create("vector", kind, &[("metric", metric)]).await;
        assert_eq!(opened(&table).await[0].num_rows(), held);
        table.assert_verified(INDEX).await;
    }

    table.append(rows(200..230)).await;
    table.refresh().await;
    table.assert_verified(INDEX).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_given_model_is_used_without_training() {
    let table = Table::new(rows(1..9), 4).await;
    let centroids: Vec<_> = (0..20).map(vector).collect();
    let codebook: Vec<_> = (0..256).flat_map(vector).collect();
    let (centroids_json, codebook_json) =
        (json!(centroids).to_string(), json!(codebook).to_string());
    let given = [
        ("ivf_centroids", &centroids_json[..]),
        ("pq_codebook", &codebook_json),
    ];
    table.create("vector", "ivf_pq", &given).await;

    let index = opened(&table).await.remove(0);
    let values = |rows: &FixedSizeListArray| {
        rows.values()
            .as_primitive::<Float32Type>()
            .values()
            .to_vec()
    };
    assert_eq!(
        values(index.ivf_model().centroids_array().unwrap()),
        centroids.concat()
    );
    assert!(
        matches!(index.quantizer(), Quantizer::Product(pq) if values(&pq.codebook) == codebook)
    );

    table
        .create("vector", "ivf_sq", &[("sq_bounds", "[-30, 40]")])
        .await;
    let index = opened(&table).await.remove(0);
    assert!(matches!(index.quantizer(), Quantizer::Scalar(sq) if sq.bounds() == (-30.0..40.0)));

    table.create("vector", "ivf_rq", &[]).await;
    let rotation = |index: &Arc<dyn VectorIndex>| index.quantizer().metadata(None).unwrap();
    let model = rotation(&opened(&table).await[0]);
    (table.create("vector", "ivf_rq", &[("rabitq_model", &model.to_string())])).await;
    assert_eq!(rotation(&opened(&table).await[0]), model);

    let untrained = config("vector", "ivf_pq", &given).train(false);
    let built = Box::pin(table.builder().execute(untrained)).await;
    assert_refused(built, ErrorKind::InvalidInput, &["given model"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn refresh_trains_an_empty_index_and_retraining_follows_the_size() {
    let table = Table::new(rows(300..700), 100).await;
    let empty = config("vector", "ivf_pq", &options("ivf_pq", "dot")).train(false);
    Box::pin(table.builder().execute(empty)).await.unwrap();
    table.assert_verified(INDEX).await;

    table.refresh().await;
    let trained = opened(&table).await;
    assert_eq!((trained.len(), trained[0].total_partitions()), (1, 3));
    assert_eq!(trained[0].metric_type(), DistanceType::Dot);

    let retrain = Upkeep::new(INDEX).option("retrain", true);
    let retrain = retrain
        .option("num_partitions", "auto")
        .option("target_partition_size", 80);
    (Box::pin(table.builder().execute(Request::Optimize(retrain))))
        .await
        .unwrap();
    assert_eq!(opened(&table).await[0].total_partitions(), 5);
    table.assert_verified(INDEX).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_columns_options_and_too_few_rows_are_refused_at_planning() {
    use ErrorKind::{InvalidInput, TooFewRows};
    let columns = [
        ("id", ids(0..100)),
        ("vector", vectors(0..100, &DataType::Float32)),
        ("bits", vectors(0..100, &DataType::UInt8)),
        ("small", vectors(0..100, &DataType::Int8)),
    ];
    let table = Table::new(batch(columns), 100).await;
    let default = ("max_iters", "4");
    for (kind, column, option, error, words) in [
        ("ivf_flat", "id", default, InvalidInput, "Int64"),
        ("ivf_pq", "small", default, InvalidInput, "int8"),
        ("ivf_sq", "bits", default, InvalidInput, "floats"),
        (
            "ivf_flat",
            "bits",
            ("metric", "l2"),
            InvalidInput,
            "use hamming",
        ),
        (
            "ivf_flat",
            "vector",
            ("metric", "hamming"),
            InvalidInput,
            "use l2",
        ),
        (
            "ivf_flat",
            "vector",
            ("num_partitons", "4"),
            InvalidInput,
            "'num_partitions'",
        ),
        (
            "ivf_flat",
            "vector",
            ("m", "8"),
            InvalidInput,
            "unknown option 'm'",
        ),
        (
            "ivf_flat",
            "vector",
            ("ivf_centroids", "[[1, 2]]"),
            InvalidInput,
            "16 numbers",
        ),
        (
            "ivf_pq",
            "vector",
            ("num_sub_vectors", "5"),
            InvalidInput,
            "divide the dimension 16",
        ),
        (
            "ivf_pq",
            "vector",
            ("num_bits", "6"),
            InvalidInput,
            "4 or 8",
        ),
        (
            "ivf_hnsw_sq",
            "vector",
            ("ef_construction", "3"),
            InvalidInput,
            "from 20",
        ),
        ("ivf_pq", "vector", default, TooFewRows, "at least 256"),
        (
            "ivf_flat",
            "vector",
            ("num_partitions", "95"),
            TooFewRows,
            "has 94",
        ),
    ] {
        let planned = table.builder().plan(config(column, kind, &[option])).await;
        assert_refused(planned, error, &[words]);
    }
}

/// When this fails, Lance has learnt to search them and the refusal can go.
#[tokio::test(flavor = "multi_thread")]
async fn lance_cannot_search_int8_vectors_through_an_index() {
    let table = Table::new(rows_of(300..700, &DataType::Int8), 400).await;
    let params = lance_params("ivf_pq", "l2", IvfBuildParams::new(1));
    (table.create_by_lance("vector", IndexType::Vector, &params)).await;

    let query = vectors(1..2, &DataType::Int8).as_fixed_size_list().value(0);
    let floats: ArrayRef = Arc::new(Float32Array::from(vector(1)));
    let mut scan = table.open().await.scan();
    assert!(scan.nearest("vector", &floats, 1).is_err());
    let found = Box::pin(scan.nearest("vector", &query, 1).unwrap().try_into_batch()).await;
    assert!(found.unwrap_err().to_string().contains("different types"));
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_finds_the_wrong_codes_of_segments_that_stock_lance_merged() {
    for (kind, metric) in [("ivf_sq", "l2"), ("ivf_pq", "dot")] {
        let table = Table::new(rows(300..700), 100).await;
        table.create("vector", kind, &options(kind, metric)).await;
        let params = with_the_model_of(&table, kind, metric).await;
        table.builder().drop_index(INDEX).await.unwrap();
        let mut segments = Vec::new();
        for fragments in [0..2, 2..4] {
            segments.push(
                (table.segment_by_lance("vector", IndexType::Vector, &params, fragments)).await,
            );
        }
        let merged = table
            .open()
            .await
            .merge_existing_index_segments(segments)
            .await;
        table.commit_unchecked(vec![merged.unwrap()]).await;

        table
            .assert_fault("codes that its model does not give")
            .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_finds_missing_rows_and_reports_recall() {
    let table = Table::new(rows(300..500), 100).await;
    table.create("vector", "ivf_flat", &[]).await;
    let notes = table.builder().verify(INDEX).await.unwrap().notes;
    assert!(
        notes.iter().any(|note| note.contains("recall@10 is 1.000")),
        "{notes:?}"
    );

    table.append(rows(501..504)).await;
    table.overstate_coverage().await;
    table.assert_fault("lacks 3 rows").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_finds_a_dead_fragment_that_nothing_masks() {
    for stable in [false, true] {
        let table = Table::with_row_ids(rows(300..500), 100, stable).await;
        table.create("vector", "ivf_flat", &[]).await;
        table.delete("id < 400").await;
        table.assert_verified(INDEX).await;

        let mut segments = table.segments(INDEX).await;
        segments[0].fragment_bitmap = Some([1].into());
        table.commit_unchecked(segments).await;
        table.assert_fault("rows that have left the table").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn options_past_their_limits_are_refused_with_the_limit() {
    let wide = (0..10).map(|_| Some(vec![Some(1.0); 2048]));
    let wide = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(wide, 2048);
    let table = Table::new(batch([("vector", Arc::new(wide) as _)]), 10).await;
    for (kind, option, limit) in [
        ("ivf_hnsw_sq", ("m", "4096"), "to 256"),
        ("ivf_hnsw_sq", ("ef_construction", "100000"), "to 4096"),
        ("ivf_hnsw_sq", ("max_level", "65"), "to 64"),
        ("ivf_flat", ("max_iters", "1001"), "to 1000"),
        ("ivf_flat", ("sample_rate", "65537"), "to 65536"),
        ("ivf_flat", ("streaming_sample_rate", "65537"), "to 65536"),
        ("ivf_flat", ("num_partitions", "1000000"), "536870912"),
        ("ivf_pq", ("kmeans_redos", "101"), "to 100"),
        ("ivf_pq", ("num_sub_vectors", "4096"), "to 2048"),
        ("ivf_rq", ("rotation_type", "matrix"), "at most 1536"),
    ] {
        let planned = table
            .builder()
            .plan(config("vector", kind, &[option]))
            .await;
        assert_refused(planned, ErrorKind::InvalidInput, &[option.0, limit]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_codebook_is_taken_in_each_shape_that_pylance_takes() {
    let table = Table::new(rows(1..9), 4).await;
    let numbers: Vec<f32> = (0..256).flat_map(vector).collect();
    let lists = |width| numbers.chunks(width).collect::<Vec<_>>();
    let cube = |planes: usize| json!(lists(4).chunks(1024 / planes).collect::<Vec<_>>());
    for (codebook, sub_vectors) in [
        (cube(4), None),
        (cube(4), Some("4")),
        (json!(lists(4)), Some("4")),
        (json!(lists(DIMENSION)), Some("4")),
    ] {
        let codebook = codebook.to_string();
        let mut options = vec![("pq_codebook", codebook.as_str())];
        options.extend(sub_vectors.map(|count| ("num_sub_vectors", count)));
        table.create("vector", "ivf_pq", &options).await;
        let Quantizer::Product(pq) = opened(&table).await[0].quantizer() else {
            panic!("no product quantizer");
        };
        let stored = pq.codebook.values().as_primitive::<Float32Type>();
        assert!(pq.num_sub_vectors == 4 && stored.values()[..] == numbers[..]);
    }

    for (codebook, words) in [
        (cube(256), "[256, 4, 4], but must be [4, 256, 4]"),
        (json!(numbers[1..]), "[4095]"),
        (json!([[1, 2], [3]]), "a JSON array of numbers"),
    ] {
        let codebook = codebook.to_string();
        let options = [("pq_codebook", &codebook[..]), ("num_sub_vectors", "4")];
        let planned = table
            .builder()
            .plan(config("vector", "ivf_pq", &options))
            .await;
        assert_refused(planned, ErrorKind::InvalidInput, &["pq_codebook", words]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_compares_the_codes_of_a_table_in_legacy_files() {
    let params = WriteParams {
        max_rows_per_file: 100,
        data_storage_version: Some(LanceFileVersion::Legacy),
        ..WriteParams::default()
    };
    let vectors = (0..300).map(|row| Some(vector(row).into_iter().map(Some)));
    let vectors = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 16);
    let columns = [("id", ids(0..300)), ("vector", Arc::new(vectors))];
    let table = Table::with_params(batch(columns), params).await;
    table.create("vector", "ivf_flat", &[]).await;
    table.delete("id < 10").await;

    let verdict = table.builder().verify(INDEX).await.unwrap();
    assert_eq!(verdict.faults, Vec::<String>::new());
    let notes = verdict.notes.join("; ");
    assert!(notes.contains("compared 290 stored codes"), "{notes}");
    assert!(notes.contains("recall@10 is 1.000"), "{notes}");
}
