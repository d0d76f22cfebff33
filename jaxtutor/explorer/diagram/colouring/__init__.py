"""Works out the colours and the thumbnails of a diagram's boxes. Start with `choices.py`."""
