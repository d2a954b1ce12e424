"""One module for each image format. Each imports its library only when it opens a file."""
