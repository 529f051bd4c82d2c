//! Taking a model over to other dictionaries.

use ferroseq_data::{Dictionary, InputError, UNK};

use super::ModelFile;
use super::stored::Stored;

use crate::{Error, Layout, Result};

impl ModelFile {
    /// Rebuilds, in memory, the tables of the dictionary in `role` for the model of `layout`, whose
    /// dictionary is `new`. A symbol that `old` has keeps its rows; any other gets the starting
    /// values of `seed`. Returns how many symbols kept theirs.
    #[doc(hidden)]
    pub fn change_dictionary(
        &mut self,
        role: &str,
        old: &Dictionary,
        new: &Dictionary,
        layout: &Layout,
        seed: u32,
    ) -> Result<usize> {
        let path = self.path().to_owned();
        let old_id = |id: u32| if id <= UNK { Some(id) } else { old.find(new.symbol(id)) };
        let old_ids: Vec<_> = (0..new.size() as u32).map(old_id).collect();
        for weight in &layout.named {
            for name in
                weight.names.iter().filter(|name| layout.vocabularies.get(*name) == Some(&role))
            {
                let width = weight.region.shape[1];
                // Any other misfit is reported with the rest of the weights.
                let Some(table) = self
                    .contents
                    .tensors
                    .get_mut(name)
                    .filter(|table| table.shape().get(1..) == Some(&[width]))
                else {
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
                let old_values = table.values();
                let mut values = weight.initial_values(seed);
                for (row, old_id) in values.chunks_exact_mut(width).zip(&old_ids) {
                    if let Some(id) = *old_id {
                        row.copy_from_slice(&old_values[id as usize * width..][..width]);
                    }
                }
                *table = Stored::of_values(&values, weight.region.shape.clone())
                    .map_err(|cause| InputError::io("copy a table of", &path, &cause))?;
            }
        }
        Ok(old_ids.iter().flatten().count())
    }

    /// The number of symbols that the file has in `role`, if it has one of `layout`'s tables for them.
    #[doc(hidden)]
    pub fn vocabulary_size(&self, role: &str, layout: &Layout) -> Option<usize> {
        let mut tables = layout.vocabularies.iter().filter(|(_, own)| **own == role);
        tables.find_map(|(name, _)| self.shape(name))?.first().copied()
    }
}
