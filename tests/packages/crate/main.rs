//! A program outside the workspace, on Tokio's default runtime and stack size.

use lance_indexer::{DistributedIndexBuilder, IndexConfig, Result};

async fn index(table: String) -> Result<()> {
    let builder = DistributedIndexBuilder::new(table);
    for config in [
        IndexConfig::new("by_id", "id", "btree"),
        IndexConfig::new("by_label", "label", "bitmap"),
        IndexConfig::new("words", "text", "fts"),
        IndexConfig::new("near", "vector", "ivf_pq").option("num_sub_vectors", 8),
    ] {
        let committed = builder.execute(config).await?;
        println!("{} {}", committed.name, committed.rows);
    }
    Ok(())
}

#[tokio::main]
async fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let table = std::env::args().nth(1).ok_or("give a table")?;
    // A spawned future must be `Send`, and has a worker's 2 MiB of stack.
    Ok(tokio::spawn(index(table)).await??)
}
