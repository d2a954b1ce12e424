"""`msljax detect`: a run over a cohort that can be resumed, and its outputs."""
