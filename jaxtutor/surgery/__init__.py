"""Looks inside a model and edits it: captures, patches, ablations, lenses and LoRA."""
