"""The sections of the HTML report, as data for its template."""
