//! The settings of LoRA.

use crate::{Error, Resolver, Result};

/// The linear layers that can have an adapter.
const LAYERS: [&str; 6] = ["q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"];

#[derive(Debug, Clone, serde::Serialize)]
pub(crate) struct Lora {
    pub(crate) rank: usize,
    alpha: f64,
    targets: Vec<String>,
}

impl Lora {
    /// What follows a layer's name in those of A and B, as in PEFT.
    pub(crate) const SUFFIXES: [&str; 2] = [".lora_A.weight", ".lora_B.weight"];

    /// `None` without `--lora-rank`.
    pub(crate) fn read(reader: &mut Resolver) -> Result<Option<Self>> {
        let Some(rank) = reader.optional("lora_rank")? else {
            if reader.optional::<f64>("lora_alpha")?.is_some()
                || reader.list("lora_targets")?.is_some()
            {
                return Err(Error::settings(
                    "--lora-alpha and --lora-targets need --lora-rank",
                    "add --lora-rank 16",
                ));
            }
            return Ok(None);
        };
        let rank = reader.size("lora_rank", rank, 1..=1024)?;
        let alpha = reader.value("lora_alpha", 32.0)?;
        if alpha <= 0.0 {
            return Err(Resolver::invalid("lora_alpha", alpha, "give a number above 0"));
        }
        let mut targets =
            reader.list("lora_targets")?.unwrap_or_else(|| LAYERS.map(String::from).into());
        if let Some(unknown) = targets.iter().find(|target| !LAYERS.contains(&target.as_str())) {
            return Err(Resolver::invalid(
                "lora_targets",
                unknown,
                &format!("choose among {}", LAYERS.join(",")),
            ));
        }
        targets.sort();
        Ok(Some(Self { rank, alpha, targets }))
    }

    /// What B·A is multiplied by.
    pub(crate) fn scale(&self) -> f64 {
        self.alpha / self.rank as f64
    }

    /// Whether the linear layer called `name` has an adapter.
    pub(crate) fn is_for(&self, name: &str) -> bool {
        self.targets.iter().any(|target| name.rsplit('.').next() == Some(target))
    }
}
