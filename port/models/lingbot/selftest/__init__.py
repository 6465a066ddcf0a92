"""The faults that the self-test plants in this model."""
