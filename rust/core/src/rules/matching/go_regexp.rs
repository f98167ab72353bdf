//! Regular expressions in Go's dialect (RE2), which is what Nomad uses.
//!
//! The `regex` crate's dialect is close to Go's, but each accepts things that the other refuses or
//! reads differently. So a recursive-descent parser reads a pattern by Go's rules, and translates
//! it to a subset of the syntax on which both agree.

use regex::{Regex, RegexBuilder};

use crate::model::{Error, Result};

const MAX_PATTERN_BYTES: usize = 65_536;
const MAX_COMPILED_BYTES: usize = 4 << 20;
/// Case-folding a wide class can take a millisecond.
const MAX_CLASSES: usize = 1000;
const MAX_DEPTH: usize = 50;
/// Go's bound on a repetition's count, and on the product of nested ones.
const MAX_REPEATS: u32 = 1000;
const EMPTY_CLASS: &str = r"[^\s\S]";
const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct",
    "space", "upper", "word", "xdigit",
];

pub fn compile(pattern: &str) -> Result<Regex> {
    let classes = ["[", r"\p", r"\P"]
        .into_iter()
        .flat_map(|opener| pattern.matches(opener));
    if pattern.len() > MAX_PATTERN_BYTES || classes.count() > MAX_CLASSES {
        return Err(Error::invalid(format_args!(
            "a regexp may have at most {MAX_PATTERN_BYTES} bytes and {MAX_CLASSES} classes"
        )));
    }
    let build = |fragment: Fragment| {
        let built = RegexBuilder::new(&fragment.text)
            .size_limit(MAX_COMPILED_BYTES)
            .build();
        built.map_err(|_| "it is too large")
    };
    Parser { rest: pattern }
        .group(Flags::default(), 0)
        .and_then(build)
        .map_err(|cause| {
            let shown: String = pattern.chars().take(80).collect();
            Error::invalid(format_args!("{shown:?} is not a valid regexp: {cause}"))
        })
}

type Parsed<T> = Result<T, &'static str>;

#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    multiline: bool,
    dot_matches_newline: bool,
}

/// A translated part of a pattern, to which a repetition can apply.
struct Fragment {
    text: String,
    /// The greatest product of nested repetition counts inside it.
    repeats: u32,
}

#[derive(Clone, Copy)]
struct Repetition {
    min: u32,
    /// `None` if there is no limit.
    max: Option<u32>,
}

/// What a `(` begins.
enum Opening {
    /// A group, with the flags inside it.
    Group(Flags),
    /// New flags for the rest of the enclosing group, as in `(?i)`.
    SetFlags(Flags),
}

struct Parser<'a> {
    rest: &'a str,
}

impl Fragment {
    fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            repeats: 1,
        }
    }

    fn class(items: &str, flags: Flags) -> Self {
        Self::new(if flags.ignores_case {
            format!("(?i:[{items}])")
        } else {
            format!("[{items}]")
        })
    }

    fn literal(code: u32, flags: Flags) -> Self {
        Self::class(&range(code, code), flags)
    }

    fn repeat(&mut self, Repetition { min, max }: Repetition) -> Parsed<()> {
        self.repeats = match max {
            Some(0) => 1,
            _ => self.repeats.saturating_mul(max.unwrap_or(min).max(1)),
        };
        if self.repeats > MAX_REPEATS || max.is_some_and(|max| max < min) {
            return Err("a repetition's counts must rise, and multiply to at most 1000");
        }
        let max = max.map_or(String::new(), |max| max.to_string());
        self.text = format!("(?:{}){{{min},{max}}}", self.text);
        Ok(())
    }
}

impl<'a> Parser<'a> {
    /// Reads up to and including the `)` that ends a group, or to the end of the whole pattern.
    fn group(&mut self, mut flags: Flags, depth: usize) -> Parsed<Fragment> {
        if depth > MAX_DEPTH {
            return Err("its groups are nested more than 50 deep");
        }
        let mut fragments: Vec<Fragment> = Vec::new();
        let mut branch_start = 0;
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            if let Some(repetition) = self.repetition() {
                let last = fragments[branch_start..]
                    .last_mut()
                    .ok_or("there is nothing to repeat")?;
                last.repeat(repetition)?;
                self.eat("?");
                if self.repetition().is_some() {
                    return Err("a repetition is repeated");
                }
            } else if self.eat("|") {
                fragments.push(Fragment::new("|"));
                branch_start = fragments.len();
            } else if self.eat("\\Q") {
                let quoted = self
                    .until("\\E")
                    .unwrap_or_else(|| std::mem::take(&mut self.rest));
                fragments.extend(quoted.chars().map(|c| Fragment::literal(c.into(), flags)));
            } else if self.eat("(") {
                match self.opening(flags)? {
                    Opening::Group(inner) => fragments.push(self.group(inner, depth + 1)?),
                    Opening::SetFlags(new) => flags = new,
                }
            } else {
                fragments.push(self.atom(flags)?);
            }
        }
        if self.eat(")") != (depth > 0) {
            return Err("its parentheses do not pair up");
        }
        let repeats = fragments
            .iter()
            .map(|fragment| fragment.repeats)
            .max()
            .unwrap_or(1);
        let text: String = fragments
            .into_iter()
            .map(|fragment| fragment.text)
            .collect();
        Ok(Fragment {
            text: format!("(?:{text})"),
            repeats,
        })
    }

    /// Reads the name or the flags that may follow a `(`.
    fn opening(&mut self, mut flags: Flags) -> Parsed<Opening> {
        const UNKNOWN: &str = "only a name or the flags i, m, s and U may follow (?";
        if self.eat("?P<") || self.eat("?<") {
            let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
            let name = self
                .until(">")
                .filter(|name| !name.is_empty() && name.bytes().all(is_word));
            return name.map(|_| Opening::Group(flags)).ok_or(UNKNOWN);
        }
        if !self.eat("?") {
            return Ok(Opening::Group(flags));
        }
        let mut is_on = true;
        let mut previous = '?';
        loop {
            let letter = self.next().ok_or(UNKNOWN)?;
            match letter {
                'i' => flags.ignores_case = is_on,
                'm' => flags.multiline = is_on,
                's' => flags.dot_matches_newline = is_on,
                'U' => {} // Greed changes what matches, but not whether anything does.
                '-' if is_on => is_on = false,
                ':' if previous != '-' => return Ok(Opening::Group(flags)),
                ')' if previous != '-' => return Ok(Opening::SetFlags(flags)),
                _ => return Err(UNKNOWN),
            }
            previous = letter;
        }
    }

    /// Reads `*`, `+`, `?` or `{min,max}`. A `{` that does not begin a well-formed count is a
    /// literal.
    fn repetition(&mut self) -> Option<Repetition> {
        for (symbol, min, max) in [("*", 0, None), ("+", 1, None), ("?", 0, Some(1))] {
            if self.eat(symbol) {
                return Some(Repetition { min, max });
            }
        }
        let mut ahead = Parser {
            rest: self.rest.strip_prefix('{')?,
        };
        let min = ahead.count()?;
        let max = if !ahead.eat(",") {
            Some(min)
        } else if ahead.rest.starts_with('}') {
            None
        } else {
            Some(ahead.count()?)
        };
        self.rest = ahead.rest.strip_prefix('}')?;
        Some(Repetition { min, max })
    }

    /// A number with no leading zero. One that is too large saturates.
    fn count(&mut self) -> Option<u32> {
        let digits = self.digits(10, usize::MAX);
        let is_well_formed = digits.len() == 1 || digits.starts_with(|c| c != '0');
        is_well_formed.then(|| digits.parse().unwrap_or(u32::MAX))
    }

    fn atom(&mut self, flags: Flags) -> Parsed<Fragment> {
        let fixed = [
            ("^", if flags.multiline { "(?m:^)" } else { "^" }),
            ("$", if flags.multiline { "(?m:$)" } else { "$" }),
            (
                ".",
                if flags.dot_matches_newline {
                    "(?s:.)"
                } else {
                    "."
                },
            ),
            (r"\A", "^"),
            (r"\z", "$"),
            (r"\b", r"(?-u:\b)"),
            (r"\B", r"(?-u:\B)"),
        ];
        for (symbol, translation) in fixed {
            if self.eat(symbol) {
                return Ok(Fragment::new(translation));
            }
        }
        if self.eat("[") {
            return Ok(Fragment::class(&self.class_items()?, flags));
        }
        Ok(match self.escaped_class()? {
            Some(class) => Fragment::class(&class, flags),
            None => Fragment::literal(self.character()?, flags),
        })
    }

    /// After a `[`.
    fn class_items(&mut self) -> Parsed<String> {
        let negation = if self.eat("^") { "^" } else { "" };
        let mut items = String::new();
        while items.is_empty() || !self.eat("]") {
            if let Some(class) = self.posix_class()? {
                items += &class;
            } else if let Some(class) = self.escaped_class()? {
                items += &class;
            } else {
                let low = self.character()?;
                let is_range = !self.rest.starts_with("-]") && self.eat("-");
                let high = if is_range { self.character()? } else { low };
                if high < low {
                    return Err("a range in a class runs backwards");
                }
                items += &range(low, high);
            }
        }
        Ok(format!("{negation}{items}"))
    }

    fn posix_class(&mut self) -> Parsed<Option<String>> {
        let named = self
            .rest
            .strip_prefix("[:")
            .and_then(|rest| rest.split_once(":]"));
        let Some((name, rest)) = named else {
            return Ok(None);
        };
        self.rest = rest;
        let is_known = POSIX_CLASSES.contains(&name.strip_prefix('^').unwrap_or(name));
        is_known
            .then(|| Some(format!("[[:{name}:]]")))
            .ok_or("it names an unknown [:class:]")
    }

    /// Go's `\d`, `\s` and `\w` are ASCII.
    fn escaped_class(&mut self) -> Parsed<Option<String>> {
        let mut ahead = Parser { rest: self.rest };
        let (Some('\\'), Some(letter)) = (ahead.next(), ahead.next()) else {
            return Ok(None);
        };
        let mut is_negated = letter.is_ascii_uppercase();
        let items = match letter.to_ascii_lowercase() {
            'd' => "0-9".into(),
            's' => r"\t\n\f\r ".into(),
            'w' => "0-9A-Za-z_".into(),
            'p' => {
                let is_braced = ahead.eat("{");
                is_negated ^= is_braced && ahead.eat("^");
                let name = if is_braced {
                    ahead.until("}").map(String::from)
                } else {
                    ahead.next().map(String::from)
                };
                name.and_then(|name| unicode_class(&name))
                    .ok_or(r"\p must name a Unicode category or script")?
            }
            _ => return Ok(None),
        };
        self.rest = ahead.rest;
        let negation = if is_negated { "^" } else { "" };
        Ok(Some(format!("[{negation}{items}]")))
    }

    /// One code point, plain or escaped.
    fn character(&mut self) -> Parsed<u32> {
        const TRUNCATED: &str = "it ends too soon";
        if !self.eat("\\") {
            return self.next().map(u32::from).ok_or(TRUNCATED);
        }
        let octal = self.digits(8, 3);
        let code = if octal.is_empty() {
            let escaped = self.next().ok_or(TRUNCATED)?;
            self.escape(escaped)
        } else {
            // A lone digit other than 0 would be a backreference.
            u32::from_str_radix(octal, 8)
                .ok()
                .filter(|&code| code == 0 || octal.len() > 1)
        };
        code.filter(|&code| code <= char::MAX.into())
            .ok_or("it has an unknown escape")
    }

    /// The code point of an escape that is not octal. `escaped` is what followed the backslash.
    fn escape(&mut self, escaped: char) -> Option<u32> {
        let character = match escaped {
            'x' => return self.hex_escape(),
            'a' => '\x07',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            _ if escaped.is_ascii() && !escaped.is_ascii_alphanumeric() => escaped,
            _ => return None,
        };
        Some(character.into())
    }

    /// After `\x`: two digits, or any number of them in braces.
    fn hex_escape(&mut self) -> Option<u32> {
        let is_braced = self.eat("{");
        let digits = self.digits(16, if is_braced { usize::MAX } else { 2 });
        let is_complete = if is_braced {
            self.eat("}")
        } else {
            digits.len() == 2
        };
        u32::from_str_radix(digits, 16).ok().filter(|_| is_complete)
    }

    /// Consumes `prefix` if it comes next.
    fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, after) = self.rest.split_once(end)?;
        self.rest = after;
        Some(before)
    }

    fn digits(&mut self, radix: u32, max_count: usize) -> &'a str {
        let count = self
            .rest
            .chars()
            .take(max_count)
            .take_while(|c| c.is_digit(radix))
            .count();
        let (digits, rest) = self.rest.split_at(count);
        self.rest = rest;
        digits
    }
}

/// An item of a class. Go allows surrogates in a pattern, though no text has them.
fn range(low: u32, high: u32) -> String {
    let low = char::from_u32(low).map_or(0xe000, u32::from);
    let high = char::from_u32(high).map_or(0xd7ff, u32::from);
    if low <= high {
        format!(r"\x{{{low:x}}}-\x{{{high:x}}}")
    } else {
        EMPTY_CLASS.into()
    }
}

/// Go knows categories and scripts, and no other property.
fn unicode_class(name: &str) -> Option<String> {
    let is_name = name
        .bytes()
        .all(|byte| byte.is_ascii_alphabetic() || b"_- ".contains(&byte));
    let mut classes = ["gc", "sc"]
        .into_iter()
        .map(|kind| format!(r"\p{{{kind}={name}}}"));
    classes.find(|class| is_name && Regex::new(&format!("{class}{{0}}")).is_ok())
}
