"""Models and logs as tables: reading them as people save them, and writing them back."""
