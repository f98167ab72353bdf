//! `format` and `formatlist`, whose patterns follow Go's `Printf`.

use crate::error::ValueResult;
use crate::limits::{VALUE_COST, check_budget};
use crate::value::Value;

const MAX_PRECISION: usize = 1000;
const TOO_FEW_ARGUMENTS: &str = "there are too few arguments for the pattern";

/// What follows a `%`: flags, width, `.precision`, `[argument]` and a letter.
struct Verb<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    /// Counted from 1.
    argument: Option<usize>,
    letter: char,
}

pub fn format(mut pattern: &str, arguments: &[Value]) -> ValueResult<String> {
    let mut out = String::new();
    let mut next_index = 0;
    let mut cost: usize = 0;
    while let Some((plain, rest)) = pattern.split_once('%') {
        out.push_str(plain);
        pattern = rest;
        let verb = Verb::read(&mut pattern).ok_or("the pattern has an unfinished % verb")?;
        if verb.letter == '%' {
            out.push('%');
            continue;
        }
        let index = match verb.argument {
            Some(number) => number.checked_sub(1).ok_or(TOO_FEW_ARGUMENTS)?,
            None => next_index,
        };
        let value = arguments.get(index).ok_or(TOO_FEW_ARGUMENTS)?;
        next_index = index + 1;
        cost = cost.saturating_add(verb.width).saturating_add(value.cost());
        check_budget(cost.max(out.len()))?;
        out.push_str(&verb.pad(verb.render(value)?));
    }
    Ok(out + pattern)
}

/// Formats once for each index of the arguments that are lists. The others are repeated.
pub fn format_list(pattern: &str, arguments: &[Value]) -> ValueResult<Value> {
    let mut lengths = arguments
        .iter()
        .filter_map(|value| value.items().ok())
        .map(<[_]>::len);
    let rows = lengths.next().unwrap_or(1);
    if lengths.any(|length| length != rows) {
        return Err("the lists differ in length".into());
    }
    let mut cost = 0;
    let mut texts = Vec::new();
    for row in 0..rows {
        let pick = |value: &Value| value.items().map_or(value, |items| &items[row]).clone();
        let row_arguments: Vec<_> = arguments.iter().map(pick).collect();
        let text = format(pattern, &row_arguments)?;
        cost += text.len() + pattern.len() + row_arguments.len() * VALUE_COST;
        check_budget(cost)?;
        texts.push(text.into());
    }
    Ok(Value::list(texts))
}

/// Removes the longest prefix of `text` that is made of `allowed` characters, and returns it.
fn take_prefix<'a>(text: &mut &'a str, allowed: &str) -> &'a str {
    let end = text.find(|c| !allowed.contains(c)).unwrap_or(text.len());
    let (prefix, rest) = text.split_at(end);
    *text = rest;
    prefix
}

/// No digits read as 0, and a number that is too large saturates.
fn take_number(text: &mut &str) -> usize {
    let digits = take_prefix(text, "0123456789");
    if digits.is_empty() {
        return 0;
    }
    digits.parse().unwrap_or(usize::MAX)
}

fn take_number_after(text: &mut &str, opening: char) -> Option<usize> {
    *text = text.strip_prefix(opening)?;
    Some(take_number(text))
}

impl<'a> Verb<'a> {
    fn read(text: &mut &'a str) -> Option<Self> {
        let flags = take_prefix(text, "+-# 0");
        let width = take_number(text);
        let precision = take_number_after(text, '.');
        let argument = take_number_after(text, '[');
        take_prefix(text, "]");
        let letter = text.chars().next()?;
        *text = &text[letter.len_utf8()..];
        Some(Self {
            flags,
            width,
            precision,
            argument,
            letter,
        })
    }

    fn render(&self, value: &Value) -> ValueResult<String> {
        match self.letter {
            's' => self.render_text(value),
            'v' if matches!(value, Value::Text(_)) && !self.flags.contains('#') => {
                self.render_text(value)
            }
            'v' => Ok(value.to_string()),
            'q' => Ok(Value::from(self.render_text(value)?).to_string()),
            't' => Ok(value.to_bool()?.to_string()),
            _ => self.render_number(value),
        }
    }

    fn render_text(&self, value: &Value) -> ValueResult<String> {
        let text = value.to_text()?;
        Ok(match self.precision {
            Some(length) => text.chars().take(length).collect(),
            None => text.to_string(),
        })
    }

    fn render_number(&self, value: &Value) -> ValueResult<String> {
        let magnitude = value.to_number()?.abs();
        let integer = || value.to_integer().map(i64::unsigned_abs);
        let precision = self.precision.unwrap_or(6).min(MAX_PRECISION);
        let digits = match self.letter.to_ascii_lowercase() {
            'b' => format!("{:b}", integer()?),
            'd' => integer()?.to_string(),
            'o' => format!("{:o}", integer()?),
            'x' => format!("{:x}", integer()?),
            'f' => format!("{magnitude:.precision$}"),
            'g' => magnitude.to_string(),
            'e' => {
                let scientific = format!("{magnitude:.precision$e}");
                let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
                format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
            }
            other => return Err(format!("%{other} is not a verb").into()),
        };
        let positive_sign = ["+", " "]
            .into_iter()
            .find(|sign| self.flags.contains(sign))
            .unwrap_or("");
        let sign = if value.to_number()? < 0.0 {
            "-"
        } else {
            positive_sign
        };
        let text = format!("{sign}{digits}");
        Ok(if self.letter.is_uppercase() {
            text.to_uppercase()
        } else {
            text
        })
    }

    fn pad(&self, mut text: String) -> String {
        let missing = self.width.saturating_sub(text.chars().count());
        if self.flags.contains('-') {
            text.push_str(&" ".repeat(missing));
        } else if self.flags.contains('0') {
            text.insert_str(
                usize::from(text.starts_with(['+', '-'])),
                &"0".repeat(missing),
            );
        } else {
            text.insert_str(0, &" ".repeat(missing));
        }
        text
    }
}
