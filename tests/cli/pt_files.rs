//! fairseq's checkpoints as scripts and other machines write them, and our own as other tools rewrite them.

use std::io::{Cursor, Read, Write};

use safetensors::SafeTensors;
use zip::CompressionMethod;
use zip::write::SimpleFileOptions;

use crate::support::{LAST, Sandbox, TINY};

/// Writes `models/post.pt` again as `name`, with each member passed through `change`.
fn rewrite(
    sandbox: &Sandbox,
    name: &str,
    method: CompressionMethod,
    change: impl Fn(&str, &mut Vec<u8>),
) {
    let mut old = zip::ZipArchive::new(Cursor::new(sandbox.read("models/post.pt"))).unwrap();
    let mut new = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..old.len() {
        let mut member = old.by_index(index).unwrap();
        let name = String::from_utf8(member.name_raw().to_vec()).unwrap();
        let mut bytes = Vec::new();
        member.read_to_end(&mut bytes).unwrap();
        change(&name, &mut bytes);
        new.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        new.write_all(&bytes).unwrap();
    }
    sandbox.write(name, new.finish().unwrap().into_inner());
}

fn every_use(file: &str) -> [String; 7] {
    [
        format!("validate joined --path {file}"),
        format!("generate joined --path {file}"),
        format!("inspect {file}"),
        format!("export {file} --out out.safetensors"),
        format!("average --inputs {file} --output out.safetensors"),
        format!("train joined --finetune-from-model {file} --max-update 1"),
        format!("train joined --restore-file {file} --max-update 1"),
    ]
}

#[test]
fn numpy_values_give_the_position_and_the_settings() {
    let report = Sandbox::new().run("inspect models/numpy_values.pt").stdout;
    for fact in
        ["100 updates, 3 batches into epoch 7", "best score 1.25", "attention_dropout: 0.1\n"]
    {
        assert!(report.contains(fact), "{fact} is not in {report}");
    }
}

#[test]
fn a_weight_that_is_not_finite_is_refused_by_name() {
    let sandbox = Sandbox::new();
    for value in [f32::NAN, f32::NEG_INFINITY] {
        rewrite(&sandbox, "bad.pt", CompressionMethod::Stored, |name, bytes| {
            if name.ends_with("/data/3") {
                bytes[4..8].copy_from_slice(&value.to_le_bytes());
            }
        });
        for line in every_use("bad.pt") {
            sandbox
                .refuse(&line, &["bad.pt: encoder.layers.0.self_attn.k_proj.weight is not finite"]);
        }
    }
}

#[test]
fn a_sound_file_that_is_not_read_is_not_called_damaged() {
    let sandbox = Sandbox::new();
    rewrite(&sandbox, "big.pt", CompressionMethod::Stored, |name, bytes| {
        if name.ends_with("/byteorder") {
            *bytes = b"big".to_vec();
        }
    });
    rewrite(&sandbox, "deflated.pt", CompressionMethod::Deflated, |_, _| {});
    for (file, cause) in [
        ("big.pt", "big-endian"),
        ("deflated.pt", "compressed"),
        ("models/quantized.pt", "encoder.fc.weight"),
    ] {
        sandbox.refuse(&format!("inspect {file}"), &["ferroseq cannot read it", cause]);
    }
}

#[test]
fn an_unknown_architecture_is_named() {
    let sandbox = Sandbox::new();
    for name in ["lstm", "roberta", "mbart", "quantized"] {
        for line in every_use(&format!("models/{name}.pt")) {
            println!("{line}");
            sandbox.refuse(&line, &[&format!("{name}_small")]);
        }
    }
}

#[test]
fn a_file_that_another_tool_has_rewritten_is_called_so() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("train joined {TINY} --max-update 1"));
    let bytes = sandbox.read(LAST);
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    sandbox.write("bare.safetensors", safetensors::serialize(tensors.clone(), None).unwrap());
    sandbox.refuse("inspect bare.safetensors", &["rewrote it without ferroseq's metadata"]);
    let metadata = SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone();
    sandbox.write(
        "fewer.safetensors",
        safetensors::serialize(tensors[1..].to_vec(), metadata).unwrap(),
    );
    sandbox.refuse("inspect fewer.safetensors", &["another tool has changed it"]);
}
