"""One HTML file that works offline, and its figures for papers."""
