//! Dynamic loss scaling, which keeps f16 gradients within range.

use ferroseq_model::LossScale;

use crate::config::TrainOptions;

#[derive(Debug)]
pub(crate) struct LossScaler {
    pub(crate) state: LossScale,
    window: u64,
    floor: f64,
    hopeless: f64,
    overflows_at_floor: u32,
}

impl LossScaler {
    pub(crate) fn new(options: &TrainOptions, ranks: usize, restored: Option<LossScale>) -> Self {
        let flags = &options.loss_scale;
        Self {
            state: restored.unwrap_or(LossScale { scale: flags.fp16_init_scale, clean_updates: 0 }),
            window: flags
                .fp16_scale_window
                .unwrap_or((1 << 14) / (ranks * options.update_freq.for_epoch(1)) as u64)
                .max(1),
            floor: flags.threshold_loss_scale.unwrap_or(0.0),
            hopeless: flags.min_loss_scale,
            overflows_at_floor: 0,
        }
    }

    pub(crate) fn note_success(&mut self) {
        self.overflows_at_floor = 0;
        self.state.clean_updates += 1;
        if self.state.clean_updates.is_multiple_of(self.window) {
            self.state.scale *= 2.0;
        }
    }

    /// Halves the scale. Returns false if it is so low that the scale cannot be the cause.
    pub(crate) fn note_overflow(&mut self) -> bool {
        const MOST_IN_A_ROW: u32 = 50;
        self.overflows_at_floor += u32::from(self.state.scale <= self.floor);
        self.state =
            LossScale { scale: (self.state.scale / 2.0).max(self.floor), clean_updates: 0 };
        self.state.scale > self.hopeless && self.overflows_at_floor < MOST_IN_A_ROW
    }
}

#[test]
fn the_scale_doubles_after_a_clean_window_and_halves_on_overflow() {
    let state = LossScale { scale: 4.0, clean_updates: 0 };
    let mut scaler =
        LossScaler { state, window: 2, floor: 0.0, hopeless: 1.0, overflows_at_floor: 0 };
    scaler.note_success();
    assert!(scaler.note_overflow());
    scaler.note_success();
    assert_eq!(scaler.state.scale, 2.0);
    scaler.note_success();
    assert_eq!(scaler.state.scale, 4.0);
    assert!(scaler.note_overflow() && !scaler.note_overflow());
}

#[test]
fn a_floor_under_the_scale_does_not_make_overflows_endless() {
    let state = LossScale { scale: 4.0, clean_updates: 0 };
    let mut scaler =
        LossScaler { state, window: 2, floor: 2.0, hopeless: 1.0, overflows_at_floor: 0 };
    assert_eq!((0..100).position(|_| !scaler.note_overflow()), Some(50));
}
