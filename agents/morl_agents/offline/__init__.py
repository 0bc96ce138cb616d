"""Learning from logs of past decisions. `logs.fit` is the way in."""
