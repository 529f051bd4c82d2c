"""Fine-tunes for one epoch with Transformers' Seq2SeqTrainer, and logs tokens as ferroseq does.

python benches/seq2seq_trainer.py MODEL SOURCES TARGETS SENTENCES INTERVAL
"""

import json
import random
import sys
from pathlib import Path

import transformers


def main() -> None:
    folder, sources, targets = sys.argv[1:4]
    sentences, interval = map(int, sys.argv[4:])
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    lines = [Path(path).read_text(encoding="utf-8").splitlines() for path in [sources, targets]]
    pairs = [tokenizer(source, text_target=target) for source, target in zip(*lines, strict=True)]
    # Batches of one length have almost no padding, which is the trainer's best case.
    pairs.sort(key=lambda pair: (len(pair["input_ids"]), len(pair["labels"])))
    batches = [pairs[first : first + sentences] for first in range(0, len(pairs), sentences)]
    random.Random(1).shuffle(batches)
    tokens = [sum(len(pair["labels"]) for pair in batch) for batch in batches]

    def log(_: object, state: transformers.TrainerState, *rest: object, **named: object) -> None:
        if state.global_step % interval == 0:
            recent = tokens[state.global_step - interval : state.global_step]
            print(json.dumps({"wpb": sum(recent) / interval}), flush=True)

    callback = transformers.TrainerCallback()
    callback.on_step_end = log
    arguments = transformers.Seq2SeqTrainingArguments(
        output_dir="trainer",
        use_cpu=True,
        per_device_train_batch_size=sentences,
        train_sampling_strategy="sequential",
        num_train_epochs=1,
        label_smoothing_factor=0.1,
        learning_rate=5e-5,
        max_grad_norm=0,
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
    )
    transformers.Seq2SeqTrainer(
        model,
        arguments,
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer, model),
        train_dataset=[pair for batch in batches for pair in batch],
        callbacks=[callback],
    ).train()


if __name__ == "__main__":
    main()
