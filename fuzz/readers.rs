//! Feeds one of the project's readers, named by `READER`, with the fuzzer's bytes. `fuzz/run` starts it.

#![no_main]

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use clap::{Args, FromArgMatches};
use ferroseq_data::music::{Collection, Duplicates, Reach, to_midi};
use ferroseq_data::{Dataset, Dictionary, Tokenizer, TokenizerOptions, preprocess};
use ferroseq_model::ModelFile;
use ferroseq_train::{Registry, RunSpec};

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    std::env::set_current_dir(&folder).expect("it can be entered");
    folder
});

fn flags<F: Args + FromArgMatches>(line: &str) -> F {
    let matches = F::augment_args(clap::Command::new("").no_binary_name(true))
        .get_matches_from(line.split(' '));
    F::from_arg_matches(&matches).expect("the flags are valid")
}

fn save<'a>(name: &'a str, bytes: &[u8]) -> &'a Path {
    fs::write(FOLDER.path().join(name), bytes).expect("the folder can be written");
    Path::new(name)
}

/// The fuzzer cannot forge a checksum, so the one that the error asks for is put in.
fn model_file(bytes: &[u8]) {
    let error = match ModelFile::open(save("model", bytes)) {
        Ok(file) => return drop(file.describe()),
        Err(error) => error.to_string(),
    };
    let place = bytes.windows(6).position(|window| window == b"crc32:");
    if let Some((place, (_, sum))) = place.zip(error.split_once("its contents give ")) {
        let mended =
            [&bytes[..place], sum.as_bytes(), bytes.get(place + sum.len()..).unwrap_or_default()]
                .concat();
        let _ = ModelFile::open(save("model", &mended)).map(|file| file.describe());
    }
}

fn index(bytes: &[u8]) {
    let dictionary = Dictionary::parse("a 1", "").expect("it is valid");
    save("data.idx", bytes);
    save("data.bin", &[]);
    // The ids' file gets the size that the index asks for.
    let error = Dataset::open(Path::new("data"), &dictionary).err().map(|error| error.to_string());
    let size = error.and_then(|error| error.rsplit_once("describes ")?.1.parse().ok());
    save("data.bin", &vec![1; size.filter(|&size| size < 1 << 20).unwrap_or(0)]);
    if let Ok(dataset) = Dataset::open(Path::new("data"), &dictionary) {
        let _ = dataset.check_ids(&dictionary, |_| true);
        for index in 0..dataset.count() {
            assert_eq!(dataset.get(index).len(), dataset.length(index));
        }
    }
}

fn use_tokenizer(tokenizer: ferroseq_data::Result<Option<Tokenizer>>, text: &str) {
    if let Ok(Some(tokenizer)) = tokenizer {
        tokenizer.decode(&tokenizer.encode(text));
    }
}

fn sentencepiece(bytes: &[u8]) {
    save("model", bytes);
    use_tokenizer(
        flags::<TokenizerOptions>("--sentencepiece-model model").build("en"),
        " Ｗide\tthe dog...  <b>แมว ",
    );
}

fn midi(bytes: &[u8]) {
    let path = save(if bytes.starts_with(b"PK") { "songs.zip" } else { "song.mid" }, bytes);
    for song in Collection::read(&[path.to_owned()], Reach::Whole, Duplicates::SameIntervals)
        .into_iter()
        .flat_map(|collection| collection.songs)
    {
        to_midi(&song.notes);
    }
}

/// The same bytes as a dictionary, codes, a stored tokenizer, a sentence and a table.
fn text(bytes: &[u8]) {
    static MOSES: LazyLock<Option<Tokenizer>> =
        LazyLock::new(|| TokenizerOptions::moses().build("fr").expect("it needs no file"));
    let path = save("text.tsv", bytes);
    let text = String::from_utf8_lossy(bytes);
    if let Ok(dictionary) = Dictionary::load(path) {
        assert_eq!(
            Dictionary::parse(&dictionary.to_text(), "")
                .expect("it was written here")
                .difference(&dictionary),
            None
        );
    }
    use_tokenizer(flags::<TokenizerOptions>("--bpe-codes text.tsv").build("en"), &text);
    use_tokenizer(Tokenizer::load(path).map(Some), "the dog's");
    use_tokenizer(Ok(MOSES.clone()), &text);
    let _ = preprocess(&flags("-s en -t de --trainpref text.tsv --destdir out"));
    let _ = fs::remove_dir_all("out");
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match &*std::env::var("READER").unwrap_or_default() {
    "pt" | "safetensors" => model_file(bytes),
    "index" => index(bytes),
    "sentencepiece" => sentencepiece(bytes),
    "midi" => midi(bytes),
    "text" => text(bytes),
    "recipe" => {
        save("input", bytes);
        let _ = RunSpec::from_recipe(FOLDER.path(), "input", &[], &Registry::default());
    }
    other => panic!("there is no reader named {other:?}"),
});
