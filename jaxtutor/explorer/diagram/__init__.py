"""Draws a call of a model as boxes and arrows.

| step                               | files                                                  |
|------------------------------------|--------------------------------------------------------|
| 1. Trace the call, with markers.   | `watching`, `marking`, `tracing`                       |
| 2. Read the trace into a graph.    | `graph`, `reading`, `pruning`, `simplifying`, `naming` |
| 3. Choose what is shown.           | `view`, `stacking`, `scene`                            |
| 4. Give each thing a position.     | `appearance`, `placing`, `layout/`                     |
| 5. Write the SVG.                  | `colouring/`, `overlay`, `drawing`, `to_svg`           |
"""
