"""Writes a model in Hugging Face's format, so that transformers and PEFT can open it."""
