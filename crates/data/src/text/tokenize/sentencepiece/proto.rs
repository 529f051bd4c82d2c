//! The fields of a `.model`.

use crate::io::protobuf::Wire;

// The kinds of piece, and of model.
pub(super) const NORMAL: u64 = 1;
pub(super) const UNKNOWN: u64 = 2;
pub(super) const CONTROL: u64 = 3;
pub(super) const USER_DEFINED: u64 = 4;
pub(super) const UNIGRAM: u64 = 1;
pub(super) const BPE: u64 = 2;

pub(super) fn integer(fields: &[(u64, Wire<'_>)], number: u64) -> Option<u64> {
    fields.iter().rev().find_map(|field| {
        if let (true, Wire::Integer(value)) = (field.0 == number, field.1) {
            Some(value)
        } else {
            None
        }
    })
}

pub(super) fn all_bytes<'a>(
    fields: &[(u64, Wire<'a>)],
    number: u64,
) -> impl Iterator<Item = &'a [u8]> {
    fields.iter().filter_map(move |field| {
        if let (true, Wire::Bytes(value)) = (field.0 == number, field.1) {
            Some(value)
        } else {
            None
        }
    })
}
