"""Reads the values of arrays, for statistics, heatmaps and the check for NaN."""
