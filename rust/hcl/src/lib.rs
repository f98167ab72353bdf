//! Evaluates HCL job files to plain data.
