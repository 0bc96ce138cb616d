"""The two ways in which `GenerativeModel` samples: from a model, and by restoring and stepping."""
