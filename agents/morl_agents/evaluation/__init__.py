"""Scoring agents on a true model. No learner imports this."""
