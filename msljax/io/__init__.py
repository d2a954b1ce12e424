"""Files: images, case tables and the model folder. Each format's library loads when it is met."""
