"""Building blocks of the networks: Conformer, attention, masks and the log-mel."""
