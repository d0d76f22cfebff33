"""Gives positions to nested shapes and to the lines between them. It knows nothing of models.

Each frame is laid out alone, from the innermost one outwards. Its contents are put in rows, so that
every line goes down (`rows`). They are then joined into straight columns (`columns`), of which the
first is the shortest way through the frame. That is why a skip connection comes out straight.
"""
