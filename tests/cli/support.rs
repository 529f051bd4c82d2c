use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

/// A model small enough to train in a moment, with every kind of dropout.
pub(crate) const TINY: &str = "--arch transformer_tiny --encoder-embed-dim 16 --encoder-ffn-embed-dim 24 \
    --decoder-layers 1 --share-all-embeddings --attention-dropout 0.1 --activation-dropout 0.1 \
    --optimizer adam --lr 0.01 --max-tokens 300 --log-format json";

pub(crate) const LAST: &str = "checkpoints/checkpoint_last.safetensors";

/// Starts the name of each folder of fixtures that a release wrote.
pub(crate) const RELEASE_PREFIX: &str = "release-";

/// Tests run in the package's folder. A path compiled in would be wrong in another checkout that
/// shares the build, and in the GPU kit.
pub(crate) fn fixtures() -> PathBuf {
    std::path::absolute("tests/fixtures").unwrap()
}

pub(crate) fn program() -> PathBuf {
    let built = env!("CARGO_BIN_EXE_ferroseq");
    std::env::var_os("CARGO_BIN_EXE_ferroseq").map_or(built.into(), PathBuf::from)
}

/// What fairseq did with the fixtures.
pub(crate) fn expected() -> Value {
    serde_json::from_slice(&fs::read(fixtures().join("expected.json")).unwrap()).unwrap()
}

/// A scratch folder to run commands in.
pub(crate) struct Sandbox {
    folder: tempfile::TempDir,
    /// Variables that each command gets, or has removed.
    pub(crate) environment: BTreeMap<&'static str, Option<PathBuf>>,
}

pub(crate) struct Run {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) type Record = BTreeMap<String, Value>;

impl Sandbox {
    pub(crate) fn empty() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), environment: BTreeMap::new() }
    }

    /// Starts with a copy of the fixtures' folders, except those of the releases, Transformers and speech.
    pub(crate) fn new() -> Self {
        let sandbox = Self::empty();
        for folder in fs::read_dir(fixtures()).unwrap().flatten() {
            let name = folder.file_name().into_string().unwrap();
            let is_apart =
                name.starts_with(RELEASE_PREFIX) || ["pretrained", "speech"].contains(&&*name);
            if folder.path().is_dir() && !is_apart {
                sandbox.copy_folder(&folder.path(), &name);
            }
        }
        sandbox
    }

    /// Starts with the text in four languages, and these models of Transformers.
    pub(crate) fn with_models(models: &[&str]) -> Self {
        let sandbox = Self::empty();
        sandbox.copy_folder(&fixtures().join("languages"), "languages");
        for model in models {
            sandbox.copy_folder(&fixtures().join("pretrained").join(model), model);
        }
        sandbox
    }

    /// Starts with the clips, their labels and a HuBERT in `speech`.
    pub(crate) fn with_speech() -> Self {
        let sandbox = Self::empty();
        sandbox.copy_folder(&fixtures().join("speech"), "speech");
        sandbox
    }

    fn copy_folder(&self, folder: &Path, name: &str) {
        fs::create_dir(self.path(name)).unwrap();
        for file in fs::read_dir(folder).unwrap().flatten() {
            let name = format!("{name}/{}", file.file_name().display());
            if file.path().is_dir() {
                self.copy_folder(&file.path(), &name);
            } else {
                fs::write(self.path(&name), fs::read(file.path()).unwrap()).unwrap();
            }
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    pub(crate) fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// The names of a folder's files, sorted, but for the hidden ones and a run's recipe, log and curves.
    pub(crate) fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
        names.retain(|name| {
            !name.starts_with('.')
                && ![".jsonl", ".svg", ".yaml"].iter().any(|end| name.ends_with(end))
        });
        names.sort();
        names
    }

    /// The command, on the device that the build chooses.
    pub(crate) fn command<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = Command::new(program());
        command.args(arguments).current_dir(self.folder.path());
        // A missing path may look like a name on the hub.
        command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", self.path("hub"));
        for (name, value) in &self.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }

    /// The command, on the CPU in any build.
    pub(crate) fn on_cpu<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = self.command(arguments);
        // The first word that is no group of commands.
        let name = command.get_args().find(|&word| word != "speech").unwrap();
        if cfg!(feature = "cuda")
            && [
                "train",
                "validate",
                "generate",
                "interactive",
                "translate",
                "embed",
                "fill",
                "classify",
                "features",
                "kmeans",
                "labels",
            ]
            .iter()
            .any(|computes| name == *computes)
        {
            command.arg("--cpu");
        }
        command
    }

    /// The command on the CPU, under a shell's `ulimit` with these arguments.
    pub(crate) fn limited(&self, limit: &str, line: &str) -> Run {
        let inner = self.on_cpu(line.split_whitespace());
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("ulimit {limit} && exec \"$@\""), "sh"])
            .arg(inner.get_program())
            .args(inner.get_args());
        Run::of(shell.current_dir(self.folder.path()).env("RAYON_NUM_THREADS", "2"), "")
    }

    /// Runs a line, split at spaces, that should succeed.
    #[track_caller]
    pub(crate) fn run(&self, line: &str) -> Run {
        Run::of(&mut self.on_cpu(line.split_whitespace()), "").succeeded()
    }

    /// The output of a line that should succeed on this standard input.
    #[track_caller]
    pub(crate) fn filter(&self, line: &str, input: &str) -> String {
        Run::of(&mut self.on_cpu(line.split_whitespace()), input).succeeded().stdout
    }

    /// The settings in a checkpoint's metadata.
    pub(crate) fn settings(&self, name: &str) -> Value {
        let bytes = self.read(name);
        let (_, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
        serde_json::from_str(&header.metadata().as_ref().unwrap()["config"]).unwrap()
    }

    /// Runs a line that should be refused with a message that has all of `parts`.
    #[track_caller]
    pub(crate) fn refuse(&self, line: &str, parts: &[&str]) {
        Run::of(&mut self.on_cpu(line.split_whitespace()), "").refused(parts);
    }

    pub(crate) fn tensors(&self, name: &str) -> BTreeMap<String, Vec<f32>> {
        let tensors =
            candle_core::safetensors::load(self.path(name), &candle_core::Device::Cpu).unwrap();
        assert!(!tensors.is_empty(), "{name} has no tensors");
        let values = |tensor: candle_core::Tensor| {
            tensor.to_dtype(candle_core::DType::F32)?.flatten_all()?.to_vec1()
        };
        tensors.into_iter().map(|(name, tensor)| (name, values(tensor).unwrap())).collect()
    }
}

pub(crate) fn finish(child: Child) -> Run {
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { code: output.status.code(), stdout, stderr }
}

impl Run {
    pub(crate) fn of(command: &mut Command, input: &str) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // A command that refuses its flags never reads its input.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        finish(child)
    }

    #[track_caller]
    pub(crate) fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn refused(self, parts: &[&str]) {
        assert!(matches!(self.code, Some(1 | 2)), "exit {:?}: {}", self.code, self.stderr);
        assert_eq!(self.stdout, "");
        let message =
            &self.stderr[self.stderr.find("error: ").expect("there is an error message")..];
        for part in parts {
            assert!(message.contains(part), "{part:?} is not in: {message}");
        }
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Whether any record has `key`.
    pub(crate) fn logs(&self, key: &str) -> bool {
        self.records().iter().any(|record| record.contains_key(key))
    }

    /// The values of `key`, from each record that has it. There must be one, or two runs that
    /// logged nothing would compare as equal.
    #[track_caller]
    pub(crate) fn series(&self, key: &str) -> Vec<f64> {
        assert!(self.logs(key), "no record has {key}:\n{}", self.stdout);
        self.records()
            .iter()
            .filter_map(|record| record.get(key))
            .map(|value| value.as_str().unwrap().parse().unwrap())
            .collect()
    }

    /// The text of each line that starts with `kind`, such as `H-`. There must be one.
    #[track_caller]
    pub(crate) fn texts(&self, kind: &str) -> Vec<&str> {
        let texts: Vec<_> = self
            .stdout
            .lines()
            .filter(|line| line.starts_with(kind))
            .map(|line| line.rsplit('\t').next().unwrap())
            .collect();
        assert!(!texts.is_empty(), "no line starts with {kind}:\n{}", self.stdout);
        texts
    }
}

/// Two series of one length, not empty, whose values differ by at most `tolerance`.
#[track_caller]
pub(crate) fn assert_close<T: Copy + Into<f64>>(
    found: &[T],
    wanted: &[T],
    tolerance: f64,
    what: &str,
) {
    assert!(!wanted.is_empty(), "{what}: there is nothing to compare");
    assert_eq!(found.len(), wanted.len(), "{what}: the lengths differ");
    for (index, (&found, &wanted)) in found.iter().zip(wanted).enumerate() {
        let [found, wanted]: [f64; 2] = [found, wanted].map(Into::into);
        assert!(
            (found - wanted).abs() <= tolerance,
            "{what}: value {index} is {found}, not {wanted}"
        );
    }
}
