"""Researchers' files as they are: finding scans in a layout, and reading images, series and tables."""
