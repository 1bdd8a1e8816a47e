"""`ownmark serve`. The process that answers HTTP never reads the key: its children do."""
