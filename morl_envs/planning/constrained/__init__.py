"""The most of one objective within limits on others."""
