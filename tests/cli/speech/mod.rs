//! HuBERT and AV-HuBERT, on the tones and the drawn mouth of make_speech.py.

mod faults;
mod features;
mod gpu;
mod labels;
mod launch;
mod training;

use serde_json::Value;

use crate::support::Sandbox;

/// A small model, with every kind of dropout and random crops.
pub(crate) const SOUNDS: &str = "speech --arch hubert --labels km --label-rate 100 --max-tokens 16000 \
    --conv-feature-layers [(8,10,5)]+[(8,4,4)]*3 --conv-pos 6 --conv-pos-groups 2 --encoder-layers 2 \
    --encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --encoder-attention-heads 2 --dropout-input 0.1 \
    --encoder-layerdrop 0.3 --mask-length 3 --loss-weights [10] --optimizer adam --lr 0.01 --log-format json";

/// The ResNet has one size, so it sees only the middle of each frame.
const LIPS: &str = "speech/lips --arch av_hubert --label-dir speech --labels km --label-rate 100 --max-tokens 28 \
    --pad-audio --normalize --image-crop-size 16 --image-aug --conv-pos 6 --conv-pos-groups 2 --encoder-layers 1 \
    --encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --encoder-attention-heads 2 --mask-length-audio 3 \
    --mask-length-image 3 --loss-weights [10] --optimizer adam --lr 0.001 --log-format json --log-interval 1";

/// What fairseq and ffmpeg did with the fixtures.
fn expected(sandbox: &Sandbox) -> Value {
    serde_json::from_slice(&sandbox.read("speech/expected.json")).unwrap()
}

/// A WAV file of integers of so many `bits`.
fn wav(rate: u32, channels: u16, bits: u16, data: &[u8]) -> Vec<u8> {
    let frame = channels * bits / 8;
    let format = [
        &1u16.to_le_bytes()[..],
        &channels.to_le_bytes(),
        &rate.to_le_bytes(),
        &(rate * u32::from(frame)).to_le_bytes(),
        &frame.to_le_bytes(),
        &bits.to_le_bytes(),
    ];
    let chunk =
        |name: &[u8], body: &[u8]| [name, &(body.len() as u32).to_le_bytes(), body].concat();
    chunk(
        b"RIFF",
        &[&b"WAVE"[..], &chunk(b"fmt ", &format.concat()), &chunk(b"data", data)].concat(),
    )
}

/// The 16-bit samples of the first clip.
fn first_sound(sandbox: &Sandbox) -> Vec<u8> {
    sandbox.read("speech/clips/train0.wav").split_off(44)
}
