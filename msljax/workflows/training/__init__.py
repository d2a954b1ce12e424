"""From labelled cases to a calibrated and validated model."""
