//! A path or a URI names the table that a person means, or is refused.

use lance_indexer::{DistributedIndexBuilder, ErrorKind};

use crate::corpus::{config, ids};
use crate::table::{Table, assert_refused, batch};

#[tokio::test(flavor = "multi_thread")]
async fn every_spelling_of_a_path_gives_the_same_plan_location() {
    let table = Table::new(batch([("id", ids(0..3))]), 10).await;
    let elsewhere = tempfile::tempdir().unwrap();
    let link = elsewhere.path().join("link");
    std::os::unix::fs::symlink(table.path("data"), &link).unwrap();
    let uri = std::fs::canonicalize(&table.uri).unwrap();
    let uri = uri.to_str().unwrap();

    for spelling in [
        format!("{uri}/"),
        format!("file://{uri}"),
        format!("{uri}/data/.."),
        format!("{uri}/missing/.."),
        format!("{}/..", link.display()),
    ] {
        let builder = DistributedIndexBuilder::new(&spelling);
        let plan = builder.plan(config("id", "btree", &[])).await.unwrap();
        assert_eq!(plan.table_uri(), uri, "{spelling}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_uri_that_would_name_another_table_is_refused() {
    for (uri, word) in [
        ("file:///data/a.lance#x", "%23"),
        ("file://my data/t.lance", "malformed"),
        ("s3:/bucket/t.lance", "malformed"),
    ] {
        let listed = DistributedIndexBuilder::new(uri).list().await;
        assert_refused(listed, ErrorKind::InvalidInput, &[word]);
    }
}

#[tokio::test]
async fn an_identity_that_lance_would_ignore_is_refused_before_any_request() {
    for name in [
        "aws_role_arn",
        "ROLE_ARN",
        "aws_profile",
        "web_identity_token_file",
    ] {
        let options = [
            (name, "someone else"),
            ("aws_endpoint", "http://127.0.0.1:1"),
            ("aws_region", "us-east-1"),
            ("aws_access_key_id", "dummy"),
            ("aws_secret_access_key", "dummy"),
        ];
        let options = options.map(|(name, value)| (name.to_string(), value.to_string()));
        let builder = DistributedIndexBuilder::new("s3://bucket/t").storage_options(options.into());

        assert_refused(
            builder.list().await,
            ErrorKind::InvalidInput,
            &[name, "environment"],
        );
    }
}
