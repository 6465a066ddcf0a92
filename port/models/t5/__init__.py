"""The T5 and umT5 text encoders."""
