"""What to use in place of a setting of TRL's. docs/trl.md has the differences in meaning."""

_RENAMED = {
    "output_dir": "out",
    "max_steps": "steps",
    "num_generations": "samples",
    "num_iterations": "updates_per_batch",
    "max_completion_length": "max_tokens",
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "epsilon": "clip",
    "epsilon_high": "clip_high",
    "loss_type": "method",
    "scale_rewards": "method",
    "importance_sampling_level": "method",
    "learning_rate": "lr",
    "lr_scheduler_type": "schedule",
    "bf16": "dtype",
    "fp16": "dtype",
    "reward_funcs": "checker",
    "peft_config": "lora",
    "lora_r": "lora",
    "lora_target_modules": "lora_targets",
    "use_peft": "lora",
    "load_in_4bit": "four_bit",
    "model_name_or_path": "model",
    "train_dataset": "tasks",
    "eval_dataset": "test",
    "eval_steps": "eval_every",
    "save_steps": "save_every",
    "save_total_limit": "keep_checkpoints",
    "report_to": "track",
    "resume_from_checkpoint": "resume",
    "use_vllm": "vllm_url",
    "vllm_server_base_url": "vllm_url",
    "use_cpu": "device",
}
_BATCH = "A step is prompts_per_step × samples attempts, and micro-batches are automatic."
_PASSES = "Give steps or minutes. distill and prefer take epochs."
CONFIG_OBJECT = "Give each setting as a keyword. One of TRL's names gets an error with etude's."
_OTHERWISE = {
    "beta": "Use kl in train, or options={'beta': ...} in prefer.",
    "per_device_train_batch_size": _BATCH,
    "gradient_accumulation_steps": _BATCH,
    "generation_batch_size": _BATCH,
    "steps_per_generation": _BATCH,
    "num_train_epochs": _PASSES,
    "epochs": _PASSES,
    "args": CONFIG_OBJECT,
    "reward_weights": "Give each checker with its weight, as in checker=[(first, 2), (second, 1)].",
    "processing_class": "Give model=(model, tokenizer).",
    "mask_truncated_completions": "A cut-off reply earns nothing, unless you set score_truncated.",
    "generation_kwargs": "Use temperature, min_tokens and max_tokens.",
    "max_prompt_length": "Prompts are never shortened.",
    "gradient_checkpointing": "It is chosen to fit the setting memory.",
    "load_best_model_at_end": "The best step is always kept, unless validation is 0.",
    "logging_steps": "Every step is recorded.",
    "log_completions": "Every attempt is stored. See etude.attempts.",
    "lora_dropout": "Dropout is always off.",
    "disable_dropout": "Dropout is always off.",
    "remove_unused_columns": "Your checker gets every column.",
}


def advice(name: str) -> str | None:
    """None if it is none of TRL's."""
    if own := _RENAMED.get(name):
        as_flag = "" if own == "tasks" else f" (--{own.replace('_', '-')})"
        return f"There is no setting {name!r}. TRL's {name} is etude's {own}{as_flag}."
    return f"There is no setting {name!r}. {_OTHERWISE[name]}" if name in _OTHERWISE else None
