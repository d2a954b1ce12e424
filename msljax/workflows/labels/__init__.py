"""Making labelled cases from label files, and checking them."""
