"""TAEHV `taew2_1` and LightTAE: tiny decoders that stand in for the Wan VAE's, at a fraction of its work."""
