"""Shows a training run, as a progress bar in a terminal or as a live view in a notebook.

The loop keeps a `TrainingStatus` up to date. In a notebook, charts.py cuts that down to a bounded
size, picture.py draws it from the files in templates/, and live.py sends that to the browser.
"""
