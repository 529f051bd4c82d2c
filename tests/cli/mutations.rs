//! Seeded damage to each kind of file: the result is a success or a refusal, and never a panic.

use ferroseq::data::speech::Video;
use rand_mt::Mt;

use crate::midi::with_songs;
use crate::support::{Run, Sandbox};

fn damaged(original: &[u8], draws: &mut Mt) -> Vec<u8> {
    let mut bytes = original.to_vec();
    let mut below = |limit: usize| draws.next_u32() as usize % limit.max(1);
    for _ in 0..1 + below(3) {
        // A file's structure is mostly near its ends.
        let near = below(bytes.len().min(4000));
        let at = [near, bytes.len().saturating_sub(near), below(bytes.len())][below(3)];
        let end = bytes.len().min(at + 1 + below(8));
        match below(6) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => bytes[at..end].fill([0, 0x7F, 0xFF][below(3)]),
            3 => drop(bytes.splice(
                at..at,
                original[below(original.len())..].iter().copied().take(1 + below(40)),
            )),
            _ => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << below(8)),
        }
    }
    bytes
}

fn assert_never_panics(sandbox: &Sandbox, file: &str, line: &str) {
    let original = sandbox.read(file);
    let mut draws = Mt::new(7);
    let mut refusals = 0;
    for round in 0..120 {
        sandbox.write(file, damaged(&original, &mut draws));
        let run = Run::of(
            &mut sandbox.on_cpu(line.replace("ROUND", &round.to_string()).split(' ')),
            "Ｗide dogs... แมว\n",
        );
        let is_refused = matches!(run.code, Some(1 | 2)) && run.stderr.contains("error: ");
        assert!(
            run.code == Some(0) || is_refused,
            "{file}, round {round}: {:?} {}",
            run.code,
            run.stderr
        );
        refusals += usize::from(is_refused);
    }
    assert!(refusals > 0, "no damage to {file} was noticed");
    sandbox.write(file, original);
}

#[test]
fn model_files() {
    let sandbox = Sandbox::new();
    for file in ["models/ancient.pt", "models/omegaconf.pt", "format/v1-checkpoint.safetensors"] {
        assert_never_panics(&sandbox, file, &format!("inspect {file}"));
    }
}

#[test]
fn sound_video_and_their_labels() {
    let sandbox = Sandbox::with_speech();
    for file in ["speech/clips/valid0.wav", "speech/clips/valid1.flac", "speech/hubert.pt"] {
        let clip = if file.ends_with(".pt") { "speech/clips/valid0.wav" } else { file };
        assert_never_panics(
            &sandbox,
            file,
            &format!("embed --path speech/hubert.pt --audio {clip} --out x"),
        );
    }
    let line = "validate speech --path speech/hubert.pt --max-tokens 16000";
    for file in ["speech/valid.tsv", "speech/valid.km"] {
        assert_never_panics(&sandbox, file, line);
    }
    sandbox.run("speech features speech --out mfcc");
    for file in ["speech/kmeans.safetensors", "mfcc/valid_0_1.npy", "mfcc/valid_0_1.len"] {
        assert_never_panics(
            &sandbox,
            file,
            "speech labels speech --kmeans speech/kmeans.safetensors --features mfcc --out new",
        );
    }
}

/// A model that takes video is too large to load each time.
#[test]
fn videos() {
    let sandbox = Sandbox::with_speech();
    let mut draws = Mt::new(7);
    let mut refusals = 0;
    for round in 0..600 {
        let original = sandbox.read(&format!("speech/clips/train{}.mp4", round % 3));
        sandbox.write("damaged.mp4", damaged(&original, &mut draws));
        refusals += usize::from(Video::read(&sandbox.path("damaged.mp4")).is_err());
    }
    assert!(refusals > 0);
}

#[test]
fn folders_of_transformers() {
    let sandbox = Sandbox::with_models(&["marian-many", "nllb", "mbart50", "bart"]);
    for (file, flags) in [
        ("marian-many/config.json", "-t de"),
        ("marian-many/vocab.json", "-t de"),
        ("marian-many/pytorch_model.bin", "-t de"),
        ("nllb/tokenizer.json", "-s eng_Latn -t deu_Latn"),
        ("nllb/pytorch_model.bin.index.json", "-s eng_Latn -t deu_Latn"),
        ("mbart50/sentencepiece.bpe.model", "-s en_XX -t de_DE"),
        ("bart/merges.txt", ""),
        ("bart/generation_config.json", ""),
    ] {
        let line = format!("translate {} {flags}", file.split('/').next().unwrap());
        assert_never_panics(&sandbox, file, line.trim_end());
    }
}

#[test]
fn datasets_and_dictionaries() {
    let sandbox = Sandbox::new();
    for file in [
        "joined/valid.en-de.de.idx",
        "lazy/valid.en-de.en.idx",
        "lazy/valid.en-de.en.bin",
        "joined/dict.de.txt",
    ] {
        assert_never_panics(
            &sandbox,
            file,
            &format!("inspect {}", file.split('/').next().unwrap()),
        );
    }
}

#[test]
fn tokenizers_and_tables() {
    let sandbox = Sandbox::new();
    for (flag, file) in [
        ("--sentencepiece-model", "tokenizers/unigram.model"),
        ("--sentencepiece-model", "tokenizers/bpe.model"),
        ("--bpe-codes", "tokenizers/codes"),
        ("--from", "format/v1-tokenizer.de.json"),
    ] {
        assert_never_panics(&sandbox, file, &format!("tokenizer encode {flag} {file}"));
    }
    sandbox.write("pairs.csv", "en,de\n\"a, \"\"b\"\"\",c\nd,\"e\nf\"\n".repeat(3));
    assert_never_panics(
        &sandbox,
        "pairs.csv",
        "preprocess -s en -t de --trainpref pairs.csv --dict-only --destdir ROUND",
    );
}

#[test]
fn midi_files_and_zips() {
    let sandbox = with_songs();
    sandbox.write("song.mid", crate::midi::tune(1, 30, true));
    assert_never_panics(&sandbox, "song.mid", "midi tokens song.mid");
    let mut zip = zip::ZipWriter::new(std::fs::File::create(sandbox.path("songs.zip")).unwrap());
    zip.start_file("a/song.mid", zip::write::SimpleFileOptions::default()).unwrap();
    std::io::Write::write_all(&mut zip, &sandbox.read("song.mid")).unwrap();
    zip.finish().unwrap();
    assert_never_panics(&sandbox, "songs.zip", "inspect songs.zip");
}

#[test]
fn recipes() {
    let sandbox = Sandbox::new();
    sandbox.write("recipe.yaml", crate::recipes::RECIPE);
    assert_never_panics(
        &sandbox,
        "recipe.yaml",
        "train joined --config recipe.yaml --max-update 1 --no-save --disable-validation",
    );
}

#[test]
fn files_past_the_stated_limits_are_refused() {
    let sandbox = Sandbox::new();
    let sparse = |name: &str, start: &[u8], size: u64| {
        sandbox.write(name, start);
        std::fs::File::options()
            .write(true)
            .open(sandbox.path(name))
            .unwrap()
            .set_len(size)
            .unwrap();
    };
    sparse("header.safetensors", b"\0\0\0\x40\0\0\0\0{", 1 << 31);
    sparse("large.model", b"", 1 << 30);
    sparse("large.mid", b"MThd", 1 << 30);
    sparse("large.yaml", b"a: b\n", 1 << 30);
    sandbox.write("nested.yaml", format!("a: {}", "[".repeat(10_000)));
    let aliases: String = (1..30)
        .map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)))
        .collect();
    sandbox.write("aliases.yaml", format!("a0: &a0 x\n{aliases}"));
    sandbox.write(
        "nested.pt",
        [&sandbox.read("models/ancient.pt")[..15], &b"]".repeat(2_000_000)].concat(),
    );
    let mut index = sandbox.read("joined/test.en-de.de.idx");
    index[18..26].fill(0x7F);
    sandbox.write("joined/test.en-de.de.idx", index);
    for (line, parts) in [
        ("inspect header.safetensors", ["header.safetensors", "limit"]),
        ("inspect nested.pt", ["nested.pt", "limit"]),
        ("inspect joined", ["test.en-de.de.idx", "limit"]),
        ("tokenizer encode --sentencepiece-model large.model", ["large.model", "limit"]),
        ("midi tokens large.mid", ["large.mid", "limit"]),
        ("train --config large.yaml", ["large.yaml", "limit"]),
        ("train --config nested.yaml", ["nested.yaml", "line 1"]),
        ("train --config aliases.yaml", ["aliases.yaml", "line"]),
    ] {
        sandbox.refuse(line, &parts);
    }
}
