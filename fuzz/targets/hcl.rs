//! Parses and evaluates a job file. After a NUL comes a variable file, and after another the text
//! that is given for the variable `x`.

#![no_main]

use fairpack_hcl::{Inputs, Value, evaluate};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let mut parts = text.splitn(3, '\0');
    let inputs = Inputs {
        source: parts.next().unwrap_or_default().into(),
        variable_files: parts.next().map(String::from).into_iter().collect(),
        variables: parts.map(|value| ("x".into(), value.into())).collect(),
        ignores_types: bytes.starts_with(b" "),
        ..Inputs::default()
    };
    let _ = evaluate(&inputs, &call_host);
});

/// Stands in for the functions that Python provides.
fn call_host(name: &str, arguments: &[Value]) -> Result<Value, String> {
    match (name, arguments) {
        ("csvdecode" | "jsondecode", [value]) => Ok(value.clone()),
        _ => Err("there is no such function".into()),
    }
}
