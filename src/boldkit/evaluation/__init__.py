"""What every scoring of a model reports, be it cross-validated or on another cohort."""
