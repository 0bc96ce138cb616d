"""Models and logs as tables: reading them as people save them, and writing them back.

`reading.read_table` goes through the steps in order: `sources` loads the cells into a `Sheet`,
`columns` finds each column's role, `numbers` and `labels` turn cells into arrays, and the result
is a `Table`.
"""
