//! `midi tokens`, `encode` and `decode`, on files that are written here byte by byte.

use crate::support::{Run, Sandbox};

/// A file of 96 ticks a beat, from each track's events: a delta time and the bytes that follow it.
pub(crate) fn midi(tracks: &[&[(u32, &[u8])]]) -> Vec<u8> {
    let mut file = [&b"MThd\0\0\0\x06\0\x01\0"[..], &[tracks.len() as u8, 0, 96]].concat();
    for events in tracks {
        let mut track = Vec::new();
        for (delta, bytes) in events.iter().chain(&[(0, &[0xFF, 0x2F, 0][..])]) {
            track.extend([21, 14, 7].map(|shift| 0x80 | (delta >> shift) as u8));
            track.push(*delta as u8 & 0x7F);
            track.extend(*bytes);
        }
        file.extend([&b"MTrk"[..], &(track.len() as u32).to_be_bytes(), &track].concat());
    }
    file
}

/// A tune of `notes` crotchets, different for each `number`, in 3/4 if `is_waltz`.
pub(crate) fn tune(number: u32, notes: u32, is_waltz: bool) -> Vec<u8> {
    let key = |note: u32| (40 + (note * note * (number + 1) + note * (number / 7 + 3)) % 47) as u8;
    let messages: Vec<[[u8; 3]; 2]> =
        (0..notes).map(|note| [[0x90, key(note), 80], [0x80, key(note), 0]]).collect();
    let signature = [0xFF, 0x58, 4, if is_waltz { 3 } else { 4 }, 2, 24, 8];
    let events = messages.iter().flat_map(|[on, off]| [(0, &on[..]), (96, &off[..])]);
    midi(&[&[(0, &signature[..])].into_iter().chain(events).collect::<Vec<_>>()])
}

/// `songs/waltz/` and `songs/march/`, with twelve tunes each.
pub(crate) fn with_songs() -> Sandbox {
    let sandbox = Sandbox::new();
    for number in 0..24 {
        let style = ["waltz", "march"][number as usize % 2];
        std::fs::create_dir_all(sandbox.path(&format!("songs/{style}"))).unwrap();
        sandbox.write(
            &format!("songs/{style}/{number}.mid"),
            tune(number, 20 + number, style == "waltz"),
        );
    }
    sandbox
}

fn tokens(file: &[u8]) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("song.mid", file);
    sandbox.run("midi tokens song.mid").stdout
}

#[test]
fn notes_pair_up_and_take_their_fields_by_the_originals_rules() {
    let conductor: &[(u32, &[u8])] =
        &[(0, &[0xFF, 0x58, 4, 3, 2, 24, 8]), (288, &[0xFF, 0x51, 3, 0x0F, 0x42, 0x40])];
    let melody: &[(u32, &[u8])] = &[
        (0, &[0x90, 60, 100]),
        (48, &[60, 7]),
        // A note takes the program that is set when it ends, and one note-off ends both notes.
        (0, &[0xC0, 24]),
        (48, &[0x90, 60, 0]),
        (195, &[0x99, 36, 127]),
        (3, &[0x89, 36, 0]),
        // A note that never ends, and a note of no length.
        (0, &[0x91, 70, 50]),
        (0, &[0x92, 71, 50]),
        (0, &[0x82, 71, 0]),
    ];
    assert_eq!(
        tokens(&midi(&[conductor, melody])),
        "0 0 24 60 16 25 8 35\n0 8 24 60 8 1 8 35\n1 0 128 164 1 31 8 23\n"
    );
}

#[test]
fn what_the_original_drops_for_no_good_reason_is_read() {
    let events: &[(u32, &[u8])] = &[
        (0, &[0xFF, 0x59, 2, 99, 255]),
        (0, &[0x90, 60, 100]),
        (48, &[0xFF, 0x6A, 0]),
        (0, &[0xF0, 1, 0xF7]),
        (48, &[60, 0]),
    ];
    let mut file = midi(&[events]);
    file.splice(14..14, *b"Junk\0\0\0\x02ab");
    file.extend(b"trailing bytes");
    assert_eq!(tokens(&file), "0 0 0 60 16 25 9 35\n");
}

#[test]
fn a_damaged_file_is_refused_or_read_but_never_panics() {
    let sandbox = Sandbox::new();
    let whole = tune(0, 6, true);
    for position in 0..whole.len() {
        sandbox.write("cut.mid", &whole[..position]);
        sandbox.refuse("midi tokens cut.mid", &["cut.mid"]);
        let mut changed = whole.clone();
        changed[position] ^= 0xC3;
        sandbox.write("changed.mid", changed);
        let run = Run::of(&mut sandbox.command("midi tokens changed.mid --whole".split(' ')), "");
        assert!(matches!(run.code, Some(0 | 1)), "{}", run.stderr);
    }
}

#[test]
fn decoding_gives_the_same_octuples_back() {
    let sandbox = Sandbox::new();
    let many_instruments: String =
        (1..40).map(|program| format!("9 3 {program} 50 0 0 8 20\n")).collect();
    let notes = format!(
        "0 0 0 60 16 25 9 35\n0 16 0 60 40 31 9 48\n2 5 128 170 3 0 8 0\n{many_instruments}"
    );
    sandbox.write("notes.txt", &notes);
    sandbox.run("midi decode notes.txt --out song.mid");
    assert_eq!(sandbox.run("midi tokens song.mid").stdout, notes);

    sandbox.write("notes.txt", "0 0 0 60 16 25 9 35\n0 0 0 60 16 32 9 35\n");
    sandbox.refuse(
        "midi decode notes.txt --out bad.mid",
        &["notes.txt, line 2", "the velocity is 32"],
    );
    assert!(!sandbox.path("bad.mid").exists());
}

#[test]
fn encoding_accounts_for_every_file_and_keeps_each_song_in_one_split() {
    let sandbox = with_songs();
    sandbox.write("songs/waltz/copy.MIDI", tune(0, 20, false));
    sandbox.write("songs/silent.mid", midi(&[&[]]));
    sandbox.write("songs/text.mid", "not music");
    let mut zip = zip::ZipWriter::new(std::fs::File::create(sandbox.path("long.zip")).unwrap());
    zip.start_file(
        "inner/long.mid",
        zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Deflated),
    )
    .unwrap();
    std::io::Write::write_all(&mut zip, &tune(50, 2000, true)).unwrap();
    zip.finish().unwrap();

    let run = sandbox.run("midi encode songs long.zip --out a");
    assert!(
        run.stdout.starts_with(
            "28 files: 25 used, 1 unreadable, 1 blank, 1 duplicate (23 train, 1 valid, 1 test)"
        ),
        "{}",
        run.stdout
    );
    let report = sandbox.text("a/report.tsv");
    assert_eq!(report.lines().count(), 29);
    assert!(
        report.contains("copy.MIDI\tduplicate\tit repeats songs/waltz/0.mid")
            && report.contains("long.zip/inner/long.mid\t")
    );
    for split in ["train", "valid", "test"] {
        let last_row = report.lines().rfind(|row| row.contains(&format!("\t{split}\t"))).unwrap();
        assert!(last_row.ends_with(&format!(
            " to {}",
            sandbox.text(&format!("a/midi_{split}.txt")).lines().count()
        )));
    }

    Run::of(
        sandbox
            .command("midi encode songs long.zip --out b".split(' '))
            .env("RAYON_NUM_THREADS", "1"),
        "",
    )
    .succeeded();
    sandbox.run("midi encode songs long.zip --out c --seed 2");
    let train = ["a", "b", "c"].map(|folder| sandbox.read(&format!("{folder}/midi_train.txt")));
    assert!(train[0] == train[1] && train[0] != train[2]);
}

#[test]
fn a_failed_write_leaves_no_file() {
    let sandbox = with_songs();
    let script = format!(
        "trap '' XFSZ; ulimit -f 40; exec {} midi encode songs --out out",
        crate::support::program().display()
    );
    Run::of(
        std::process::Command::new("sh").args(["-c", &script]).current_dir(sandbox.path("")),
        "",
    )
    .refused(&["cannot write out/midi_train.txt"]);
    assert_eq!(std::fs::read_dir(sandbox.path("out")).unwrap().count(), 0);
}

#[test]
fn overlapping_notes_of_one_key_keep_their_lengths() {
    let sandbox = Sandbox::new();
    let notes = "0 0 0 60 16 20 9 35\n0 4 0 60 2 20 9 35\n";
    sandbox.write("notes.txt", notes);
    sandbox.refuse("midi decode notes.txt --out notes.txt", &["both an input and the output"]);
    sandbox.run("midi decode notes.txt --out notes.mid");
    assert_eq!(sandbox.run("midi tokens notes.mid").stdout, notes);
}
