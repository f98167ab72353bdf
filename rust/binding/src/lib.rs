//! The native module `fairpack._core`: conversions to and from Python, and nothing else.

mod errors;
mod hcl;
mod pack;
mod units;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    pack::register(module)?;
    hcl::register(module)?;
    units::register(module)?;
    Ok(())
}
