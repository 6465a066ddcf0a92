"""LingBot-World v2: a picture, a prompt and a camera path in, video out."""
