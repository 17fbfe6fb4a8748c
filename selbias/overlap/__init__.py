"""Where the selected cannot speak for the population."""
