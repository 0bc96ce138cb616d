"""Convex coverage sets: the policies that some weighted sum prefers."""
