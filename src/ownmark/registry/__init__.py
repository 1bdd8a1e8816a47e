"""What Ownmark keeps in MLflow: the signed ledger, runs and registered models."""
