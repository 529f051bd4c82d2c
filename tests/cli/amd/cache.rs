//! The compiled kernels on disk.

use super::{on_mock, train};
use crate::simulator::simulate;
use crate::support::{Run, Sandbox};

const CACHE: &str = "cache/ferroseq/kernels";

fn has_compiled(run: &Run) -> bool {
    run.stderr.contains("compiling kernels for")
}

#[test]
#[ignore = "needs the mock of ROCm"]
fn kernels_are_compiled_once_for_a_target_and_again_if_damaged() {
    let sandbox = on_mock(Sandbox::new());
    let run = |settings| simulate(&sandbox, &train(settings)).succeeded();
    let first = run("");
    assert!(has_compiled(&first) && !has_compiled(&run("")));
    let files = sandbox.list(CACHE);
    assert!(!files.is_empty() && files.iter().all(|name| name.contains("-gfx90a-")), "{files:?}");

    let path = format!("{CACHE}/{}", files[0]);
    let whole = sandbox.read(&path);
    sandbox.write(&path, &whole[..whole.len() / 2]);
    let mended = run("");
    assert!(has_compiled(&mended) && sandbox.read(&path) == whole);
    assert_eq!(mended.series("loss"), first.series("loss"));

    assert!(has_compiled(&run("MOCK_TARGETS=gfx906")));
    assert!(has_compiled(&run("MOCK_VERSION=60443484")));
    assert_eq!(sandbox.list(CACHE).len(), 3 * files.len());
}

#[test]
#[ignore = "needs the mock of ROCm"]
fn a_cache_that_cannot_be_written_costs_one_warning() {
    let sandbox = on_mock(Sandbox::new());
    sandbox.write("cache", "a file, where the folder would be");
    let run = simulate(&sandbox, &train("--fp16 --fp16-init-scale 8")).succeeded();
    assert_eq!(run.stderr.matches("cannot keep the kernels").count(), 1, "{}", run.stderr);
    assert_eq!(run.series("loss").len(), 2);
}
