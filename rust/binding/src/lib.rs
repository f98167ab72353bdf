//! The native module `fairpack._core`. It converts between Python and the engine, and runs the steps
//! of a commit that Python must not be able to interrupt. It makes no scheduling decision.

mod arguments;
mod budgets;
mod calls;
mod deployments;
mod dru;
mod engine;
mod errors;
mod events;
mod explain;
mod gc;
mod hcl;
mod lock;
mod metrics;
mod moves;
mod pack;
mod results;
mod storage;
mod store;
mod tasks;
mod threads;
mod transaction;
mod tuning;
mod units;
mod what_if;
mod wire;

use pyo3::prelude::*;

/// The engine's records are many and small, and most of its time goes to reaching them. This
/// allocator keeps them together, on huge pages where the system offers those.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("MAX_ROWS", fairpack_core::cluster::MAX_ROWS)?;
    module.add("MAX_NODES", fairpack_core::model::MAX_NODES)?;
    module.add_class::<engine::Engine>()?;
    module.add_class::<results::Listing>()?;
    module.add_class::<results::Rows>()?;
    arguments::load_numpy(module.py())?;
    threads::register(module)?;
    tasks::register(module)?;
    events::register(module)?;
    tuning::register(module)?;
    pack::register(module)?;
    what_if::register(module)?;
    explain::register(module)?;
    deployments::register(module)?;
    budgets::register(module)?;
    moves::register(module)?;
    hcl::register(module)?;
    gc::register(module)?;
    storage::register(module)?;
    transaction::register(module)?;
    metrics::register(module)?;
    units::register(module)?;
    Ok(())
}
