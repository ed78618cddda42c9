"""A module for each library. interface.py says what one provides."""
