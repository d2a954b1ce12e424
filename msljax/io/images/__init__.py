"""Reading images: one module for each format, which imports its library only when it is met."""
