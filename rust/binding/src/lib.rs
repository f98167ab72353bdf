//! The native module `fairpack._core`: conversions to and from Python, and nothing else.

mod arguments;
mod calls;
mod collect;
mod dru;
mod engine;
mod errors;
mod explain;
mod hcl;
mod metrics;
mod pack;
mod rehearsal;
mod results;
mod store;
mod units;
mod wire;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<engine::Engine>()?;
    module.add_class::<results::Listing>()?;
    module.add_class::<results::Rows>()?;
    module.add_function(wrap_pyfunction!(engine::simd_level, module)?)?;
    module.add_function(wrap_pyfunction!(engine::simd_levels, module)?)?;
    pack::register(module)?;
    rehearsal::register(module)?;
    explain::register(module)?;
    hcl::register(module)?;
    collect::register(module)?;
    store::register(module)?;
    metrics::register(module)?;
    units::register(module)?;
    Ok(())
}
