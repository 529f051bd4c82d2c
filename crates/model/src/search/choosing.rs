//! From a step's scores to each hypothesis's next tokens. From a GPU, only a few for each come back.

use candle_core::Tensor;
use ferroseq_data::{EOS, UNK};
use ferroseq_kernels::{Sampling, log_probabilities, rank_logits};
use rayon::prelude::*;

use super::sentence::{Choice, Rules, SentenceSearch};
use crate::Result;

/// Each model's `logits` have a row for each beam of each search.
pub(super) fn advance(
    live: &mut [&mut SentenceSearch<'_>],
    rules: &Rules<'_>,
    step: usize,
    logits: Vec<Tensor>,
) -> Result<()> {
    let options = rules.options;
    let is_top_k = options.sampling_topp <= 0.0 && options.sampling_topk > 0;
    let may_draw_any = options.sampling && !is_top_k;
    if may_draw_any && !logits[0].device().is_cpu() {
        return draw_on_the_device(
            live,
            rules,
            step,
            log_probabilities(logits, options.temperature)?,
        );
    }

    let mut first_rows = Vec::new();
    let mut wanted = Vec::new();
    for search in live.iter() {
        first_rows.push(wanted.len());
        wanted
            .extend(search.beams.iter().map(|_| [UNK, search.forced(rules, step).unwrap_or(EOS)]));
    }
    let searches = live.par_iter_mut().zip(first_rows).with_min_len(8);
    if may_draw_any {
        let scores = log_probabilities(logits, options.temperature)?.to_vec2::<f32>()?;
        searches.for_each(|(search, first)| {
            let rows = (first..first + search.beams.len()).map(|row| {
                let mut sorted: Vec<Choice> = scores[row].iter().copied().zip(0..).collect();
                sorted.sort_by(|a, b| b.0.total_cmp(&a.0));
                (sorted, wanted[row].map(|token| scores[row][token as usize]))
            });
            let rows: Vec<_> = rows.collect();
            search.advance(rules, step, |beam| (&rows[beam].0, &rows[beam].1));
        });
        return Ok(());
    }
    let needed = if options.sampling { options.sampling_topk as usize } else { 2 * rules.width };
    // Enough must be left once `<pad>`, `</s>`, `<unk>`, repeats and suppressed tokens have been taken out.
    let repeats = if options.no_repeat_ngram_size > 0 { step } else { 0 };
    let spare = 3 + repeats + options.extra.suppressed.len();
    let ranking = rank_logits(logits, options.temperature, needed.saturating_add(spare), &wanted)?;
    searches.for_each(|(search, first)| {
        search.advance(rules, step, |beam| {
            (ranking.best(first + beam), ranking.wanted(first + beam))
        });
    });
    Ok(())
}

fn draw_on_the_device(
    live: &mut [&mut SentenceSearch<'_>],
    rules: &Rules<'_>,
    step: usize,
    scores: Tensor,
) -> Result<()> {
    let options = rules.options;
    let rows: Vec<_> = live.iter_mut().flat_map(|search| search.plan_draws(rules, step)).collect();
    let sampling =
        Sampling { penalized: UNK, penalty: options.unkpen, nucleus: options.sampling_topp };
    let drawn = sampling.draw(scores, &rows)?;
    let mut of_beams = drawn.chunks_exact(rules.draws(step));
    for search in live {
        let own: Vec<_> = of_beams.by_ref().take(search.beams.len()).collect();
        search.advance_by_draws(rules, step, &own);
    }
    Ok(())
}
