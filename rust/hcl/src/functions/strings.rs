//! Functions on strings.

use regex::RegexBuilder;

use super::format::format;
use super::try_list;
use crate::error::Unplaced;
use crate::limits::{VALUE_COST, affordable};
use crate::value::Value;

const MAX_PATTERN_BYTES: usize = 256 * 1024;

pub fn call(name: &str, arguments: &[Value]) -> Unplaced<Option<Value>> {
    Ok(Some(match (name, arguments) {
        ("chomp", [text]) => text.to_text()?.trim_end_matches(['\r', '\n']).into(),
        ("format", [pattern, rest @ ..]) => format(&pattern.to_text()?, rest)?.into(),
        ("formatlist", [pattern, rest @ ..]) => format_each(&pattern.to_text()?, rest)?,
        ("indent", [width, text]) => {
            let width = usize::try_from(width.to_whole()?).or(width.mismatch("0 or more"))?;
            affordable(width)?;
            replace(&text.to_text()?, "\n", &format!("\n{}", " ".repeat(width)))?
        }
        ("join", [separator, lists @ ..]) => {
            let separator = separator.to_text()?;
            let items = lists
                .iter()
                .map(Value::items)
                .collect::<Unplaced<Vec<_>>>()?
                .concat();
            affordable(items.len().saturating_mul(separator.len()))?;
            items
                .iter()
                .map(Value::to_text)
                .collect::<Unplaced<Vec<_>>>()?
                .join(&separator)
                .into()
        }
        ("jsonencode", [value]) => value.to_string().into(),
        ("lower", [text]) => text.to_text()?.to_lowercase().into(),
        ("regex_replace", [text, pattern, new]) => {
            replace_matches(&text.to_text()?, &pattern.to_text()?, &new.to_text()?)?
        }
        ("replace", [text, old, new]) => {
            replace(&text.to_text()?, &old.to_text()?, &new.to_text()?)?
        }
        ("reverse" | "strrev", [text]) => text.to_text()?.chars().rev().collect::<String>().into(),
        ("split", [separator, text]) => split(&text.to_text()?, &separator.to_text()?)?,
        ("strlen", [text]) => text.to_text()?.chars().count().into(),
        ("substr", [text, offset, length]) => {
            let (text, offset) = (text.to_text()?, offset.to_whole()?);
            let start = if offset < 0 {
                offset + text.chars().count() as i64
            } else {
                offset
            };
            let length = usize::try_from(length.to_whole()?).unwrap_or(usize::MAX);
            text.chars()
                .skip(start.max(0) as usize)
                .take(length)
                .collect::<String>()
                .into()
        }
        ("title", [text]) => title(&text.to_text()?).into(),
        ("trim", [text, letters]) => {
            let letters: std::collections::BTreeSet<_> = letters.to_text()?.chars().collect();
            text.to_text()?
                .trim_matches(|letter| letters.contains(&letter))
                .into()
        }
        ("trimprefix", [text, prefix]) => {
            let text = text.to_text()?;
            text.strip_prefix(&*prefix.to_text()?)
                .unwrap_or(&text)
                .into()
        }
        ("trimspace", [text]) => text.to_text()?.trim().into(),
        ("trimsuffix", [text, suffix]) => {
            let text = text.to_text()?;
            text.strip_suffix(&*suffix.to_text()?)
                .unwrap_or(&text)
                .into()
        }
        ("upper", [text]) => text.to_text()?.to_uppercase().into(),
        _ => return Ok(None),
    }))
}

fn format_each(pattern: &str, arguments: &[Value]) -> Unplaced<Value> {
    let mut lengths = arguments
        .iter()
        .filter_map(|value| value.items().ok())
        .map(<[_]>::len);
    let rows = lengths.next().unwrap_or(1);
    if lengths.any(|length| length != rows) {
        return Err("the lists differ in length".into());
    }
    let mut cost = 0;
    try_list((0..rows).map(|row| {
        let pick = |value: &Value| value.items().map_or(value, |items| &items[row]).clone();
        let picked: Vec<_> = arguments.iter().map(pick).collect();
        let text = format(pattern, &picked)?;
        cost += text.len() + pattern.len() + picked.len() * VALUE_COST;
        affordable(cost).map(|()| text.into())
    }))
}

fn replace(text: &str, old: &str, new: &str) -> Unplaced<Value> {
    affordable(text.matches(old).count().saturating_mul(new.len()))?;
    Ok(text.replace(old, new).into())
}

fn replace_matches(text: &str, pattern: &str, new: &str) -> Unplaced<Value> {
    // Matching takes up to the product of the two lengths.
    affordable(text.len().saturating_mul(pattern.len()))?;
    let compiled = RegexBuilder::new(&with_ascii_classes(pattern))
        .size_limit(MAX_PATTERN_BYTES)
        .build();
    let compiled = compiled.map_err(|_| "the pattern is invalid or too large")?;
    let references = new.matches('$').count();
    let (mut out, mut copied, mut cost) = (String::new(), 0, 0_usize);
    for captures in compiled.captures_iter(text) {
        let found = captures.get_match();
        // Some patterns scan to the end of the text for every match.
        let scan = (text.len() - found.end()) / 4;
        cost = cost.saturating_add(found.len().saturating_mul(references) + new.len() + scan);
        affordable(cost)?;
        out.push_str(&text[copied..found.start()]);
        captures.expand(new, &mut out);
        copied = found.end();
    }
    Ok((out + &text[copied..]).into())
}

/// In Go, `\d`, `\s` and `\w` match only ASCII.
fn with_ascii_classes(pattern: &str) -> String {
    let classes = [
        ("\\d", "[[:digit:]]"),
        ("\\s", "[[:space:]]"),
        ("\\w", "[[:word:]]"),
        ("\\D", "[[:^digit:]]"),
        ("\\S", "[[:^space:]]"),
        ("\\W", "[[:^word:]]"),
    ];
    let narrow = |part: &str| {
        classes.iter().fold(part.to_owned(), |part, (wide, ascii)| {
            part.replace(wide, ascii)
        })
    };
    pattern
        .split("\\\\")
        .map(narrow)
        .collect::<Vec<_>>()
        .join("\\\\")
}

fn split(text: &str, separator: &str) -> Unplaced<Value> {
    affordable(text.matches(separator).count().saturating_mul(VALUE_COST))?;
    let parts = text
        .split(separator)
        .filter(|part| !(separator.is_empty() && part.is_empty()));
    Ok(Value::list(parts.map(Value::from)))
}

fn title(text: &str) -> String {
    let mut out = String::new();
    let mut in_word = false;
    for letter in text.chars() {
        match in_word {
            true => out.push(letter),
            false => out.extend(letter.to_uppercase()),
        }
        in_word = letter.is_alphanumeric() || letter == '_';
    }
    out
}
