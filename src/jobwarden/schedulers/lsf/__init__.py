"""IBM Spectrum LSF, through its commands."""
