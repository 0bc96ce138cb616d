"""The best policy for a utility that is not a weighted sum."""
