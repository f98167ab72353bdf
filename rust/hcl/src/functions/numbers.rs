//! Arithmetic functions.

use crate::error::Unplaced;
use crate::value::Value;

pub fn call(name: &str, arguments: &[Value]) -> Unplaced<Option<Value>> {
    let number = match (name, arguments) {
        ("abs", [x]) => x.to_number()?.abs(),
        ("ceil", [x]) => x.to_number()?.ceil(),
        ("floor", [x]) => x.to_number()?.floor(),
        ("log", [x, base]) => x.to_number()?.ln() / base.to_number()?.ln(),
        ("pow", [x, power]) => x.to_number()?.powf(power.to_number()?),
        ("signum", [x]) => x.to_whole()?.signum() as f64,
        ("max" | "min", [first, rest @ ..]) => {
            let better = if name == "max" { f64::max } else { f64::min };
            rest.iter().try_fold(first.to_number()?, |best, x| {
                x.to_number().map(|x| better(best, x))
            })?
        }
        ("parseint", [digits, base]) => {
            let base @ 2..=36 = base.to_whole()? else {
                return base.mismatch("a base from 2 to 36");
            };
            let parsed = i64::from_str_radix(&digits.to_text()?, base as u32);
            parsed.or_else(|_| digits.mismatch(&format!("digits in base {base}")))? as f64
        }
        _ => return Ok(None),
    };
    Value::computed(number).map(Some)
}
