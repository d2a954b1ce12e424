"""Training stages: examples, augmentation, optimisation, and the loop over the stages."""
