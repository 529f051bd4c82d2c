//! HuBERT and AV-HuBERT for the original programs, and HuBERT for Transformers.

mod fairseq;
mod transformers;

pub(super) use fairseq::write_pt;
pub(super) use transformers::write_folder;
