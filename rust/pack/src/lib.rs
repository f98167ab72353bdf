//! Offline vector bin packing.
