use std::fs;
use std::io::{Seek, SeekFrom, Write};

use super::{Dataset, index};
use crate::{Dictionary, Result};

fn dictionary() -> Dictionary {
    Dictionary::parse("a 1\nb 1\n", "test").unwrap()
}

fn mmap_index(code: u8, lengths: &[i32], offsets: &[i64]) -> Vec<u8> {
    let mut index = [index::MMAP_MAGIC, &1u64.to_le_bytes(), &[code]].concat();
    index.extend((lengths.len() as u64).to_le_bytes());
    index.extend(lengths.iter().flat_map(|length| length.to_le_bytes()));
    index.extend(offsets.iter().flat_map(|offset| offset.to_le_bytes()));
    index
}

fn open(index: &[u8], bin: &[u8]) -> Result<Dataset> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("d.idx"), index).unwrap();
    fs::write(folder.path().join("d.bin"), bin).unwrap();
    Dataset::open(&folder.path().join("d"), &dictionary())
}

#[test]
fn every_element_type_is_read() {
    for (code, size) in (1..=10).zip([1, 1, 2, 4, 8, 8, 8, 2, 4, 8]) {
        let stored = |id: u32| match code {
            6 | 7 => f64::from(id).to_le_bytes().to_vec(),
            _ => u64::from(id).to_le_bytes()[..size].to_vec(),
        };
        let bin: Vec<u8> = [4, 5, 2, 5, 2].into_iter().flat_map(stored).collect();
        let dataset = open(&mmap_index(code, &[3, 2], &[0, 3 * size as i64]), &bin).unwrap();
        assert_eq!([dataset.get(0), dataset.get(1)], [vec![4, 5, 2], vec![5, 2]], "code {code}");
    }
}

#[test]
fn an_index_cut_anywhere_is_refused() {
    let index = mmap_index(1, &[2, 1], &[0, 2]);
    assert!(open(&index, &[4, 2, 2]).is_ok());
    for cut in 0..index.len() {
        assert!(open(&index[..cut], &[4, 2, 2]).is_err(), "cut at {cut}");
    }
}

#[test]
fn only_used_sentences_are_checked_against_the_dictionary() {
    let dataset = open(&mmap_index(1, &[2, 2], &[0, 2]), &[4, 2, 6, 2]).unwrap();
    dataset.check_ids(&dictionary(), |sentence| sentence == 0).unwrap();
    let error = dataset.check_ids(&dictionary(), |_| true).unwrap_err().to_string();
    assert!(error.ends_with("sentence 2: id 6 is beyond the dictionary's 6 symbols"), "{error}");
}

#[test]
fn offsets_past_four_gibibytes_are_read_whether_or_not_they_wrapped() {
    let folder = tempfile::tempdir().unwrap();
    let lengths = [1 << 30, 1 << 30, 5, 2];
    let offsets = [0, 1 << 31, 1 << 32, (1 << 32) + 10];
    let mut bin = fs::File::create(folder.path().join("d.bin")).unwrap();
    bin.seek(SeekFrom::Start(offsets[3] as u64)).unwrap();
    bin.write_all(&[5, 0, 2, 0]).unwrap();
    for stored in [offsets, offsets.map(|offset| i64::from(offset as i32))] {
        fs::write(folder.path().join("d.idx"), mmap_index(8, &lengths, &stored)).unwrap();
        let dataset = Dataset::open(&folder.path().join("d"), &dictionary()).unwrap();
        assert_eq!(dataset.get(3), [5, 2]);
    }
}
