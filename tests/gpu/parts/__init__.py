"""Each part has `cases(machine)`, which gives for each name a function that returns a row.

A row has its figures, a `summary` for the screen, and `failures`.
"""
