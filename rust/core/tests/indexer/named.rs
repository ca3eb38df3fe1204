//! A table by its name in a directory namespace, at a version and on a branch.

use std::collections::HashMap;
use std::path::Path;

use lance_indexer::{At, DistributedIndexBuilder, ErrorKind, IndexConfig, Namespace};

use crate::table::{Store, Table, assert_refused};

#[tokio::test]
async fn a_named_table_is_built_on_a_branch_and_listed_at_a_version() {
    let table = Table::of_events(Store::Disk, false).await;
    let root = Path::new(&table.uri).parent().unwrap().to_str().unwrap();
    let options = [("root", root), ("table_version_tracking_enabled", "true")];
    let options = HashMap::from(options.map(|(key, value)| (key.into(), value.into())));
    let lake = Namespace::new("dir", options);
    let named = DistributedIndexBuilder::named(lake.clone(), ["t"]);
    let mut stock = table.open().await;
    Box::pin(stock.create_branch("exp", 1u64, None))
        .await
        .unwrap();
    let by_id = || IndexConfig::new("by_id", "id", "btree");

    let branch = named.clone().branch("exp");
    branch.execute(by_id()).await.unwrap();

    assert_eq!(lake.list_tables(&[]).await.unwrap(), ["t"]);
    let location = branch.location().await.unwrap();
    assert!(location.managed && location.uri == table.uri);
    assert!(named.list().await.unwrap().is_empty());
    assert_eq!(branch.list().await.unwrap().len(), 1);
    assert_eq!(table.list("tree/exp/_indices").len(), 1);
    let before = branch.at(At::Number(1));
    assert!(before.list().await.unwrap().is_empty());
    let refused = before.execute(by_id()).await;
    assert_refused(refused, ErrorKind::InvalidInput, &["only for reading"]);
}
