"""Where models come from and go to: folders, fsspec URLs and MLflow's model registry."""
