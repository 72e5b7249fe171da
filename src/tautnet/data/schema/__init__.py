"""From cells to typed columns: type inference, number and date formats, missing values, categories, column names."""
