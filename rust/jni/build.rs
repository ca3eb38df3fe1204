//! Keeps the library mapped once it is loaded.

fn main() {
    // The JVM unloads a library with its class loader, but the threads of Lance's CPU pool never
    // stop, and would then run unmapped code. macOS never unloads a library with thread locals.
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
