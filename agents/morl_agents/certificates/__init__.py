"""Bounds on the true values, from counts alone. docs/certificates.md has the argument."""
