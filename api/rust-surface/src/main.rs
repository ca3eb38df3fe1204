//! Prints the public items in a file of rustdoc's JSON, one on each line.

use std::collections::BTreeSet;

/// Traits that stable Rust cannot name, so that no user can depend on them.
const UNSTABLE: [&str; 3] = ["Freeze", "StructuralPartialEq", "UnsafeUnpin"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args().nth(1).ok_or("give rustdoc's JSON file")?;
    let surface = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build()?;
    // A sorted set, so that moving a method to another `impl` block changes nothing.
    let items: BTreeSet<String> = surface.items().map(ToString::to_string).collect();
    for item in items {
        let names = |name: &&str| item.contains(&format!("core::marker::{name} for "));
        if !UNSTABLE.iter().any(names) {
            println!("{item}");
        }
    }
    Ok(())
}
