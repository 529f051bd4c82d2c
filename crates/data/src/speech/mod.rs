//! Speech and filmed lips: manifests, decoding, features, labels and masks, as HuBERT and AV-HuBERT
//! have them.

mod audio;
mod description;
mod feature_files;
mod filter_banks;
mod grey;
mod labels;
mod listing;
mod manifest;
mod masks;
mod mfcc;
mod mp4;
mod noise;
mod spectrum;
mod video;
mod wav;

pub use audio::{Audio, AudioHeader, AudioSource, standardize};
pub use description::{describe_speech, duration};
pub use feature_files::{FeatureFiles, FeatureWriter, Origin};
pub use filter_banks::{FILTER_BANK_RATE, FILTERS, StackedFilterBanks};
pub use labels::{Labels, read_label_dictionary};
pub use listing::{Listing, Splitting};
pub use manifest::{Clip, Manifest};
pub use masks::{SpanLengths, SpanMasking, substitutes};
pub use mfcc::{MFCC_RATE, MFCC_WIDTH, mfccs};
pub use noise::Noise;
pub use video::{Crop, VIDEO_RATE, Video, VideoHeader};
