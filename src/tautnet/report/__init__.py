"""Presentation of results: the summary, the terminal output and the HTML report."""
