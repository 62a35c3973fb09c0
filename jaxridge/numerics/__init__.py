"""Linear algebra and extended precision. Nothing here knows of ridge."""
