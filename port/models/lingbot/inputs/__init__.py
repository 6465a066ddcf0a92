"""Reads and checks what a run is given: picture, prompt, camera path, settings and noise. Host side only."""
