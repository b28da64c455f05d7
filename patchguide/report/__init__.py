"""Renders results as HTML, plots, images, CSV files and terminal text."""
