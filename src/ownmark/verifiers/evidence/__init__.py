"""Evidence that an outsider can check, with no vault and no MLflow."""
