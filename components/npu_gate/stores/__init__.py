"""Where models are read from and published to: folders, fsspec URLs and MLflow."""
