"""Saves and loads models, and reads pretrained ones from the Hugging Face hub."""
