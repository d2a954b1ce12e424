"""Label files: masks, Slicer markups, and oriented boxes as text."""
