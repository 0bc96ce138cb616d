"""Models and logs as tables: reading them as people save them, and writing them back.

`reading.read_table` takes these steps in order:

1. `sources` loads the cells of a file or a data frame into a `Sheet`.
2. `layout` finds what each column is for.
3. `transitions` turns the cells into the arrays of a `Table`, by `numbers`, `labels` and `states`.
4. `logs` marks where episodes end, or `panels` links each row to the next.
5. `finishing` checks the rows that remain.

`models`, `matrices`, `policies` and `rows` read the other kinds of table from the same parts.
"""
