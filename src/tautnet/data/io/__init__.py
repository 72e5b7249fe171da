"""From files and data frames to cells, which `schema` parses into a table's columns; and from predictions to CSV."""
