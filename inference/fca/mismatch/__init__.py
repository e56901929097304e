"""The mismatch between a given library and the scene: its estimation, and the models that allow for it."""
