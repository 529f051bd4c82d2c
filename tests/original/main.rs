//! Beside the outputs of the original MusicBERT and AV-HuBERT. Those and their data are not ours to
//! distribute, so these tests run only when asked for, with the folder that has `reference/musicbert`,
//! `data/midi` and `data/speech`:
//!
//!     FERROSEQ_SHARED=../shared cargo test --release --test original -- --ignored

mod av_hubert;
mod commands;
mod model;
#[expect(dead_code, reason = "the other test binary uses the rest")]
#[path = "../cli/support.rs"]
mod support;

use std::io::Read;
use std::path::PathBuf;

fn shared(name: &str) -> PathBuf {
    let folder = std::env::var_os("FERROSEQ_SHARED").expect("FERROSEQ_SHARED names the folder");
    std::path::absolute(folder).unwrap().join(name)
}

fn reference(name: &str) -> PathBuf {
    shared("reference/musicbert").join(name)
}

fn gunzip(name: &str) -> String {
    let mut text = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(reference(name)).unwrap())
        .read_to_string(&mut text)
        .unwrap();
    text
}
