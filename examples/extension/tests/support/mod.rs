use std::process::Command;

use serde_json::Value;

/// Standard output, or standard error if the command fails.
pub(crate) fn run(folder: &tempfile::TempDir, line: &str) -> Result<String, String> {
    let data = std::path::absolute("../../tests/fixtures/joined").unwrap();
    let arguments = line.split(' ').map(|word| word.replace("DATA", data.to_str().unwrap()));
    let output = Command::new(env!("CARGO_BIN_EXE_ferroseq-extension"))
        .args(arguments)
        .current_dir(folder)
        .output()
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stderr) }
}

/// The values of `key` in a JSON log. There must be one.
pub(crate) fn series(log: &str, key: &str) -> Vec<f64> {
    let records = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let values: Vec<_> = records.filter_map(|record| record[key].as_str()?.parse().ok()).collect();
    assert!(!values.is_empty(), "no record has {key}:\n{log}");
    values
}
