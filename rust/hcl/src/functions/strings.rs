//! Functions on strings.

use std::collections::BTreeSet;

use super::format::{format, format_list};
use super::regexes::replace_matches;
use crate::error::ValueResult;
use crate::limits::{VALUE_COST, check_budget};
use crate::value::Value;

pub fn call(name: &str, arguments: &[Value]) -> ValueResult<Option<Value>> {
    Ok(Some(match (name, arguments) {
        ("chomp", [text]) => text.to_text()?.trim_end_matches(['\r', '\n']).into(),
        ("format", [pattern, rest @ ..]) => format(&pattern.to_text()?, rest)?.into(),
        ("formatlist", [pattern, rest @ ..]) => format_list(&pattern.to_text()?, rest)?,
        ("indent", [width, text]) => indent(width, text)?,
        ("join", [separator, lists @ ..]) => join(&separator.to_text()?, lists)?,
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
            substring(&text.to_text()?, offset.to_integer()?, length.to_integer()?).into()
        }
        ("title", [text]) => title(&text.to_text()?).into(),
        ("trim", [text, characters]) => {
            let characters: BTreeSet<_> = characters.to_text()?.chars().collect();
            text.to_text()?
                .trim_matches(|character| characters.contains(&character))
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

fn indent(width: &Value, text: &Value) -> ValueResult<Value> {
    let Ok(spaces) = usize::try_from(width.to_integer()?) else {
        return width.wrong_type("0 or more");
    };
    check_budget(spaces)?;
    replace(&text.to_text()?, "\n", &format!("\n{}", " ".repeat(spaces)))
}

fn join(separator: &str, lists: &[Value]) -> ValueResult<Value> {
    let mut items = Vec::new();
    for list in lists {
        items.extend(list.items()?);
    }
    check_budget(items.len().saturating_mul(separator.len()))?;
    let texts = items
        .into_iter()
        .map(Value::to_text)
        .collect::<ValueResult<Vec<_>>>()?;
    Ok(texts.join(separator).into())
}

/// A negative offset counts from the end, and a negative length takes all the rest.
fn substring(text: &str, offset: i64, length: i64) -> String {
    let start = if offset < 0 {
        offset + text.chars().count() as i64
    } else {
        offset
    };
    let rest = text.chars().skip(start.max(0) as usize);
    match usize::try_from(length) {
        Ok(length) => rest.take(length).collect(),
        Err(_) => rest.collect(),
    }
}

fn replace(text: &str, old: &str, new: &str) -> ValueResult<Value> {
    check_budget(text.matches(old).count().saturating_mul(new.len()))?;
    Ok(text.replace(old, new).into())
}

fn split(text: &str, separator: &str) -> ValueResult<Value> {
    check_budget(text.matches(separator).count().saturating_mul(VALUE_COST))?;
    let parts = text
        .split(separator)
        .filter(|part| !(separator.is_empty() && part.is_empty()));
    Ok(Value::list(parts.map(Value::from)))
}

fn title(text: &str) -> String {
    let mut out = String::new();
    let mut in_word = false;
    for character in text.chars() {
        if in_word {
            out.push(character);
        } else {
            out.extend(character.to_uppercase());
        }
        in_word = character.is_alphanumeric() || character == '_';
    }
    out
}
