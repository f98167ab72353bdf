//! Regular expressions in Go's dialect, and datacenter wildcards.

use regex::{Regex, RegexBuilder};

use crate::model::{Error, Result};

const MAX_PATTERN_BYTES: usize = 65_536;
const MAX_COMPILED_BYTES: usize = 4 << 20;

pub fn compile(pattern: &str) -> Result<Regex> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(Error::invalid(format_args!(
            "a regexp may have at most {MAX_PATTERN_BYTES} bytes"
        )));
    }
    RegexBuilder::new(&translate(pattern)).size_limit(MAX_COMPILED_BYTES).build().map_err(|error| {
        let message = error.to_string();
        let cause = message.rsplit("error: ").next().unwrap_or_default();
        Error::invalid(format_args!("{pattern:?} is not a valid regexp: {cause}"))
    })
}

/// Go's `\d`, `\w`, `\s` and `\b` are ASCII, and it takes more punctuation literally.
fn translate(pattern: &str) -> String {
    let (mut out, mut rest, mut in_class) = (String::new(), pattern, false);
    while let Some(next) = rest.chars().next() {
        let mut used = next.len_utf8();
        match next {
            '\\' if rest.starts_with("\\Q") && !in_class => {
                let (quoted, _) = rest[2..].split_once("\\E").unwrap_or((&rest[2..], ""));
                out += &regex::escape(quoted);
                used = rest.len().min(quoted.len() + 4);
            }
            '\\' => {
                let escaped = rest[1..].chars().next();
                used += escaped.map_or(0, char::len_utf8);
                if matches!(escaped, Some('p' | 'P' | 'x')) && rest[used..].starts_with('{') {
                    used = rest.find('}').map_or(rest.len(), |end| end + 1);
                }
                out += escaped.and_then(ascii_escape).unwrap_or(&rest[..used]);
            }
            '[' if !in_class => {
                in_class = true;
                used = ["[^]", "[]", "["]
                    .iter()
                    .find(|s| rest.starts_with(**s))
                    .map_or(1, |s| s.len());
                out += &rest[..used];
            }
            '[' if rest.starts_with("[:") && rest[2..].contains(":]") => {
                used = rest[2..].find(":]").map_or(1, |end| end + 4);
                out += &rest[..used];
            }
            '[' | '&' | '~' if in_class => out.extend(['\\', next]),
            '{' if !in_class && !is_repetition(rest) => out += "\\{",
            _ => {
                in_class &= next != ']';
                out.push(next);
            }
        }
        rest = &rest[used..];
    }
    out
}

fn ascii_escape(letter: char) -> Option<&'static str> {
    Some(match letter {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        's' => "[\\t\\n\\f\\r ]",
        'S' => "[^\\t\\n\\f\\r ]",
        'b' => "(?-u:\\b)",
        'B' => "(?-u:\\B)",
        '<' => "<",
        '>' => ">",
        _ => return None,
    })
}

fn is_repetition(text: &str) -> bool {
    let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    text[1..].split_once('}').is_some_and(|(inside, _)| {
        let (low, high) = inside.split_once(',').unwrap_or((inside, ""));
        !low.is_empty() && digits(low) && digits(high)
    })
}

/// Whether all of `text` matches `pattern`, in which `*` is any run of characters.
pub fn matches_wildcard(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    inner.is_some_and(|inner| {
        middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1)).is_some()
    })
}
