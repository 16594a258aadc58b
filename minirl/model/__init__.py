"""One decoder for Llama, Qwen2, Qwen3 and Gemma 3, with its files, LoRA and chat template."""
