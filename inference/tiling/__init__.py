"""The two passes over a scene: the scan that samples its pixels, and the pixel stage that maps it."""
