"""Draws results as pictures: grids of layers by heads or by tokens, and coloured texts."""
