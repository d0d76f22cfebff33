"""The half of the explorer that runs in the kernel. The other half is in extension/src.

`show` makes a `session`, which holds a tree, its edits and its input, and a `widget` around it.
The widget passes each of the browser's requests to a function in `operations`, and `protocol` gives
the types of the messages. What has been worked out about the current tree is in an `inspection`.
"""
