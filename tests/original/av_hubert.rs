//! What the original AV-HuBERT computes for two clips of GRID, with weights that are drawn by a rule.

use candle_core::{DType, Device, Tensor};
use ferroseq::data::Draws;
use ferroseq::data::speech::{AudioSource, MFCC_WIDTH, StackedFilterBanks, Video, mfccs};
use ferroseq::model::{
    Checkpoint, Compute, Hubert, HubertKind, Layout, ModelFile, Parameters, Purpose, TrainingState,
    Weight,
};

use crate::shared;
use crate::support::{LAST, Run, Sandbox, assert_close};

const TRAIN: &str = "train data --arch av_hubert --labels mfcc --label-rate 100 --sample-rate 25 --pad-audio \
    --random-crop=false --normalize --stack-order-audio 4 --encoder-layers 2 --encoder-embed-dim 32 \
    --encoder-ffn-embed-dim 48 --encoder-attention-heads 2 --final-dim 16 --untie-final-proj --layer-norm-first \
    --dropout 0 --attention-dropout 0 --feature-grad-mult 0.1 --loss-weights [10] --selection-type same_seq \
    --mask-prob-audio 0.8 --max-tokens 1000 --max-update 1 --optimizer adam --lr 0.001 --disable-validation \
    --log-format json --log-interval 1";
const FEATURE_MASKING: &str = "--masking-type feature --mask-prob-image 0.8";
const INPUT_MASKING: &str = "--masking-type input --mask-prob-image 0.3 --mask-length-image 5";

fn grid(name: &str) -> std::path::PathBuf {
    shared("data/speech/grid").join(name)
}

/// It has the first two clips in `data`, and the model in `drawn.safetensors`.
fn with_drawn_weights(masking: &str) -> Sandbox {
    let sandbox = Sandbox::empty();
    std::fs::create_dir(sandbox.path("data")).unwrap();
    let lines = |name: &str, skipped: usize| {
        let text = std::fs::read_to_string(grid(name)).unwrap();
        // A batch has clips of one size in an order of the seed's.
        text.lines()
            .skip(skipped)
            .take(2)
            .fold(String::new(), |later, line| format!("{line}\n{later}"))
    };
    sandbox.write("data/train.tsv", format!("{}\n{}", grid("").display(), lines("train.tsv", 1)));
    sandbox.write("data/train.mfcc", lines("train.mfcc", 0));
    sandbox.write("data/dict.mfcc.txt", std::fs::read(grid("dict.mfcc.txt")).unwrap());
    sandbox.run(&format!("{TRAIN} {masking} --save-dir shape"));
    let file = ModelFile::open(&sandbox.path("shape/checkpoint_last.safetensors")).unwrap();
    let mut layout = Layout::default();
    Hubert::new(HubertKind::AudioVisual.config_of(&file).unwrap(), &mut layout);
    let parameters =
        Parameters::new(layout, &Compute::new(Device::Cpu, DType::F32), Purpose::Training).unwrap();
    let mut weights: Vec<&Weight> = parameters.layout().weights().iter().collect();
    weights.sort_by_key(|weight| weight.name());
    let mut draws = Draws::new(0);
    for weight in weights {
        parameters
            .weights()
            .slice_set(&drawn(weight, &mut draws), 0, weight.range().start)
            .unwrap();
    }
    let checkpoint = Checkpoint {
        description: file.description(),
        parameters: &parameters,
        slots: &[],
        ema: None,
        training: &TrainingState::default(),
    };
    checkpoint.save(&sandbox.path("drawn.safetensors")).unwrap();
    sandbox
}

fn drawn(weight: &Weight, draws: &mut Draws) -> Tensor {
    let (name, count) = (weight.name(), weight.range().len());
    let (middle, reach) = match weight.shape() {
        _ if name.ends_with("weight_g") || name.ends_with("running_var") => (0.75, 0.25),
        [_] if name.ends_with("weight") => (0.75, 0.25),
        [rows, _, ..] => (0.0, (3.0 * *rows as f64 / count as f64).sqrt()),
        _ => (0.0, 0.2),
    };
    let values = (0..count).map(|_| (middle + reach * (2.0 * draws.uniform() - 1.0)) as f32);
    Tensor::from_iter(values, &Device::Cpu).unwrap()
}

/// On the GPU, if the build has one.
fn run(sandbox: &Sandbox, line: &str) -> Run {
    Run::of(&mut sandbox.command(line.split_whitespace()), "").succeeded()
}

#[test]
#[ignore = "needs GRID"]
fn the_grey_values_the_filter_banks_and_the_mfccs_are_the_originals() {
    for (name, sum) in [("bbaf2n.mp4", 101_354_113), ("bbaf2n-420.mp4", 100_444_584)] {
        let video = Video::read(&grid(name)).unwrap();
        assert_eq!(video.grey.iter().map(|&grey| u64::from(grey)).sum::<u64>(), sum, "{name}");
    }
    let samples = AudioSource::new(&grid("bbaf2n.wav")).read_at(16_000).unwrap();
    let rows = StackedFilterBanks { stack: 4, normalize: true }.of(&samples, Some(75));
    assert_close(&rows[40 * 104..][..3], &[1.21292, -0.29587, -1.23502], 2e-5, "filter banks");
    let frames = mfccs(&samples, 16_000);
    assert_eq!(frames.len(), 296 * MFCC_WIDTH);
    let found = [0, 1, 2, 13, 26].map(|index| frames[100 * MFCC_WIDTH + index]);
    assert_close(&found, &[-6.9896, -2.1880, 5.3228, 2.6323, -2.3833], 1e-4, "MFCCs");
}

#[test]
#[ignore = "needs GRID"]
fn the_features_of_either_modality_and_of_both_are_the_originals() {
    let sandbox = with_drawn_weights(FEATURE_MASKING);
    sandbox.run("export drawn.safetensors --format fairseq --out drawn.pt");
    let audio = format!("--audio {}", grid("bbaf2n.wav").display());
    let video = format!("--video {}", grid("bbaf2n.mp4").display());
    for (flags, wanted) in [
        (format!("{audio} {video} --layer 0"), [0.47023, 2.02168, -1.10344]),
        (format!("{audio} {video} --layer 1"), [0.22557, 1.05508, 2.07016]),
        (format!("{audio} {video}"), [0.42696, 0.65108, 0.78382]),
        (audio, [0.97399, 1.27685, -0.42523]),
        (video, [-0.23021, -0.34865, 0.88191]),
    ] {
        for model in ["drawn.safetensors", "drawn.pt"] {
            run(&sandbox, &format!("embed --path {model} {flags} --frames --out x.safetensors"));
            let features = &sandbox.tensors("x.safetensors")["features"];
            assert_eq!(features.len(), 75 * 32);
            assert_close(&features[40 * 32..][..3], &wanted, 2e-5, &flags);
        }
    }
}

#[test]
#[ignore = "needs GRID"]
fn a_training_pass_has_the_originals_masks_losses_and_gradients() {
    let keys = ["count_m_0", "loss", "loss_m_0", "loss_u_0", "loss_features_pen", "gnorm"];
    for (masking, logged, resnets_norm, variance) in [
        (FEATURE_MASKING, [72.0, 15.8975, 7.0095, 6.7222, 8.8880, 16.3161], 2.6064, 0.57659),
        (INPUT_MASKING, [102.0, 13.4022, 8.7886, 3.5714, 4.6136, 17.8787], 4.0552, 0.57632),
    ] {
        let sandbox = with_drawn_weights(masking);
        let line = format!("{TRAIN} {masking} --finetune-from-model drawn.safetensors");
        let whole = run(&sandbox, &line);
        // The log has three decimals.
        assert_close(&keys.map(|key| whole.series(key)[0]), &logged, 7e-4, masking);
        let stem =
            &sandbox.tensors(LAST)["feature_extractor_video.resnet.frontend3D.1.running_var"];
        assert_close(&stem[..1], &[variance], 1e-5, masking);
        let resnet = run(
            &sandbox,
            &format!("{line} --freeze * --unfreeze feature_extractor_video.resnet --save-dir part"),
        );
        assert_close(&resnet.series("gnorm"), &[resnets_norm], 7e-4, masking);
    }
}
