//! The ids that Transformers is to have for the symbols: a pre-trained tokenizer's own, or else ours.

use ferroseq_data::{PretrainedTokenizer, Sides, Tokenizer};

use crate::formats::{LazyTensor, LazyTensors, OUTPUT, OUTPUT_BIAS, TABLES};
use crate::{DICTIONARY_ROLES, Description, Error, Result};

pub(super) struct Order<'a> {
    /// The source's side of the pre-trained tokenizer, if the model has one.
    pub(super) tokenizer: Option<&'a PretrainedTokenizer>,
    /// The rows of each side's tables.
    pub(super) sizes: Sides<usize>,
    /// The target's, by their ids. There are none without a dictionary.
    pub(super) symbols: Vec<String>,
    /// With such a tokenizer, our id for each of its own.
    ours: Option<Sides<Vec<u32>>>,
}

impl<'a> Order<'a> {
    /// For a model whose tables have these `sizes`.
    pub(super) fn of(description: &'a Description, sizes: Sides<usize>) -> Result<Self> {
        let roles = Sides::from(DICTIONARY_ROLES);
        let tokenizers =
            roles.map(|role| description.tokenizers.get(role).and_then(Tokenizer::pretrained));
        let Sides { source: Some(source), target: Some(target) } = tokenizers else {
            let dictionary = description.dictionaries.get(roles.target);
            let symbols = dictionary
                .iter()
                .flat_map(|own| (0..own.size() as u32).map(|id| own.symbol(id).to_owned()));
            return Ok(Self { tokenizer: None, sizes, symbols: symbols.collect(), ours: None });
        };
        if source.is_target() {
            return Err(Error::input(
                "it was trained against the direction of its MarianTokenizer",
                "use --format safetensors",
            ));
        }
        let of_side = |role: &str, tokenizer: &PretrainedTokenizer| {
            let dictionary = description.dictionary(role)?;
            // Marian has no `<s>`.
            let lacks_bos = tokenizer.dictionary(tokenizer.size())?.size() > tokenizer.size();
            let rows = dictionary.size() - usize::from(lacks_bos);
            if let Some(difference) = dictionary.difference(&tokenizer.dictionary(rows)?) {
                return Err(Error::input(
                    format!(
                        "its {role} dictionary is not that of its {}: {difference}",
                        tokenizer.class().name()
                    ),
                    "use --format safetensors; `preprocess --add-language` adds a tag to both, where --langs does not",
                ));
            }
            let symbols = tokenizer.symbols(rows);
            Ok((symbols.iter().map(|symbol| dictionary.id(symbol)).collect::<Vec<_>>(), symbols))
        };
        let (of_source, _) = of_side(roles.source, source)?;
        let (of_target, symbols) = of_side(roles.target, target)?;
        let ours = Sides { source: of_source, target: of_target };
        Ok(Self {
            tokenizer: Some(source),
            sizes: ours.as_ref().map(Vec::len),
            symbols,
            ours: Some(ours),
        })
    }

    /// Transformers' id for one of the target's, if it has that symbol.
    pub(super) fn id_of(&self, id: u32) -> Option<usize> {
        self.ours
            .as_ref()
            .map_or(Some(id as usize), |ours| ours.target.iter().position(|&own| own == id))
    }

    /// Puts the rows of the `tensors`' tables in this order.
    pub(super) fn apply<'b>(&'b self, tensors: &mut LazyTensors<'b>) {
        let Some(ours) = &self.ours else { return };
        let tables = [
            (TABLES.source, &ours.source),
            (TABLES.target, &ours.target),
            (OUTPUT, &ours.target),
            (OUTPUT_BIAS, &ours.target),
        ];
        for (name, ids) in tables {
            let Some(LazyTensor { mut shape, values }) = tensors.remove(name) else { continue };
            let width: usize = shape[1..].iter().product();
            shape[0] = ids.len();
            let reordered = move || {
                let values = values()?;
                Ok(ids
                    .iter()
                    .flat_map(|&id| &values[id as usize * width..][..width])
                    .copied()
                    .collect())
            };
            tensors.insert(name.to_owned(), LazyTensor { shape, values: Box::new(reordered) });
        }
    }
}
