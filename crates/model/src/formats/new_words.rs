//! Taking a model over to other dictionaries.

use ferroseq_data::{Dictionary, InputError, Tokenizer, UNK};

use super::stored::Stored;
use super::{Description, ModelFile};
use crate::{Error, Layout, Result, Weight};

/// How much of its random starting values a row has that starts at the mean of all, to tell it from others.
const NOISE: f32 = 0.1;

/// Where a symbol's rows come from.
enum Origin {
    /// This old id's.
    Kept(u32),
    /// The mean of these old ids' or, if there are none, of all.
    Mean(Vec<u32>),
    /// The seed.
    Fresh,
}

/// The values of `weight`, a row for each of the `origins` in an old `table`.
fn rebuild(table: &Stored, weight: &Weight, origins: &[Origin], seed: u32) -> Vec<f32> {
    let old = table.values();
    table.release();
    let width: usize = weight.shape()[1..].iter().product();
    let mean = |ids: &mut dyn ExactSizeIterator<Item = u32>| {
        let share = 1.0 / ids.len() as f64;
        let mut sums = vec![0.0; width];
        for id in ids {
            for (sum, &value) in sums.iter_mut().zip(&old[id as usize * width..]) {
                *sum += f64::from(value) * share;
            }
        }
        sums.into_iter().map(|sum| sum as f32).collect::<Vec<_>>()
    };
    let of_all = mean(&mut (0..table.shape()[0] as u32));
    let mut values = weight.initial_values(seed);
    for (row, origin) in values.chunks_exact_mut(width).zip(origins) {
        match origin {
            Origin::Kept(id) => row.copy_from_slice(&old[*id as usize * width..][..width]),
            Origin::Mean(ids) if ids.is_empty() => {
                row.iter_mut()
                    .zip(&of_all)
                    .for_each(|(value, mean)| *value = mean + NOISE * *value);
            }
            Origin::Mean(ids) => row.copy_from_slice(&mean(&mut ids.iter().copied())),
            Origin::Fresh => {}
        }
    }
    values
}

impl ModelFile {
    /// Rebuilds, in memory, the tables of the dictionary in `role` for the model of `description` and
    /// `layout`. A symbol that `old` has keeps its rows. Any other gets the starting values of `seed` or,
    /// if it has been added to a pre-trained tokenizer, those of its origins. Returns how many symbols
    /// kept theirs.
    #[doc(hidden)]
    pub fn change_dictionary(
        &mut self,
        role: &str,
        old: &Dictionary,
        description: &Description,
        layout: &Layout,
        seed: u32,
    ) -> Result<usize> {
        let path = self.path().to_owned();
        let new = description.dictionary(role)?;
        let tokenizer = description.tokenizers.get(role).and_then(Tokenizer::pretrained);
        let origin = |id: u32| match (old.find(new.symbol(id)), tokenizer) {
            _ if id <= UNK => Origin::Kept(id),
            (Some(id), _) => Origin::Kept(id),
            (None, None) => Origin::Fresh,
            (None, Some(tokenizer)) => {
                let symbols = tokenizer.origins(new.symbol(id)).unwrap_or_default();
                Origin::Mean(symbols.iter().filter_map(|symbol| old.find(symbol)).collect())
            }
        };
        let origins: Vec<_> = (0..new.size() as u32).map(origin).collect();
        for weight in &layout.named {
            // A tied table may be in the file under several names.
            let mut rebuilt: Option<(Stored, Stored)> = None;
            for name in
                weight.names.iter().filter(|name| layout.vocabularies.get(*name) == Some(&role))
            {
                // Any other misfit is reported with the rest of the weights.
                let fits = |table: &&mut Stored| table.shape().get(1..) == weight.shape().get(1..);
                let Some(table) = self.contents.tensors.get_mut(name).filter(fits) else {
                    continue;
                };
                if table.shape()[0] != old.size() {
                    return Err(Error::input(
                        format!(
                            "{}: its {name} has {} rows, but its old {role} dictionary has {} symbols",
                            path.display(),
                            table.shape()[0],
                            old.size()
                        ),
                        "name the dictionaries that it was trained with, in its direction",
                    ));
                }
                let ours = match rebuilt.filter(|(earlier, _)| earlier.is_same(table)) {
                    Some((_, ours)) => ours,
                    None => Stored::of_values(
                        &rebuild(table, weight, &origins, seed),
                        weight.shape().to_vec(),
                    )
                    .map_err(|cause| InputError::io("copy a table of", &path, &cause))?,
                };
                rebuilt = Some((std::mem::replace(table, ours.clone()), ours));
            }
        }
        Ok(origins.iter().filter(|origin| matches!(origin, Origin::Kept(_))).count())
    }

    /// The number of symbols that the file has in `role`, if it has one of `layout`'s tables for them.
    #[doc(hidden)]
    pub fn vocabulary_size(&self, role: &str, layout: &Layout) -> Option<usize> {
        let mut tables = layout.vocabularies.iter().filter(|(_, own)| **own == role);
        tables.find_map(|(name, _)| self.shape(name))?.first().copied()
    }
}
