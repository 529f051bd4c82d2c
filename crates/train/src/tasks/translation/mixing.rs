//! How much of each direction an epoch has.

use ferroseq_data::Mixture;
use ferroseq_model::{Resolver, Settings};

use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// Every pair once.
    Concat,
    Uniform,
    Temperature,
}

/// fairseq's flags of sampling.
pub(super) struct Mixing {
    method: Method,
    temperature: f64,
    /// By names like `main:en-de`. They take the method's place.
    weights: Option<Settings>,
    epoch_size: Option<usize>,
}

impl Mixing {
    pub(super) fn read(reader: &mut Resolver) -> Result<Self> {
        // fairseq's RoundRobin has no weights either.
        let methods = [
            ("concat", Method::Concat),
            ("RoundRobin", Method::Concat),
            ("uniform", Method::Uniform),
            ("temperature", Method::Temperature),
        ];
        let method = reader.choice("sampling_method", "concat", &methods)?;
        let temperature = reader.optional("sampling_temperature")?;
        if let Some(temperature) =
            temperature.filter(|temperature| !(0.01..=1e6).contains(temperature))
        {
            return Err(Resolver::invalid(
                "sampling_temperature",
                temperature,
                "give a number from 0.01; 1.5 to 5 is usual",
            ));
        }
        let weights =
            reader.optional::<serde_json::Value>("sampling_weights")?.map(|weights| match weights
                .as_str()
            {
                Some(text) => Settings::from_python(text)
                    .map_err(|help| Resolver::invalid("sampling_weights", text, &help)),
                None => Ok(Settings::of(&weights)),
            });
        let epoch_size = match reader.optional("virtual_data_size")? {
            Some(size) => Some(reader.size("virtual_data_size", size, 1..=u32::MAX as usize)?),
            None => None,
        };
        Ok(Self {
            method,
            temperature: temperature.unwrap_or(1.5),
            weights: weights.transpose()?,
            epoch_size,
        })
    }

    /// Warns of `given` flags that do nothing beside the others.
    pub(super) fn warn_of_idle(&self, given: &Settings) {
        if given.contains("sampling_temperature") && self.method != Method::Temperature {
            log::warn!(
                "--sampling-temperature has no effect without --sampling-method temperature"
            );
        }
        if self.epoch_size.is_some() && self.method == Method::Concat && self.weights.is_none() {
            log::warn!("--virtual-data-size has no effect with --sampling-method concat");
        }
    }

    /// For `directions` with so many pairs. There is none if every epoch has each pair once.
    pub(super) fn mixture(
        &self,
        directions: &[String],
        sizes: Vec<usize>,
    ) -> Result<Option<Mixture>> {
        if let Some(empty) = sizes.iter().position(|&size| size == 0) {
            return Err(Error::input(
                format!("{} has no pairs to train on", directions[empty]),
                "leave it out of --lang-pairs",
            ));
        }
        let weights = match (&self.weights, self.method) {
            (Some(given), _) => directions
                .iter()
                .map(|direction| weight_of(direction, given))
                .collect::<Result<_>>()?,
            (None, Method::Concat) => return Ok(None),
            (None, Method::Uniform) => vec![1.0; sizes.len()],
            (None, Method::Temperature) => Mixture::weights(&sizes, self.temperature),
        };
        let mixture = Mixture::new(sizes.clone(), &weights, self.epoch_size);
        let shares = directions.iter().zip(mixture.counts()).zip(sizes);
        let shares: Vec<_> = shares
            .map(|((direction, count), size)| format!("{direction} {count} of {size}"))
            .collect();
        log::info!("an epoch draws about these pairs: {}", shares.join(", "));
        Ok(Some(mixture))
    }
}

fn weight_of(name: &str, weights: &Settings) -> Result<f64> {
    let weight: Option<f64> =
        [format!("main:{name}"), name.to_owned()].iter().find_map(|key| weights.get(key).ok()?);
    weight.filter(|weight| (1e-9..=1e9).contains(weight)).ok_or_else(|| {
        Error::settings(
            format!("--sampling-weights has no number above 0 for {name}"),
            format!("give each direction one, as in \"{{'main:{name}': 0.5}}\""),
        )
    })
}
