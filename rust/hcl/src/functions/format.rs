//! The `printf` of `format` and `formatlist`.

use crate::error::Unplaced;
use crate::limits::affordable;
use crate::value::Value;

const MAX_PRECISION: usize = 1000;

/// What follows a `%`: flags, width, `.precision`, `[argument]` and a letter.
struct Verb<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    argument: Option<usize>,
    letter: char,
}

pub fn format(mut pattern: &str, arguments: &[Value]) -> Unplaced<String> {
    let (mut out, mut next, mut cost) = (String::new(), 0, 0_usize);
    while let Some((plain, rest)) = pattern.split_once('%') {
        out.push_str(plain);
        pattern = rest;
        let verb = Verb::read(&mut pattern).ok_or("the pattern has an unfinished % verb")?;
        if verb.letter == '%' {
            out.push('%');
            continue;
        }
        let index = verb
            .argument
            .map_or(next, |from_one| from_one.wrapping_sub(1));
        let value = arguments
            .get(index)
            .ok_or("there are too few arguments for the pattern")?;
        next = index + 1;
        cost = cost.saturating_add(verb.width).saturating_add(value.cost());
        affordable(cost.max(out.len()))?;
        out.push_str(&verb.pad(verb.render(value)?));
    }
    Ok(out + pattern)
}

fn take<'a>(text: &mut &'a str, letters: &str) -> &'a str {
    let taken;
    (taken, *text) = text.split_at(text.find(|c| !letters.contains(c)).unwrap_or(text.len()));
    taken
}

fn take_number(text: &mut &str, opening: &str) -> Option<usize> {
    *text = text.strip_prefix(opening)?;
    let digits = take(text, "0123456789");
    Some(if digits.is_empty() {
        0
    } else {
        digits.parse().unwrap_or(usize::MAX)
    })
}

impl<'a> Verb<'a> {
    fn read(text: &mut &'a str) -> Option<Self> {
        let flags = take(text, "+-# 0");
        let width = take_number(text, "")?;
        let precision = take_number(text, ".");
        let argument = take_number(text, "[");
        take(text, "]");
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

    fn render(&self, value: &Value) -> Unplaced<String> {
        let clipped = || -> Unplaced<String> {
            Ok(value
                .to_text()?
                .chars()
                .take(self.precision.unwrap_or(usize::MAX))
                .collect())
        };
        match self.letter {
            's' => clipped(),
            'v' if matches!(value, Value::Text(_)) && !self.flags.contains('#') => clipped(),
            'v' => Ok(value.to_string()),
            'q' => Ok(Value::from(clipped()?).to_string()),
            't' => Ok(value.to_bool()?.to_string()),
            _ => self.render_number(value),
        }
    }

    fn render_number(&self, value: &Value) -> Unplaced<String> {
        let size = value.to_number()?.abs();
        let whole = || value.to_whole().map(i64::unsigned_abs);
        let precision = self.precision.unwrap_or(6).min(MAX_PRECISION);
        let digits = match self.letter.to_ascii_lowercase() {
            'b' => format!("{:b}", whole()?),
            'd' => whole()?.to_string(),
            'o' => format!("{:o}", whole()?),
            'x' => format!("{:x}", whole()?),
            'f' => format!("{size:.precision$}"),
            'g' => size.to_string(),
            'e' => {
                let short = format!("{size:.precision$e}");
                let (mantissa, exponent) = short.split_once('e').unwrap_or((&short, "0"));
                format!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
            }
            other => return Err(format!("%{other} is not a verb")),
        };
        let plus = ["+", " "]
            .into_iter()
            .find(|sign| self.flags.contains(sign))
            .unwrap_or("");
        let sign = if value.to_number()? < 0.0 { "-" } else { plus };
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
