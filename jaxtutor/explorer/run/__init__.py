"""Calls the model on its input, to find shapes, activations, predictions and costs."""
