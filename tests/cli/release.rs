//! Today's binary on the files that each release wrote, beside what that release printed and wrote.
//! tests/fixtures/record_release.sh describes the folders; a new release only adds one.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use safetensors::SafeTensors;
use serde_json::Value;

use crate::parity::assert_same_record;
use crate::support::{RELEASE_PREFIX, Run, Sandbox, assert_close, fixtures};

/// How far a computed f32 may be from the release's. Another vector width sums in another order,
/// which moves these scores and vectors by up to 4e-7 (`FERROSEQ_SIMD=baseline` beside AVX-512).
const ROUNDING: f64 = 5e-6;

/// The lines of standard error that are compared. The others report progress, threads and times.
const STABLE_MESSAGES: [&str; 4] = ["settings: ", "warning: ", "resuming from ", "starting from "];

/// Parts of the warnings that a recorded command may have gained.
const LATER_WARNINGS: [&str; 2] = ["translations were cut off", "tokens are <unk>"];

/// A part of the keys that a recorded log record may have gained.
const LATER_KEY: &str = "_baseline";

/// What a release did for one command.
#[derive(Default)]
struct Recording<'a> {
    command: &'a str,
    stdout: Vec<&'a str>,
    stderr: Vec<&'a str>,
    written: Vec<&'a str>,
}

fn read_transcript(transcript: &str) -> Vec<Recording<'_>> {
    let mut recordings = Vec::new();
    for line in transcript.lines() {
        let (mark, text) = line.split_at(2);
        match (mark, recordings.last_mut()) {
            ("$ ", _) => recordings.push(Recording { command: text, ..Recording::default() }),
            ("> ", Some(recording)) => recording.stdout.push(text),
            ("! ", Some(recording)) => recording.stderr.push(text),
            ("+ ", Some(recording)) => recording.written.push(text),
            _ => panic!("not a line of a transcript: {line}"),
        }
    }
    recordings
}

fn read_commands(list: &str) -> Vec<String> {
    list.replace("\\\n", "")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

/// The paths of the files anywhere under `folder`, relative to it and sorted.
fn files_under(folder: &Path) -> Vec<String> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            paths.extend(files_under(&entry.path()).iter().map(|path| format!("{name}/{path}")));
        } else {
            paths.push(name);
        }
    }
    paths.sort();
    paths
}

fn unpack(folder: &Path) -> Sandbox {
    let sandbox = Sandbox::empty();
    for path in files_under(folder) {
        fs::create_dir_all(sandbox.path(&path).parent().unwrap()).unwrap();
        let bytes = fs::read(folder.join(&path)).unwrap();
        if let Some(stem) = path.strip_suffix(".gz") {
            let mut unpacked = Vec::new();
            flate2::read::GzDecoder::new(&bytes[..]).read_to_end(&mut unpacked).unwrap();
            sandbox.write(stem, unpacked);
        } else {
            sandbox.write(&path, bytes);
        }
    }
    sandbox
}

/// Scores and probabilities have at least four decimals, and may differ by [`ROUNDING`] and by one
/// in the last decimal. Every other word must be the same.
fn is_same_word(word: &str, recorded: &str) -> bool {
    let decimals = recorded.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    match (word.parse::<f64>(), recorded.parse::<f64>()) {
        (Ok(number), Ok(recorded)) if decimals >= 4 => {
            (number - recorded).abs() <= ROUNDING + 0.1f64.powi(decimals as i32)
        }
        _ => word == recorded,
    }
}

fn assert_same_scored_line(line: &str, recorded: &str) {
    const SEPARATORS: [char; 6] = [' ', '\t', ',', ':', '}', ']'];
    let is_same = line.matches(SEPARATORS).eq(recorded.matches(SEPARATORS))
        && line
            .split(SEPARATORS)
            .zip(recorded.split(SEPARATORS))
            .all(|(word, recorded)| is_same_word(word, recorded));
    assert!(is_same, "\n     now: {line}\nrecorded: {recorded}");
}

fn assert_same_stdout(run: &Run, recording: &Recording) {
    let name = recording.command.split(' ').nth(1).unwrap();
    for (line, &recorded) in run.stdout.lines().zip(&recording.stdout) {
        if ["train", "hydra-train", "validate"].contains(&name) {
            let is_old = |field: &&str| recorded.contains(LATER_KEY) || !field.contains(LATER_KEY);
            let fields: Vec<_> = line.split(", ").filter(is_old).collect();
            assert_same_record(&fields.join(", "), recorded);
        } else if recorded.starts_with("W-") {
            // The rest of the line is the time that the sentence took.
            assert_eq!(line.split('\t').next(), recorded.split('\t').next());
        } else if ["generate", "interactive", "classify", "fill"].contains(&name) {
            assert_same_scored_line(line, recorded);
        } else {
            assert_eq!(line, recorded);
        }
    }
    assert_eq!(run.stdout.lines().count(), recording.stdout.len(), "{}", run.stdout);
}

fn stable_messages<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    lines.filter(|line| STABLE_MESSAGES.iter().any(|start| line.starts_with(start))).collect()
}

fn read_tensors(path: &Path) -> BTreeMap<String, Tensor> {
    candle_core::safetensors::load(path, &Device::Cpu).unwrap().into_iter().collect()
}

fn assert_same_tensors(written: &Path, stored: &Path) {
    let values = |tensor: &Tensor| -> Vec<f64> {
        tensor.to_dtype(DType::F64).unwrap().flatten_all().unwrap().to_vec1().unwrap()
    };
    let [written, stored] = [written, stored].map(read_tensors);
    assert!(!stored.is_empty());
    assert_eq!(Vec::from_iter(written.keys()), Vec::from_iter(stored.keys()));
    for (name, stored) in &stored {
        let written = &written[name];
        assert_eq!(written.dtype(), stored.dtype(), "{name}");
        assert_eq!(written.dims(), stored.dims(), "{name}");
        assert_close(&values(written), &values(stored), ROUNDING, name);
    }
}

/// The JSON object `now` has all the fields of the `recorded` one, and may have more.
fn assert_keeps_fields(now: &str, recorded: &str) {
    let [now, recorded]: [BTreeMap<String, Value>; 2] =
        [now, recorded].map(|text| serde_json::from_str(text).unwrap());
    for (field, recorded) in &recorded {
        assert_eq!(now.get(field), Some(recorded), "{field}");
    }
}

/// A later release may add keys, and fields to `training` and `config`; the checksum then changes too.
fn assert_keeps_metadata(written: &[u8], stored: &[u8]) {
    let [written, stored] = [written, stored]
        .map(|bytes| SafeTensors::read_metadata(bytes).unwrap().1.metadata().clone().unwrap());
    for (key, stored) in &stored {
        let written = written.get(key).unwrap_or_else(|| panic!("the metadata has no {key}"));
        match key.as_str() {
            "checksum" => {}
            "training" | "config" => assert_keeps_fields(written, stored),
            _ => assert_eq!(written, stored, "{key}"),
        }
    }
}

/// Compares `new/PATH` with the release's `PATH`.
fn assert_same_file(sandbox: &Sandbox, path: &str) {
    let new = format!("new/{path}");
    let [written, stored] = [&new, path].map(|path| sandbox.read(path));
    if path.ends_with(".safetensors") {
        assert_keeps_metadata(&written, &stored);
        assert_same_tensors(&sandbox.path(&new), &sandbox.path(path));
    } else if path.ends_with(".pt") {
        // candle cannot read these files, so each is converted to safetensors first.
        sandbox.run(&format!("export {path} --out converted.safetensors"));
        sandbox.run(&format!("export {new} --out new/converted.safetensors"));
        assert_same_file(sandbox, "converted.safetensors");
    } else if path.contains("/dict.") {
        // The pieces that the training text lacks now follow its own, which keep their ids.
        let [written, stored] = [&new, path].map(|path| sandbox.text(path));
        let stored = stored.split("madeupword").next().unwrap();
        let added = written.strip_prefix(stored).unwrap_or_else(|| panic!("{path} differs"));
        assert!(added.lines().all(|line| line.ends_with(" 0")), "{path} gained {added}");
    } else if path.ends_with("config.json") {
        let [written, stored]: [Value; 2] =
            [written, stored].map(|bytes| serde_json::from_slice(&bytes).unwrap());
        assert_eq!(written, stored);
    } else {
        assert!(written == stored, "{path} differs");
    }
}

fn replay(sandbox: &Sandbox, recording: &Recording) {
    let (line, input) = match recording.command.split_once(" < ") {
        Some((line, file)) => (line, sandbox.text(file)),
        None => (recording.command, String::new()),
    };
    fs::create_dir(sandbox.path("new")).unwrap();
    // Release 0.1 wrongly gave this recipe's decoder the encoder's sizes.
    let sizes = match line {
        _ if line.contains("--config-name translation") => {
            "+model.decoder={embed_dim:8,ffn_embed_dim:12}"
        }
        _ if line.contains("translation.yaml --no-save") => {
            "--decoder-embed-dim=8 --decoder-ffn-embed-dim=12"
        }
        _ => "",
    };
    let arguments = line.split(' ').skip(1).chain(sizes.split_whitespace());
    let run = Run::of(&mut sandbox.on_cpu(arguments), &input).succeeded();
    assert_same_stdout(&run, recording);
    let is_later = |line: &&str| {
        !recording.stderr.contains(line) && LATER_WARNINGS.iter().any(|part| line.contains(part))
    };
    let messages = stable_messages(run.stderr.lines().filter(|line| !is_later(line)));
    let recorded = stable_messages(recording.stderr.iter().copied());
    assert_eq!(messages.len(), recorded.len(), "{messages:?} and {recorded:?}");
    for (message, recorded) in messages.into_iter().zip(recorded) {
        match message.strip_prefix("settings: ").zip(recorded.strip_prefix("settings: ")) {
            Some((settings, recorded)) => assert_keeps_fields(settings, recorded),
            None => assert_eq!(message, recorded),
        }
    }
    for path in &recording.written {
        println!("  comparing {path}");
        assert_same_file(sandbox, path);
    }
    fs::remove_dir_all(sandbox.path("new")).unwrap();
}

#[test]
fn every_releases_files_give_what_they_gave_then() {
    let releases: Vec<_> = fs::read_dir(fixtures())
        .unwrap()
        .map(Result::unwrap)
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(RELEASE_PREFIX))
        .collect();
    assert!(!releases.is_empty());
    for release in releases {
        let read = |name: &str| fs::read_to_string(release.path().join(name)).unwrap();
        let transcript = read("transcript.txt");
        let recordings = read_transcript(&transcript);
        assert!(!recordings.is_empty());
        assert_eq!(
            Vec::from_iter(recordings.iter().map(|recording| recording.command)),
            read_commands(&read("commands.txt")),
            "the transcript is not that of commands.txt"
        );

        let sandbox = unpack(&release.path().join("files"));
        for recording in &recordings {
            if !recording.command.starts_with("ferroseq-extension ") {
                // On a failure, the last of these lines names the command.
                println!("{}: {}", release.file_name().display(), recording.command);
                replay(&sandbox, recording);
            }
        }
    }
}
