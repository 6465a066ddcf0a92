"""Many videos from one loaded model, here or on a Ray cluster."""
