use crate::support::{Run, Sandbox, TINY};

#[test]
fn flags_that_cannot_work_are_refused_by_name() {
    let sandbox = Sandbox::new();
    let cases = [
        ("--encoder-attention-heads 5", "width of 16 cannot be divided among 5 heads"),
        ("--arch fconv_wmt_en_de", "\"fconv_wmt_en_de\" is not supported"),
        ("--dropout 1.5", "--dropout cannot be 1.5"),
        ("--adam-betas (0.9)", "two numbers below 1"),
        ("--lr nan", "--lr"),
        ("--max-tokens 0", "--max-tokens"),
        ("--update-freq 0", "--update-freq"),
        ("--label-smoothing 0.1", "add --criterion label_smoothed_cross_entropy"),
        ("--lr-scheduler polynomial_decay", "--total-num-update"),
        ("--best-checkpoint-metric bleu", "choose one of loss, ppl"),
        ("--encoder-layerdrop 0.2", "--encoder-layerdrop does not apply to --task translation"),
        ("--max-tokns 10", "--max-tokens"),
        ("--restore-file typo.pt", "cannot read typo.pt"),
        ("--restore-file models/pre.pt", "its encoder.embed_tokens.weight is"),
        ("--valid-subset dev", "no split named \"dev\""),
        ("--max-source-positions 9", "--skip-invalid-size-inputs-valid-test"),
        ("--encoder-embed-dim 1000000", "parameters and needs"),
        ("--save-dir text/train.en", "cannot create the folder text/train.en"),
    ];
    for (flags, message) in cases {
        sandbox.refuse(&format!("train joined {TINY} --max-epoch 1 {flags}"), &[message]);
        assert!(!sandbox.path("checkpoints").exists(), "{flags}");
    }
    sandbox.refuse(
        &format!("train lazy {TINY}"),
        &["--share-all-embeddings needs one dictionary", "--joined-dictionary"],
    );
    sandbox.refuse("generate joined --path models/post.pt --sampling", &["--beam 1"]);
    sandbox.refuse(
        "generate joined --path models/post.pt --min-len 9 --max-len-b 5",
        &["--min-len 9"],
    );
    sandbox.refuse(
        "generate lazy --path models/post.pt",
        &["source dictionary is not that of models/post.pt"],
    );
    sandbox.refuse("interactive --path models/post.pt", &["holds no dictionaries"]);
    sandbox.refuse("score --sys text/test.de --ref text/valid.de", &["has 12 lines", "has 21"]);
}

#[test]
fn flags_without_effect_old_spellings_and_prefixes_are_accepted() {
    let flags = "--num-workers 4 --ddp-backend=no_c10d --task translation --encoder-layerdrop 0.0 \
                 --max-sentences 9 --max-sentences 3 --min-lr 1e-9 --max-upd 1 --log-int 1 --no-save";
    let run = Sandbox::new().run(&format!("train joined {TINY} {flags}"));
    assert_eq!(run.series("bsz"), [3.0]);
    assert!(run.stderr.contains("no effect here: --num-workers\n"));
}

#[test]
fn a_prefix_keeps_its_meaning_beside_newer_flags() {
    let sandbox = Sandbox::new();
    let train = |flags: &str| {
        let run = sandbox.run(&format!("train joined {TINY} {flags} --max-update 1 --no-save"));
        run.series("train_loss")
    };
    let reverse = train("--source-lang de --target-lang en");
    assert_eq!(train("--sou de --targ=en"), reverse);
    assert_ne!(train(""), reverse);
}

#[test]
fn overlong_pairs_are_counted_in_training_and_skipped_on_request() {
    let flags =
        "--max-source-positions 9 --skip-invalid-size-inputs-valid-test --max-epoch 1 --no-save";
    let sandbox = Sandbox::new();
    let overlong =
        sandbox.text("text/train.en").lines().filter(|line| line.split(' ').count() > 8).count();
    assert!(
        sandbox
            .run(&format!("train joined {TINY} {flags}"))
            .stderr
            .contains(&format!("skipping {overlong} of 152 pairs"))
    );
    assert!(
        !sandbox
            .run(&format!("train joined {TINY} {flags} --truncate-source"))
            .stderr
            .contains("skipping")
    );
}

#[test]
fn damaged_data_is_refused_before_training() {
    type Damage = fn(&mut Vec<u8>);
    let cases: [(&str, Damage, &str); 6] = [
        ("dict.en.txt", Vec::clear, "has no words"),
        ("train.en-de.de.bin", |bytes| bytes.truncate(100), "has 100 bytes"),
        ("valid.en-de.de.bin", |bytes| bytes[1] = 9, "sentence 1: id"),
        ("train.en-de.en.idx", |bytes| bytes.truncate(50), "bytes early"),
        ("train.en-de.en.idx", |bytes| bytes[26] += 1, "sentence 2 is at offset"),
        ("dict.de.txt", |bytes| bytes.extend(b"the 1\n"), "\"the\" is already on line"),
    ];
    for (name, damage, message) in cases {
        let sandbox = Sandbox::new();
        let mut bytes = sandbox.read(&format!("joined/{name}"));
        damage(&mut bytes);
        sandbox.write(&format!("joined/{name}"), bytes);
        sandbox.refuse(&format!("train joined {TINY} --max-epoch 1"), &[name, message]);
    }
}

#[test]
fn a_dictionary_in_another_order_than_the_checkpoints_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("train joined {TINY} --max-update 1"));
    let reversed: String =
        sandbox.text("joined/dict.en.txt").lines().rev().map(|line| format!("{line}\n")).collect();
    sandbox.write("joined/dict.en.txt", &reversed);
    sandbox.write("joined/dict.de.txt", &reversed);
    for line in [
        &format!("train joined {TINY} --max-update 2"),
        "generate joined --path checkpoints/checkpoint_last.pt",
    ] {
        sandbox.refuse(line, &["source dictionary is not that of", "id 4 is"]);
    }
}

#[test]
fn a_checkpoint_that_is_cut_or_has_a_flipped_bit_is_refused() {
    let sandbox = Sandbox::new();
    let whole = sandbox.read("format/v1-checkpoint.safetensors");
    for position in (0..whole.len()).step_by(whole.len() / 101) {
        let mut flipped = whole.clone();
        flipped[position] ^= 1 << (position % 8);
        for damaged in [&flipped[..], &whole[..position]] {
            sandbox.write("damaged.safetensors", damaged);
            sandbox.refuse(
                "export damaged.safetensors --out out.safetensors",
                &["damaged.safetensors"],
            );
        }
    }
    let mut newer = whole.clone();
    let version =
        newer.windows(19).position(|window| window == br#""ferroseq_format":""#).unwrap() + 19;
    newer[version] = b'3';
    sandbox.write("newer.safetensors", newer);
    sandbox.refuse("validate joined --path newer.safetensors", &["version 3", "update ferroseq"]);
}

#[test]
fn a_damaged_pt_never_causes_a_panic() {
    let sandbox = Sandbox::new();
    for name in ["ancient", "post"] {
        let whole = sandbox.read(&format!("models/{name}.pt"));
        for position in (0..whole.len()).step_by(whole.len() / 101) {
            sandbox.write("damaged.pt", &whole[..position]);
            sandbox.refuse("export damaged.pt --out out.safetensors", &["damaged.pt"]);
            // The old container has no checksum, so a changed number may well be read.
            let mut changed = whole.clone();
            changed[position / 8] ^= 0x55;
            sandbox.write("damaged.pt", changed);
            let run = Run::of(
                &mut sandbox.command("export damaged.pt --out out.safetensors".split(' ')),
                "",
            );
            assert!(matches!(run.code, Some(0 | 1)), "{}", run.stderr);
        }
    }
}

#[test]
fn a_call_in_a_pickle_is_not_made() {
    let sandbox = Sandbox::new();
    let mut file = sandbox.read("models/ancient.pt");
    // The second of the five pickles is a version number; this one asks for a folder to be made.
    let version = file.windows(6).position(|window| window == b"\x80\x02M\xE9\x03.").unwrap();
    file.splice(version..version + 6, *b"\x80\x02cos\nmkdir\nX\x04\0\0\0made\x85R.");
    sandbox.write("calling.pt", file);
    sandbox.run("export calling.pt --out out.safetensors");
    assert!(!sandbox.path("made").exists());
}

#[test]
fn half_precision_on_the_cpu_is_said_to_be_f32() {
    let sandbox = Sandbox::new();
    let line = format!("train joined {TINY} --max-update 2 --no-save --cpu");
    let half = sandbox.run(&format!("{line} --fp16"));
    assert!(half.stderr.contains("the CPU computes in f32"));
    assert_eq!(half.series("train_loss"), sandbox.run(&line).series("train_loss"));
}

#[test]
#[cfg_attr(feature = "cuda", ignore = "needs a build without the cuda feature")]
fn half_precision_without_cuda_is_refused() {
    Sandbox::new().refuse(&format!("train joined {TINY} --fp16"), &["--features cuda", "--cpu"]);
}
