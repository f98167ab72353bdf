//! `regex_replace`, with Go's character classes.

use regex::RegexBuilder;

use crate::error::ValueResult;
use crate::limits::check_budget;
use crate::value::Value;

const MAX_COMPILED_BYTES: usize = 256 * 1024;

/// In Go, these classes match only ASCII.
const ASCII_CLASSES: [(&str, &str); 6] = [
    (r"\d", "[[:digit:]]"),
    (r"\s", "[[:space:]]"),
    (r"\w", "[[:word:]]"),
    (r"\D", "[[:^digit:]]"),
    (r"\S", "[[:^space:]]"),
    (r"\W", "[[:^word:]]"),
];
const ESCAPED_BACKSLASH: &str = r"\\";

pub fn replace_matches(text: &str, pattern: &str, new: &str) -> ValueResult<Value> {
    // Matching takes up to the product of the two lengths.
    check_budget(text.len().saturating_mul(pattern.len()))?;
    let compiled = RegexBuilder::new(&with_ascii_classes(pattern))
        .size_limit(MAX_COMPILED_BYTES)
        .build()
        .map_err(|_| "the pattern is invalid or too large")?;
    let references = new.matches('$').count();
    let mut out = String::new();
    let mut copied = 0;
    let mut cost: usize = 0;
    for captures in compiled.captures_iter(text) {
        let found = captures.get_match();
        // Some patterns scan to the end of the text for every match.
        let scan = (text.len() - found.end()) / 4;
        cost = cost.saturating_add(found.len().saturating_mul(references) + new.len() + scan);
        check_budget(cost)?;
        out.push_str(&text[copied..found.start()]);
        captures.expand(new, &mut out);
        copied = found.end();
    }
    Ok((out + &text[copied..]).into())
}

fn with_ascii_classes(pattern: &str) -> String {
    let mut parts = Vec::new();
    // A `d` after an escaped backslash is not a class.
    for part in pattern.split(ESCAPED_BACKSLASH) {
        let mut part = part.to_owned();
        for (unicode, ascii) in ASCII_CLASSES {
            part = part.replace(unicode, ascii);
        }
        parts.push(part);
    }
    parts.join(ESCAPED_BACKSLASH)
}
