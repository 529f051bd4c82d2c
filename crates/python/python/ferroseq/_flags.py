"""The keywords, for type checkers. write_flags.py writes them from the flags."""

# mypy: no-implicit-reexport

from typing import TypedDict

from ._types import StrPath, Value


class Preprocess(TypedDict, total=False):
    source_lang: Value | None
    target_lang: Value | None
    lang_pairs: Value | None
    trainpref: Value | None
    syntheticpref: Value | None
    synthetic_tag: Value | None
    validpref: Value | None
    testpref: Value | None
    source_column: Value | None
    target_column: Value | None
    destdir: StrPath | None
    thresholdsrc: int | None
    thresholdtgt: int | None
    srcdict: StrPath | None
    tgtdict: StrPath | None
    nwordssrc: int | None
    nwordstgt: int | None
    dataset_impl: str | None
    joined_dictionary: bool | None
    only_source: bool | None
    padding_factor: int | None
    dict_only: bool | None
    tokenizer: str | None
    bpe: str | None
    sentencepiece_model: StrPath | None
    bpe_codes: StrPath | None
    bpe_separator: Value | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    word_list: StrPath | None
    user_defined_symbols: Value | None
    tokenizer_src: str | None
    tokenizer_tgt: str | None
    bpe_src: str | None
    bpe_tgt: str | None
    bpe_model_src: StrPath | None
    bpe_model_tgt: StrPath | None
    joined_tokenizer: bool | None
    vocab_size: int | None
    character_coverage: float | None
    clean: bool | None
    drop_empty: bool | None
    drop_copies: bool | None
    max_length_ratio: float | None
    drop_held_out: bool | None
    drop_duplicates: bool | None
    dropped: StrPath | None
    vocab_from: StrPath | None
    add_language: Value | None
    add_pieces: int | None
    trim_vocab: bool | Value | None


class Train(TypedDict, total=False):
    config: StrPath | None
    switch_off: Value | None
    arch: Value | None
    encoder_layers: int | None
    encoder_embed_dim: int | None
    encoder_ffn_embed_dim: int | None
    encoder_attention_heads: int | None
    encoder_normalize_before: bool | None
    encoder_learned_pos: bool | None
    decoder_layers: int | None
    decoder_embed_dim: int | None
    decoder_ffn_embed_dim: int | None
    decoder_attention_heads: int | None
    decoder_normalize_before: bool | None
    decoder_learned_pos: bool | None
    no_decoder_final_norm: bool | None
    activation_fn: Value | None
    dropout: float | None
    attention_dropout: float | None
    activation_dropout: float | None
    share_decoder_input_output_embed: bool | None
    share_all_embeddings: bool | None
    layernorm_embedding: bool | None
    no_scale_embedding: bool | None
    no_token_positional_embeddings: bool | None
    checkpoint_activations: bool | None
    max_source_positions: int | None
    max_target_positions: int | None
    lora_rank: int | None
    lora_alpha: float | None
    lora_targets: Value | None
    max_positions: int | None
    pooler_dropout: float | None
    structured_init: bool | None
    task: Value | None
    criterion: Value | None
    rdrop_alpha: float | None
    source_lang: Value | None
    target_lang: Value | None
    lang_pairs: Value | None
    langs: Value | None
    lang_dict: Value | None
    encoder_langtok: str | None
    decoder_langtok: bool | None
    lang_tok_style: str | None
    lang_tok_replacing_bos_eos: bool | None
    fixed_dictionary: Value | None
    source_dict: Value | None
    target_dict: Value | None
    label_smoothing: float | None
    sentence_avg: bool | None
    sampled_softmax: int | None
    upsample_primary: int | None
    sampling_method: str | None
    sampling_temperature: float | None
    sampling_weights: Value | None
    virtual_data_size: int | None
    bpe_dropout: float | None
    unigram_alpha: float | None
    subword_sampling_side: str | None
    report_accuracy: bool | None
    truncate_source: bool | None
    eval_bleu: bool | None
    eval_chrf: bool | None
    eval_bleu_args: Value | None
    eval_bleu_detok: str | None
    eval_bleu_detok_args: Value | None
    eval_bleu_remove_bpe: bool | Value | None
    eval_tokenized_bleu: bool | None
    eval_bleu_tokenizer: str | None
    eval_bleu_print_samples: bool | None
    tokenizer: str | None
    bpe: str | None
    sentencepiece_model: StrPath | None
    bpe_codes: StrPath | None
    bpe_separator: Value | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    word_list: StrPath | None
    user_defined_symbols: Value | None
    tokens_per_sample: int | None
    sample_break_mode: Value | None
    skip_invalid_lines: bool | None
    mask_strategy: Value | None
    mask_prob: float | None
    leave_unmasked_prob: float | None
    random_token_prob: float | None
    transpose: int | None
    keep_bars: bool | None
    shift_bar_lines: bool | None
    held_out: float | None
    split_seed: int | None
    split_by: str | None
    keep_duplicates: bool | None
    labels: Value | None
    label_column: Value | None
    fold_column: Value | None
    valid_fold: Value | None
    test_fold: Value | None
    num_classes: int | None
    classification_head_name: Value | None
    shorten_method: Value | None
    note_labels: str | None
    rename_labels: Value | None
    hide_fields: Value | None
    regression_target: bool | None
    linear_probe: bool | None
    class_weights: Value | None
    group_column: Value | None
    group_size: int | None
    positive_label: Value | None
    hits_at: Value | None
    seed: int | None
    train_subset: Value | None
    max_epoch: int | None
    max_update: int | None
    stop_time_hours: float | None
    update_freq: Value | None
    skip_remainder_batch: bool | None
    curriculum: int | None
    freeze: Value | None
    unfreeze: Value | None
    log_interval: int | None
    tensorboard_logdir: StrPath | None
    max_tokens: int | None
    batch_size: int | None
    required_batch_size_multiple: int | None
    skip_invalid_size_inputs_valid_test: bool | None
    optimizer: str | None
    adam_betas: Value | None
    adam_eps: float | None
    weight_decay: float | None
    muon_momentum: float | None
    muon_ns_steps: int | None
    clip_norm: float | None
    optimizer_overrides: Value | None
    lr: Value | None
    lr_scheduler: str | None
    warmup_updates: int | None
    warmup_init_lr: float | None
    force_anneal: int | None
    lr_shrink: float | None
    total_num_update: float | None
    decay_ratio: float | None
    end_learning_rate: float | None
    power: float | None
    min_lr: float | None
    lr_period_updates: float | None
    t_mult: float | None
    stop_min_lr: float | None
    store_ema: bool | None
    use_ema: bool | None
    ema_decay: float | None
    ema_start_update: int | None
    ema_update_freq: int | None
    ema_seed_model: StrPath | None
    fp16_init_scale: float | None
    fp16_scale_window: int | None
    min_loss_scale: float | None
    threshold_loss_scale: float | None
    valid_subset: Value | None
    combine_valid_subsets: bool | None
    validate_interval: int | None
    validate_interval_updates: int | None
    validate_after_updates: int | None
    disable_validation: bool | None
    max_tokens_valid: int | None
    batch_size_valid: int | None
    max_valid_steps: int | None
    best_checkpoint_metric: Value | None
    maximize_best_checkpoint_metric: bool | None
    patience: int | None
    save_dir: StrPath | None
    restore_file: StrPath | None
    continue_once: StrPath | None
    finetune_from_model: StrPath | None
    old_srcdict: StrPath | None
    old_tgtdict: StrPath | None
    reset_optimizer: bool | None
    reset_dataloader: bool | None
    reset_lr_scheduler: bool | None
    reset_meters: bool | None
    save_interval: int | None
    save_interval_updates: int | None
    keep_interval_updates: int | None
    keep_interval_updates_pattern: int | None
    keep_last_epochs: int | None
    keep_best_checkpoints: int | None
    no_save: bool | None
    no_epoch_checkpoints: bool | None
    no_last_checkpoints: bool | None
    no_save_optimizer_state: bool | None
    checkpoint_suffix: Value | None
    distributed_world_size: int | None
    distributed_rank: int | None
    distributed_init_method: Value | None
    nprocs_per_node: int | None
    distributed_no_spawn: bool | None
    distributed_port: int | None
    distributed_listen_address: Value | None
    overlap_gradient_sums: bool | None
    cpu: bool | None
    fp16: bool | None
    bf16: bool | None
    tf32: bool | None
    device_id: int | None
    log_format: str | None
    no_progress_bar: bool | None
    log_file: StrPath | None
    label_dir: Value | None
    label_rate: float | None
    min_sample_size: int | None
    max_sample_size: int | None
    max_keep_size: int | None
    max_trim_sample_size: int | None
    pad_audio: bool | None
    random_crop: bool | None
    image_aug: bool | None
    modalities: Value | None
    noise_wav: Value | None
    noise_prob: float | None
    noise_snr: Value | None
    noise_num: int | None
    mask_length: int | None
    mask_prob_audio: float | None
    mask_prob_image: float | None
    mask_length_audio: int | None
    mask_length_image: int | None
    mask_selection: Value | None
    mask_other: float | None
    mask_channel_prob: float | None
    mask_channel_length: int | None
    mask_channel_selection: Value | None
    mask_channel_other: float | None
    selection_type: Value | None
    pred_masked_weight: float | None
    pred_nomask_weight: float | None
    loss_weights: Value | None
    skip_masked: bool | None
    skip_nomask: bool | None
    fix_faults: bool | None
    video_cache_mib: int | None
    sample_rate: int | None
    normalize: bool | None
    conv_feature_layers: Value | None
    extractor_mode: Value | None
    conv_bias: bool | None
    stack_order_audio: int | None
    audio_feat_dim: int | None
    image_crop_size: int | None
    image_mean: float | None
    image_std: float | None
    modality_fuse: Value | None
    masking_type: Value | None
    modality_dropout: float | None
    audio_dropout: float | None
    feature_grad_mult: float | None
    dropout_input: float | None
    conv_pos: int | None
    conv_pos_groups: int | None
    layer_norm_first: bool | None
    encoder_layerdrop: float | None
    final_dim: int | None
    untie_final_proj: bool | None
    logit_temp: float | None


class Validate(TypedDict, total=False):
    valid_subset: Value | None
    model_overrides: Value | None
    use_ema: bool | None
    no_ema: bool | None
    seed: int | None
    max_source_positions: int | None
    max_target_positions: int | None
    task: Value | None
    criterion: Value | None
    rdrop_alpha: float | None
    source_lang: Value | None
    target_lang: Value | None
    lang_pairs: Value | None
    langs: Value | None
    lang_dict: Value | None
    encoder_langtok: str | None
    decoder_langtok: bool | None
    lang_tok_style: str | None
    lang_tok_replacing_bos_eos: bool | None
    fixed_dictionary: Value | None
    source_dict: Value | None
    target_dict: Value | None
    label_smoothing: float | None
    sentence_avg: bool | None
    sampled_softmax: int | None
    upsample_primary: int | None
    sampling_method: str | None
    sampling_temperature: float | None
    sampling_weights: Value | None
    virtual_data_size: int | None
    bpe_dropout: float | None
    unigram_alpha: float | None
    subword_sampling_side: str | None
    report_accuracy: bool | None
    truncate_source: bool | None
    eval_bleu: bool | None
    eval_chrf: bool | None
    eval_bleu_args: Value | None
    eval_bleu_detok: str | None
    eval_bleu_detok_args: Value | None
    eval_bleu_remove_bpe: bool | Value | None
    eval_tokenized_bleu: bool | None
    eval_bleu_tokenizer: str | None
    eval_bleu_print_samples: bool | None
    tokenizer: str | None
    bpe: str | None
    sentencepiece_model: StrPath | None
    bpe_codes: StrPath | None
    bpe_separator: Value | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    word_list: StrPath | None
    user_defined_symbols: Value | None
    tokens_per_sample: int | None
    sample_break_mode: Value | None
    skip_invalid_lines: bool | None
    mask_strategy: Value | None
    mask_prob: float | None
    leave_unmasked_prob: float | None
    random_token_prob: float | None
    transpose: int | None
    keep_bars: bool | None
    shift_bar_lines: bool | None
    held_out: float | None
    split_seed: int | None
    split_by: str | None
    keep_duplicates: bool | None
    labels: Value | None
    label_column: Value | None
    fold_column: Value | None
    valid_fold: Value | None
    test_fold: Value | None
    num_classes: int | None
    classification_head_name: Value | None
    shorten_method: Value | None
    note_labels: str | None
    rename_labels: Value | None
    hide_fields: Value | None
    regression_target: bool | None
    linear_probe: bool | None
    class_weights: Value | None
    group_column: Value | None
    group_size: int | None
    positive_label: Value | None
    hits_at: Value | None
    max_tokens: int | None
    batch_size: int | None
    required_batch_size_multiple: int | None
    skip_invalid_size_inputs_valid_test: bool | None
    cpu: bool | None
    fp16: bool | None
    bf16: bool | None
    tf32: bool | None
    device_id: int | None
    log_format: str | None
    no_progress_bar: bool | None
    log_file: StrPath | None
    label_dir: Value | None
    label_rate: float | None
    min_sample_size: int | None
    max_sample_size: int | None
    max_keep_size: int | None
    max_trim_sample_size: int | None
    pad_audio: bool | None
    random_crop: bool | None
    image_aug: bool | None
    modalities: Value | None
    noise_wav: Value | None
    noise_prob: float | None
    noise_snr: Value | None
    noise_num: int | None
    mask_length: int | None
    mask_prob_audio: float | None
    mask_prob_image: float | None
    mask_length_audio: int | None
    mask_length_image: int | None
    mask_selection: Value | None
    mask_other: float | None
    mask_channel_prob: float | None
    mask_channel_length: int | None
    mask_channel_selection: Value | None
    mask_channel_other: float | None
    selection_type: Value | None
    pred_masked_weight: float | None
    pred_nomask_weight: float | None
    loss_weights: Value | None
    skip_masked: bool | None
    skip_nomask: bool | None
    fix_faults: bool | None
    video_cache_mib: int | None


class Generate(TypedDict, total=False):
    gen_subset: Value | None
    prefix_size: int | None
    score_reference: bool | None
    quiet: bool | None
    scoring: str | None
    sacrebleu: bool | None
    sacrebleu_tokenizer: str | None
    results_path: StrPath | None
    num_shards: int | None
    shard_id: int | None
    model_overrides: Value | None
    use_ema: bool | None
    no_ema: bool | None
    source_lang: Value | None
    target_lang: Value | None
    lang_pairs: Value | None
    langs: Value | None
    lang_dict: Value | None
    encoder_langtok: str | None
    decoder_langtok: bool | None
    lang_tok_style: str | None
    lang_tok_replacing_bos_eos: bool | None
    fixed_dictionary: Value | None
    source_dict: Value | None
    target_dict: Value | None
    remove_bpe: bool | Value | None
    replace_unk: bool | Value | None
    keep_inference_langtok: bool | None
    truncate_source: bool | None
    seed: int | None
    tokenizer: str | None
    bpe: str | None
    sentencepiece_model: StrPath | None
    bpe_codes: StrPath | None
    bpe_separator: Value | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    word_list: StrPath | None
    user_defined_symbols: Value | None
    max_source_positions: int | None
    max_target_positions: int | None
    beam: int | None
    nbest: int | None
    max_len_a: float | None
    max_len_b: int | None
    min_len: int | None
    lenpen: float | None
    unnormalized: bool | None
    unkpen: float | None
    temperature: float | None
    no_repeat_ngram_size: int | None
    sampling: bool | None
    no_sampling: bool | None
    sampling_topk: int | None
    sampling_topp: float | None
    no_generation_config: bool | None
    max_tokens: int | None
    batch_size: int | None
    required_batch_size_multiple: int | None
    skip_invalid_size_inputs_valid_test: bool | None
    cpu: bool | None
    fp16: bool | None
    bf16: bool | None
    tf32: bool | None
    device_id: int | None
    compute_type: str | None


class Score(TypedDict, total=False):
    order: int | None
    ignore_case: bool | None
    sentence_bleu: bool | None
    sacrebleu: bool | None
    tokenize: str | None
    chrf: bool | None
    chrf_word_order: int | None
    paired_bs_n: int | None
    seed: int | None


class Average(TypedDict, total=False):
    num_epoch_checkpoints: int | None
    num_update_checkpoints: int | None
    num_best_checkpoints: int | None
    checkpoint_upper_bound: int | None
    use_ema: bool | None
    no_ema: bool | None


class Export(TypedDict, total=False):
    format: str | None
    dtype: str | None
    data: StrPath | None
    use_ema: bool | None
    no_ema: bool | None
    source_lang: Value | None
    target_lang: Value | None
    lang_pairs: Value | None
    langs: Value | None
    lang_dict: Value | None
    encoder_langtok: str | None
    decoder_langtok: bool | None
    lang_tok_style: str | None
    lang_tok_replacing_bos_eos: bool | None
    fixed_dictionary: Value | None
    source_dict: Value | None
    target_dict: Value | None
    tokenizer: str | None
    bpe: str | None
    sentencepiece_model: StrPath | None
    bpe_codes: StrPath | None
    bpe_separator: Value | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    word_list: StrPath | None
    user_defined_symbols: Value | None


class Embed(TypedDict, total=False):
    layer: int | None
    pool: str | None
    audio: StrPath | None
    video: StrPath | None
    frames: bool | None
    tokens: StrPath | None
    model_overrides: Value | None
    use_ema: bool | None
    no_ema: bool | None
    cpu: bool | None
    fp16: bool | None
    bf16: bool | None
    tf32: bool | None
    device_id: int | None


class Classify(TypedDict, total=False):
    label_dict: StrPath | None
    out: StrPath | None
    tokens: StrPath | None
    model_overrides: Value | None
    use_ema: bool | None
    no_ema: bool | None
    cpu: bool | None
    fp16: bool | None
    bf16: bool | None
    tf32: bool | None
    device_id: int | None


class Fill(TypedDict, total=False):
    bars: Value | None
    fields: Value | None
    out: StrPath | None
    track: Value | None
    temperature: float | None
    seed: int | None
    takes: int | None
    tokens: StrPath | None
    model_overrides: Value | None
    use_ema: bool | None
    no_ema: bool | None
    cpu: bool | None
    fp16: bool | None
    bf16: bool | None
    tf32: bool | None
    device_id: int | None


class TokenizerTrain(TypedDict, total=False):
    source_lang: Value | None
    tokenizer: str | None
    bpe: str | None
    sentencepiece_model: StrPath | None
    bpe_codes: StrPath | None
    bpe_separator: Value | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    word_list: StrPath | None
    user_defined_symbols: Value | None
    vocab_size: int | None
    character_coverage: float | None


class TokenizerEncode(TypedDict, total=False):
    source_lang: Value | None
    from_: StrPath | None
    tokenizer: str | None
    bpe: str | None
    sentencepiece_model: StrPath | None
    bpe_codes: StrPath | None
    bpe_separator: Value | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    word_list: StrPath | None
    user_defined_symbols: Value | None


class TokenizerDecode(TypedDict, total=False):
    source_lang: Value | None
    from_: StrPath | None
    tokenizer: str | None
    bpe: str | None
    sentencepiece_model: StrPath | None
    bpe_codes: StrPath | None
    bpe_separator: Value | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    word_list: StrPath | None
    user_defined_symbols: Value | None


class MidiTokens(TypedDict, total=False):
    whole: bool | None


class MidiEncode(TypedDict, total=False):
    arrays_for: StrPath | None
    held_out: float | None
    seed: int | None
    split_by: str | None
    keep_duplicates: bool | None


class SpeechManifest(TypedDict, total=False):
    audio_dir: StrPath | None
    audio_only: bool | None
    held_out: float | None
    seed: int | None
    split: Value | None


class SpeechFeatures(TypedDict, total=False):
    splits: Value | None
    num_shards: int | None
    shard_id: int | None
    path: Value | None
    model_overrides: Value | None
    use_ema: bool | None
    no_ema: bool | None
    layer: int | None
    cpu: bool | None
    fp16: bool | None
    bf16: bool | None
    tf32: bool | None
    device_id: int | None


class SpeechKmeans(TypedDict, total=False):
    split: Value | None
    percent: float | None
    memory_mib: int | None
    starts: int | None
    seed: int | None
    features: StrPath | None
    path: Value | None
    model_overrides: Value | None
    use_ema: bool | None
    no_ema: bool | None
    layer: int | None
    cpu: bool | None
    fp16: bool | None
    bf16: bool | None
    tf32: bool | None
    device_id: int | None


class SpeechLabels(TypedDict, total=False):
    out: StrPath | None
    name: Value | None
    splits: Value | None
    features: StrPath | None
    path: Value | None
    model_overrides: Value | None
    use_ema: bool | None
    no_ema: bool | None
    layer: int | None
    cpu: bool | None
    fp16: bool | None
    bf16: bool | None
    tf32: bool | None
    device_id: int | None


class Load(TypedDict, total=False):
    model_overrides: Value | None
    use_ema: bool | None
    no_ema: bool | None
    cpu: bool | None
    fp16: bool | None
    bf16: bool | None
    tf32: bool | None
    device_id: int | None
    compute_type: str | None
    data: StrPath | None
    source_lang: Value | None
    target_lang: Value | None
    lang_pairs: Value | None
    langs: Value | None
    lang_dict: Value | None
    encoder_langtok: str | None
    decoder_langtok: bool | None
    lang_tok_style: str | None
    lang_tok_replacing_bos_eos: bool | None
    fixed_dictionary: Value | None
    source_dict: Value | None
    target_dict: Value | None
    tokenizer: str | None
    bpe: str | None
    sentencepiece_model: StrPath | None
    bpe_codes: StrPath | None
    bpe_separator: Value | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    word_list: StrPath | None
    user_defined_symbols: Value | None


class ModelTranslate(TypedDict, total=False):
    data: StrPath | None
    source_lang: Value | None
    target_lang: Value | None
    lang_pairs: Value | None
    langs: Value | None
    lang_dict: Value | None
    encoder_langtok: str | None
    decoder_langtok: bool | None
    lang_tok_style: str | None
    lang_tok_replacing_bos_eos: bool | None
    fixed_dictionary: Value | None
    source_dict: Value | None
    target_dict: Value | None
    tokenizer: str | None
    bpe: str | None
    sentencepiece_model: StrPath | None
    bpe_codes: StrPath | None
    bpe_separator: Value | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    word_list: StrPath | None
    user_defined_symbols: Value | None
    buffer_size: int | None
    remove_bpe: bool | Value | None
    split_sentences: bool | None
    replace_unk: bool | Value | None
    seed: int | None
    beam: int | None
    nbest: int | None
    max_len_a: float | None
    max_len_b: int | None
    min_len: int | None
    lenpen: float | None
    unnormalized: bool | None
    unkpen: float | None
    temperature: float | None
    no_repeat_ngram_size: int | None
    sampling: bool | None
    no_sampling: bool | None
    sampling_topk: int | None
    sampling_topp: float | None
    no_generation_config: bool | None
    max_tokens: int | None
    batch_size: int | None
    required_batch_size_multiple: int | None
    skip_invalid_size_inputs_valid_test: bool | None


class ModelScore(TypedDict, total=False):
    data: StrPath | None
    source_lang: Value | None
    target_lang: Value | None
    lang_pairs: Value | None
    langs: Value | None
    lang_dict: Value | None
    encoder_langtok: str | None
    decoder_langtok: bool | None
    lang_tok_style: str | None
    lang_tok_replacing_bos_eos: bool | None
    fixed_dictionary: Value | None
    source_dict: Value | None
    target_dict: Value | None
    tokenizer: str | None
    bpe: str | None
    sentencepiece_model: StrPath | None
    bpe_codes: StrPath | None
    bpe_separator: Value | None
    moses_no_dash_splits: bool | None
    moses_no_escape: bool | None
    word_list: StrPath | None
    user_defined_symbols: Value | None
    truncate_source: bool | None
    max_tokens: int | None
    batch_size: int | None
    required_batch_size_multiple: int | None
    skip_invalid_size_inputs_valid_test: bool | None


class ModelEmbed(TypedDict, total=False):
    layer: int | None
    pool: str | None
    audio: StrPath | None
    video: StrPath | None
    frames: bool | None


class ModelClassify(TypedDict, total=False):
    label_dict: StrPath | None
    out: StrPath | None
    tokens: StrPath | None


class ModelFill(TypedDict, total=False):
    bars: Value | None
    fields: Value | None
    out: StrPath | None
    track: Value | None
    temperature: float | None
    seed: int | None
    takes: int | None
    tokens: StrPath | None
