//! The manual's code stays compiled.

use std::path::{Path, PathBuf};

#[test]
fn every_page_with_a_rust_block_is_a_doctest() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let folders = [root.clone(), root.join("docs")];
    let files =
        folders.iter().flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    let with_code: Vec<PathBuf> = files
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .filter(|path| std::fs::read_to_string(path).unwrap().contains("```rust"))
        .collect();
    assert!(!with_code.is_empty());
    for page in with_code {
        let listed = calls_tests::PAGES.iter().any(|listed| root.join(listed) == page);
        assert!(listed, "add {} to tests/calls/src/lib.rs", page.display());
    }
}
