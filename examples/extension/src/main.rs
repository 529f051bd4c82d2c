//! All of ferroseq's command line, with these things added:
//!
//! - `--arch gru`: a recurrent translation model, written in candle-nn, with a task of its own;
//! - `--optimizer lion`: an optimiser;
//! - `--task translation_z_loss --z-loss X`: translation with a term that keeps the logits small;
//! - `--criterion focal --focal-gamma X`: a loss in place of the cross-entropy;
//! - `--arch transformer_pocket`: a very small transformer.

mod gru;
mod lion;
mod losses;

use std::process::ExitCode;

use ferroseq::model::Settings;
use ferroseq::train::Registry;

use gru::{GruFamily, GruFlags, GruTask};
use lion::Lion;
use losses::{Focal, ZLoss};

fn main() -> ExitCode {
    let mut pocket = Settings::default();
    pocket.set("arch", "transformer_tiny");
    pocket.set("encoder_embed_dim", 16);
    pocket.set("decoder_layers", 1);

    ferroseq::main(
        Registry::default()
            .family::<GruFlags>(GruFamily, "gru_translation")
            .task("gru_translation", GruTask::build)
            .optimizer("lion", |lion: Lion| Ok(Box::new(lion)))
            .task("translation_z_loss", |request, term: ZLoss| {
                request.translation(vec![Box::new(term)])
            })
            .criterion("focal", |focal: Focal| Ok(Box::new(focal)))
            .architecture("transformer_pocket", pocket),
    )
}
