"""Learning a library from the scene, for classes that are unknown or given by a single spectrum."""
