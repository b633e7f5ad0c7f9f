"""Makes a plan real. simulator/what_if/checkpoint predicts what is done here."""
