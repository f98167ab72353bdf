//! Arithmetic functions.

use crate::error::ValueResult;
use crate::value::Value;

pub fn call(name: &str, arguments: &[Value]) -> ValueResult<Option<Value>> {
    let number = match (name, arguments) {
        ("abs", [x]) => x.to_number()?.abs(),
        ("ceil", [x]) => x.to_number()?.ceil(),
        ("floor", [x]) => x.to_number()?.floor(),
        ("log", [x, base]) => x.to_number()?.ln() / base.to_number()?.ln(),
        ("pow", [x, power]) => x.to_number()?.powf(power.to_number()?),
        ("signum", [x]) => x.to_integer()?.signum() as f64,
        ("max", [first, rest @ ..]) => reduce(first, rest, f64::max)?,
        ("min", [first, rest @ ..]) => reduce(first, rest, f64::min)?,
        ("parseint", [digits, base]) => parse_integer(digits, base)? as f64,
        _ => return Ok(None),
    };
    Value::number(number).map(Some)
}

fn reduce(first: &Value, rest: &[Value], combine: fn(f64, f64) -> f64) -> ValueResult<f64> {
    let mut result = first.to_number()?;
    for value in rest {
        result = combine(result, value.to_number()?);
    }
    Ok(result)
}

fn parse_integer(digits: &Value, base: &Value) -> ValueResult<i64> {
    let radix = base.to_integer()?;
    if !(2..=36).contains(&radix) {
        return base.wrong_type("a base from 2 to 36");
    }
    match i64::from_str_radix(&digits.to_text()?, radix as u32) {
        Ok(integer) => Ok(integer),
        Err(_) => digits.wrong_type(&format!("digits in base {radix}")),
    }
}
