"""Shows a training run, as a progress bar or as a live view in a notebook."""
