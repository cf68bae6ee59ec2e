//! Tells the daemon's build script where the programs' sources are.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=directory={}", env!("CARGO_MANIFEST_DIR"));
}
