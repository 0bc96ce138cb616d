"""Models, logs and policies as tables: reading them as people save them, and writing them back.

A table goes through these steps:

1. `load` turns a file or a data frame into a `Sheet` of cells, with `workbooks` for spreadsheets.
2. `roles` finds what each column is for.
3. `transitions` reads the cells into the arrays of a `Table`, by `cells`, `states`, `dates`
   and `units`.
4. `models` checks the probabilities, and makes a MOMDP. Or `logs` joins the files (`joining`), and
   finds what followed each row (`panels`, `episodes`).

`matrices`, `policies` and `applied` read the other kinds of table from the same parts, and `write`
writes them.
"""
