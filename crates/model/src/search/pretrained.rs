//! Searching as a pre-trained model's generation configuration says, where no flag says otherwise.

use ferroseq_data::Dictionary;

use super::options::{ExtraRules, SearchOptions};
use crate::config::Generation;
use crate::formats::transformers::GENERATION;
use crate::{Result, Settings};

impl SearchOptions {
    /// Whether a flag has set the greatest length.
    #[doc(hidden)]
    pub fn limits_length(&self) -> bool {
        let default = Self::default();
        self.given.contains("max_len_a")
            || self.given.contains("max_len_b")
            || self.max_len_a != default.max_len_a
            || self.max_len_b != default.max_len_b
    }

    /// These options for the model with these `settings` and this target `dictionary`: what they leave at
    /// its default is taken from the model's generation configuration, if it has one.
    #[doc(hidden)]
    pub fn for_model(&self, settings: &Settings, dictionary: &Dictionary) -> Result<Self> {
        let Some(config) =
            settings.get::<Settings>(GENERATION)?.filter(|_| !self.no_generation_config)
        else {
            return Ok(self.clone());
        };
        let model = Generation::read(&config)?;
        let default = Self::default();
        let mut options = self.clone();
        macro_rules! take {
            ($flag:ident, $value:expr) => {
                if let Some(value) = $value
                    && self.$flag == default.$flag
                    && !self.given.contains(stringify!($flag))
                {
                    options.$flag = value;
                }
            };
        }
        take!(
            beam,
            Some(if self.sampling {
                self.nbest
            } else {
                model.num_beams.unwrap_or(1).max(self.nbest)
            })
        );
        take!(lenpen, model.length_penalty);
        take!(no_repeat_ngram_size, model.no_repeat_ngram_size);
        if let Some(longest) = model.longest().filter(|_| !self.limits_length()) {
            options.max_len_b = longest;
            options.given.0.insert("max_len_b".to_owned());
        }
        let room = if options.max_len_a == 0.0 { options.max_len_b } else { usize::MAX };
        take!(min_len, Some(model.shortest().min(room)));
        // A flag that asks for a wider beam asks for beam search.
        if model.do_sample && !self.no_sampling && options.beam == options.nbest {
            options.sampling = true;
            take!(temperature, model.temperature);
            if self.sampling_topk <= 0 && self.sampling_topp <= 0.0 {
                take!(sampling_topk, model.top_k.or(Some(50)));
                take!(sampling_topp, model.top_p.filter(|&mass| mass < 1.0));
            }
        }
        options.extra = ExtraRules {
            suppressed: model.suppressed().filter_map(|symbol| dictionary.find(symbol)).collect(),
            first_token: model
                .forced_bos_token_id
                .as_deref()
                .and_then(|symbol| dictionary.find(symbol)),
            forced_are_certain: true,
            // One beam is Transformers' greedy search, which ends at its first `</s>`.
            stopping: if options.beam > 1 && !options.sampling {
                model.stopping()
            } else {
                Default::default()
            },
        };
        options.check()?;
        Ok(options)
    }
}
