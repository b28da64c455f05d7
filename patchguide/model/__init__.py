"""The Python API: the model, its file format, attribution and the scikit-learn estimator."""
