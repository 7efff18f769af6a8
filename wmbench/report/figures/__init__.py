"""A file for each figure, which says what to draw. Only `paint` imports matplotlib."""
