"""Running a model on one image, or on a stream of them."""
