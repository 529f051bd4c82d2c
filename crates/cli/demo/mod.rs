//! `demo`: the ordinary commands, run on a corpus that is made on the spot.

mod corpus;
mod music;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;

use ferroseq_data::music::to_midi;
use ferroseq_data::{AtomicFile, InputError};
use ferroseq_model::Result;

use crate::console::print;

const SPLITS: [(&str, usize); 4] =
    [("unseen", 4), ("test", 200), ("valid", 200), ("train", 12_000)];

/// Carries out a command line.
type RunCommand<'a> = &'a dyn Fn(Vec<OsString>) -> Result<()>;

const SONGS: u32 = 200;

// Models this small gain nothing from a GPU.
const TRANSLATION: [&str; 5] = [
    "preprocess -s en -t de --trainpref DIR/train --validpref DIR/valid --testpref DIR/test --destdir DIR/data",
    "train DIR/data --cpu --save-dir DIR/checkpoints --no-epoch-checkpoints --arch transformer_tiny \
     --encoder-ffn-embed-dim 128 --encoder-attention-heads 4 --decoder-attention-heads 4 \
     --share-decoder-input-output-embed --dropout 0.05 --optimizer adam --adam-betas 0.9,0.98 --lr 0.004 \
     --lr-scheduler cosine --warmup-updates 150 --lr-period-updates 850 --max-tokens 768 --max-epoch 5 \
     --log-interval 1000",
    "generate DIR/data --cpu --path DIR/checkpoints/checkpoint_best.safetensors --remove-bpe --quiet",
    "export DIR/checkpoints/checkpoint_best.safetensors --format safetensors --out DIR/model.safetensors",
    "interactive --cpu --path DIR/model.safetensors --input DIR/unseen.en --remove-bpe",
];
const MUSIC: [&str; 4] = [
    "train DIR/midi --cpu --save-dir DIR/musicbert --no-epoch-checkpoints --arch musicbert_tiny \
     --encoder-embed-dim 64 --encoder-ffn-embed-dim 128 --encoder-attention-heads 4 --tokens-per-sample 256 \
     --held-out 5 --dropout 0 --attention-dropout 0 --adam-betas 0.9,0.98 --lr 0.004 --lr-scheduler polynomial_decay \
     --warmup-updates 100 --total-num-update 900 --batch-size 32 --max-epoch 40 --validate-interval 40 \
     --save-interval 40 --log-format none",
    "validate DIR/midi --cpu --path DIR/musicbert/checkpoint_last.safetensors --valid-subset test",
    "export DIR/musicbert/checkpoint_last.safetensors --format safetensors --out DIR/musicbert.safetensors",
    "fill DIR/midi/song-000.mid --cpu --path DIR/musicbert.safetensors --bars 5 --fields pitch --out DIR/rewritten.mid",
];

pub(crate) fn run(run_command: RunCommand<'_>) -> Result<()> {
    let folder = new_folder()?;
    let save = |name: String, bytes: &[u8]| AtomicFile::save(&Path::new(&folder).join(name), bytes);
    let mut pairs = corpus::pairs(SPLITS.iter().map(|split| split.1).sum()).into_iter();
    for (split, count) in SPLITS {
        let pairs: Vec<_> = pairs.by_ref().take(count).collect();
        for (side, language) in ["en", "de"].into_iter().enumerate() {
            let text: String = pairs.iter().map(|pair| pair[side].clone() + "\n").collect();
            save(format!("{split}.{language}"), text.as_bytes())?;
        }
    }
    print(&format!("Wrote English and German sentences with numbers and dates to {folder}/.\n"))?;
    run_all(&TRANSLATION, &folder, run_command)?;
    print(
        "\nThe S- lines were not in the training data, and the H- lines are their translations.\n",
    )?;

    for number in 0..SONGS {
        save(format!("midi/song-{number:03}.mid"), &to_midi(&music::song(number)))?;
    }
    print(&format!("\nWrote {SONGS} little songs to {folder}/midi/.\n"))?;
    run_all(&MUSIC, &folder, run_command)?;
    print(&format!(
        "\nThe models are {folder}/model.safetensors and {folder}/musicbert.safetensors.\n"
    ))
}

fn run_all(commands: &[&str], folder: &str, run_command: RunCommand<'_>) -> Result<()> {
    commands.iter().try_for_each(|command| {
        let line = format!("ferroseq {}", command.replace("DIR", folder));
        print(&format!("\n$ {line}\n"))?;
        run_command(line.split(' ').map(OsString::from).collect())
    })
}

/// Makes `ferroseq-demo`, or `ferroseq-demo-2` and so on if that is taken.
fn new_folder() -> Result<String> {
    let mut name = "ferroseq-demo".to_owned();
    for next in 2.. {
        match std::fs::create_dir(&name) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                name = format!("ferroseq-demo-{next}")
            }
            Err(cause) => {
                return Err(InputError::io("create the folder", Path::new(&name), &cause).into());
            }
            Ok(()) => break,
        }
    }
    Ok(name)
}
