//! Where songs come from, what they are called, and which of them are held out.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use crate::midi::{tune, with_songs};
use crate::musicbert::TINY_BERT;
use crate::support::{LAST, Run, Sandbox};

fn zip(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn tar_gz(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut tar =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (name, bytes) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        tar.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

fn song(number: u32) -> Vec<u8> {
    tune(number, 20 + number, false)
}

fn put(sandbox: &Sandbox, name: &str, bytes: Vec<u8>) {
    std::fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
    sandbox.write(name, bytes);
}

/// Each file's status in the report of `midi encode`.
fn report(sandbox: &Sandbox, arguments: &str) -> BTreeMap<String, String> {
    sandbox.run(&format!("midi encode {arguments} --out raw"));
    let row = |line: &str| match line.split('\t').collect::<Vec<_>>()[..] {
        [file, status, _] => (file.to_owned(), status.to_owned()),
        _ => panic!("not three cells: {line}"),
    };
    sandbox.text("raw/report.tsv").lines().skip(1).map(row).collect()
}

fn log_of(sandbox: &Sandbox, data: &str) -> String {
    sandbox.run(&format!("train {data} {TINY_BERT} --max-update 1 --no-save")).stderr
}

#[test]
fn every_kind_of_file_and_archive_is_read_and_the_rest_are_counted() {
    let sandbox = Sandbox::empty();
    let size = |bytes: usize| (bytes as u32).to_le_bytes();
    let data = song(2);
    let rmi = [b"RIFF", &size(data.len() + 12)[..], b"RMIDdata", &size(data.len()), &data].concat();
    let inner = zip(&[("3.mid", song(3)), ("deep.tgz", tar_gz(&[("4.mid", song(4))]))]);
    let members = [
        ("a/0.MID", song(0)),
        ("a/1.kar", song(1)),
        ("a/2.rmi", rmi),
        ("a/._0.MID", Vec::new()),
        ("inner.zip", inner),
        ("cut.zip", b"PK".to_vec()),
        ("more.rar", Vec::new()),
        ("README", Vec::new()),
    ];
    sandbox.write("songs.zip", zip(&members));
    sandbox.write("songs.tar.gz", tar_gz(&members));
    members.iter().for_each(|(name, bytes)| put(&sandbox, &format!("songs/{name}"), bytes.clone()));
    for data in ["songs", "songs.zip", "songs.tar.gz"] {
        let log = log_of(&sandbox, data);
        assert!(
            log.contains("7 files: 5 used, 2 unreadable") && log.contains("skipping 1 other"),
            "{log}"
        );
    }
    let whole = sandbox.read("songs.tar.gz");
    sandbox.write("cut.tar.gz", &whole[..whole.len() - 5]);
    sandbox.refuse("train cut.tar.gz", &["cut.tar.gz", "not a whole tar"]);
    sandbox.refuse("train songs/more.rar", &["more.rar", "unpack it"]);
}

#[test]
fn more_songs_move_none_to_another_split() {
    let sandbox = Sandbox::empty();
    let add = |numbers: std::ops::Range<u32>| {
        numbers.for_each(|number| {
            put(&sandbox, &format!("songs/{}.mid", number * 37 % 100), song(number))
        });
    };
    add(0..60);
    let before = report(&sandbox, "songs --held-out 20");
    assert!(
        ["train", "valid", "test"].iter().all(|split| before
            .values()
            .filter(|of| of == split)
            .count()
            > 5)
    );
    let by_order = report(&sandbox, "songs --held-out 20 --split-by order");
    add(60..100);
    let is_kept = |old: &BTreeMap<_, _>, new: BTreeMap<_, _>| {
        old.iter().all(|(file, split)| new[file] == *split)
    };
    assert!(is_kept(&before, report(&sandbox, "songs --held-out 20")));
    assert!(!is_kept(&by_order, report(&sandbox, "songs --held-out 20 --split-by order")));
    let valid =
        report(&sandbox, "songs --held-out 20").values().filter(|split| *split == "valid").count();
    assert!(
        log_of(&sandbox, "songs --held-out 20").contains(&format!("valid has {valid} of the 100"))
    );
}

#[test]
fn train_valid_and_test_folders_are_the_splits() {
    let sandbox = Sandbox::empty();
    for number in 0..12 {
        let split = ["train", "train", "train", "train", "val", "Test"][number as usize / 2];
        let label = ["a", "b"][number as usize % 2];
        put(&sandbox, &format!("outer/{split}/{label}/{number}.mid"), song(number));
        put(&sandbox, &format!("wrapped/training/{split}/{label}/{number}.mid"), song(number));
        put(&sandbox, &format!("inner/{label}/{split}/{number}.mid"), song(number));
    }
    for data in ["outer", "inner", "wrapped"] {
        let log = log_of(&sandbox, &format!("{data} --task sentence_prediction"));
        for part in ["2 labels: a 6, b 6", "train has 8 of", "valid has 2 of"] {
            assert!(log.contains(part), "{log}");
        }
    }
    put(&sandbox, "packed/train.zip", zip(&[("0.mid", song(0)), ("1.mid", song(1))]));
    put(&sandbox, "packed/valid.zip", zip(&[("2.mid", song(2)), ("3.mid", song(3))]));
    assert!(log_of(&sandbox, "packed").contains("valid has 2 of the 4"));
    // A song that is also held out is not trained on.
    put(&sandbox, "outer/train/a/copy.mid", song(8));
    assert!(log_of(&sandbox, "outer").contains("train has 8 of the 12"));
}

#[test]
fn a_copy_with_another_label_is_kept_and_any_can_be() {
    let sandbox = with_songs();
    put(&sandbox, "songs/march/slow.mid", tune(0, 20, false));
    put(&sandbox, "songs/waltz/again.mid", tune(0, 20, true));
    for (flags, labels) in [("", "march 13, waltz 12"), ("--keep-duplicates", "march 13, waltz 13")]
    {
        let log = log_of(&sandbox, &format!("songs --task sentence_prediction {flags}"));
        assert!(log.contains(labels), "{log}");
    }
}

#[cfg(unix)]
#[test]
fn labels_that_differ_in_bytes_differ_and_names_stay_text() {
    use std::os::unix::ffi::OsStrExt;
    let sandbox = Sandbox::empty();
    for (number, label) in (0..12).zip([&b"\xBF\xEC"[..], b"\xB1\xAF", b"=a\tb\nc"].iter().cycle())
    {
        let folder = sandbox.path("songs").join(std::ffi::OsStr::from_bytes(label));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join(format!("{number}.mid")), song(number)).unwrap();
    }
    let run =
        sandbox.run(&format!("train songs {TINY_BERT} --task sentence_prediction --max-update 1"));
    assert!(run.stderr.contains("3 labels: %B1%AF 4, %BF%EC 4"), "{}", run.stderr);
    assert_eq!(report(&sandbox, "songs").len(), 12);

    let name = "=1+1\t\"x\n.mid";
    sandbox.write(name, song(1));
    let run = Run::of(&mut sandbox.on_cpu(["classify", "--path", LAST, name]), "").succeeded();
    assert!(run.stdout.starts_with(r#""'=1+1\t""x\n.mid""#), "{}", run.stdout);
    assert_eq!([run.stdout.lines().count(), run.stdout.matches('\t').count()], [1, 2]);
}

#[test]
fn a_table_of_labels_is_read_as_people_write_it() {
    let sandbox = with_songs();
    let table = |heading: &str, row: fn(u32, &str) -> String| {
        let rows = (0..24).map(|number| row(number, ["three", "four"][number as usize % 2]));
        [heading.to_owned()].into_iter().chain(rows).collect::<Vec<_>>().join("\n")
    };
    for text in [
        table("Tunes, by their metre\n\nlabel,midi_filename\n,", |number, label| {
            format!("{label},{number}.mid")
        }),
        table("file\tlabel\ttitle", |number, label| {
            format!("{number}.mid\t{label}\t{}Tune", ["\"", "", ""][number as usize % 3])
        }),
        table("name;path;label", |number, label| format!("Tune {number};{number}.mid;{label}")),
    ] {
        sandbox.write("labels.txt", &text);
        assert!(
            log_of(&sandbox, "songs --labels labels.txt").contains("2 labels: four 12, three 12"),
            "{text}"
        );
    }
    sandbox.write("labels.txt", "file,label,title\n0.mid,three,\"A\n1.mid,four,B\n2.mid,four,C\n");
    sandbox.refuse("train songs --labels labels.txt", &["labels.txt, line 2", "quote"]);
}

#[test]
fn a_run_over_folds_resumes_with_its_own_fold_and_no_other() {
    let sandbox = with_songs();
    let rows = (0..24)
        .map(|number| format!("{number}.mid,{},{}\n", ["three", "four"][number % 2], number / 6));
    sandbox.write("labels.csv", "file,label,fold\n".to_owned() + &rows.collect::<String>());
    let train = format!("train songs {TINY_BERT} --labels labels.csv --lr 0.01");
    sandbox.run(&format!("{train} --valid-fold 1 --max-update 9 --save-dir whole"));
    for flags in
        ["--valid-fold 1 --max-update 2", "--valid-fold 1 --max-update 5", "--max-update 9"]
    {
        sandbox.run(&format!("{train} {flags}"));
    }
    assert!(sandbox.tensors(LAST) == sandbox.tensors("whole/checkpoint_last.safetensors"));
    let moved =
        sandbox.run(&format!("{train} --restore-file {LAST} --save-dir moved --max-update 10"));
    assert!(moved.stderr.contains("train has 18 of"), "{}", moved.stderr);
    sandbox.refuse("train songs --task sentence_prediction --max-update 12", &["--labels"]);
    sandbox.refuse(
        &format!("{train} --valid-fold 2 --max-update 12"),
        &["--valid-fold 2", "--save-dir"],
    );
}

#[test]
fn an_export_knows_its_songs_and_unread_notes_are_told_of() {
    let sandbox = with_songs();
    let train = format!(
        "train songs {TINY_BERT} --task sentence_prediction --tokens-per-sample 128 --max-update 1"
    );
    assert!(sandbox.run(&train).stderr.contains("longer than a window of 14 notes"));
    sandbox.run(&format!("export {LAST} --out model.safetensors"));
    put(&sandbox, "songs/march/new.mid", song(50));
    assert!(
        sandbox
            .run("validate songs --path model.safetensors")
            .stderr
            .contains("trained on other songs")
    );
}
