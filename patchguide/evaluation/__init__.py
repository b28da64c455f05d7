"""Cross-validation, hyperparameter search, predictions, metrics and confidence intervals."""
