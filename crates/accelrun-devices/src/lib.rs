//! Finds accelerators, and reads and writes each vendor's device mask.
