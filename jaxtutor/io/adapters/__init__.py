"""Reads and writes LoRA adapters in the format of Hugging Face's PEFT library."""
