//! Regular expressions in Go's dialect, and datacenter wildcards.
//!
//! The `regex` crate's dialect is close to Go's, but each accepts things that the other refuses or
//! reads differently. So a pattern is parsed by Go's rules and written out in terms that mean one
//! thing only.

use regex::{Regex, RegexBuilder};

use crate::model::{Error, Result};

const MAX_PATTERN_BYTES: usize = 65_536;
const MAX_COMPILED_BYTES: usize = 4 << 20;
/// A wide class can take a millisecond to fold.
const MAX_CLASSES: usize = 1000;
const MAX_DEPTH: usize = 50;
/// Go's bound on a repetition's count, and on the product of nested ones.
const MAX_COPIES: u32 = 1000;
const NOTHING: &str = r"[^\s\S]";
const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct",
    "space", "upper", "word", "xdigit",
];

pub fn compile(pattern: &str) -> Result<Regex> {
    let classes = ["[", r"\p", r"\P"]
        .into_iter()
        .flat_map(|sign| pattern.matches(sign));
    if pattern.len() > MAX_PATTERN_BYTES || classes.count() > MAX_CLASSES {
        return Err(Error::invalid(format_args!(
            "a regexp may have at most {MAX_PATTERN_BYTES} bytes and {MAX_CLASSES} classes"
        )));
    }
    let build = |piece: Piece| {
        let built = RegexBuilder::new(&piece.text)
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
    dot_is_all: bool,
}

/// Output to which a repetition can apply, and the product of the counts inside it.
struct Piece {
    text: String,
    copies: u32,
}

struct Parser<'a> {
    rest: &'a str,
}

impl Piece {
    fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            copies: 1,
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

    fn repeat(&mut self, (low, high): (u32, Option<u32>)) -> Parsed<()> {
        self.copies = if high == Some(0) { 1 } else { self.copies };
        self.copies = self.copies.saturating_mul(high.unwrap_or(low).max(1));
        if self.copies > MAX_COPIES || high.is_some_and(|high| high < low) {
            return Err("a repetition's counts must rise, and multiply to at most 1000");
        }
        let high = high.map_or(String::new(), |high| high.to_string());
        self.text = format!("(?:{}){{{low},{high}}}", self.text);
        Ok(())
    }
}

impl<'a> Parser<'a> {
    /// Reads up to and including the `)` that ends a group, or to the end of the whole pattern.
    fn group(&mut self, mut flags: Flags, depth: usize) -> Parsed<Piece> {
        if depth > MAX_DEPTH {
            return Err("its groups are nested more than 50 deep");
        }
        let (mut pieces, mut branch_start) = (Vec::<Piece>::new(), 0);
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            if let Some(counts) = self.repetition() {
                let last = pieces[branch_start..]
                    .last_mut()
                    .ok_or("there is nothing to repeat")?;
                last.repeat(counts)?;
                self.eat("?");
                if self.repetition().is_some() {
                    return Err("a repetition is repeated");
                }
            } else if self.eat("|") {
                pieces.push(Piece::new("|"));
                branch_start = pieces.len();
            } else if self.eat("\\Q") {
                let quoted = self
                    .until("\\E")
                    .unwrap_or_else(|| std::mem::take(&mut self.rest));
                pieces.extend(quoted.chars().map(|c| Piece::literal(c.into(), flags)));
            } else if self.eat("(") {
                match self.opening(flags)? {
                    (inner, true) => pieces.push(self.group(inner, depth + 1)?),
                    (onward, false) => flags = onward,
                }
            } else {
                pieces.push(self.atom(flags)?);
            }
        }
        if self.eat(")") != (depth > 0) {
            return Err("its parentheses do not pair up");
        }
        let copies = pieces.iter().map(|piece| piece.copies).max().unwrap_or(1);
        let text: String = pieces.into_iter().map(|piece| piece.text).collect();
        Ok(Piece {
            text: format!("(?:{text})"),
            copies,
        })
    }

    /// After a `(`: the flags from here on, and whether a group follows, as it does not in `(?i)`.
    fn opening(&mut self, mut flags: Flags) -> Parsed<(Flags, bool)> {
        const UNKNOWN: &str = "only a name or the flags i, m, s and U may follow (?";
        if self.eat("?P<") || self.eat("?<") {
            let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
            let name = self
                .until(">")
                .filter(|name| !name.is_empty() && name.bytes().all(is_word));
            return name.map(|_| (flags, true)).ok_or(UNKNOWN);
        }
        if !self.eat("?") {
            return Ok((flags, true));
        }
        let (mut is_on, mut previous) = (true, '?');
        loop {
            let letter = self.next().ok_or(UNKNOWN)?;
            match letter {
                'i' => flags.ignores_case = is_on,
                'm' => flags.multiline = is_on,
                's' => flags.dot_is_all = is_on,
                'U' => {} // Greed changes what matches, but not whether anything does.
                '-' if is_on => is_on = false,
                ':' | ')' if previous != '-' => return Ok((flags, letter == ':')),
                _ => return Err(UNKNOWN),
            }
            previous = letter;
        }
    }

    /// The least and most copies. A `{` that does not begin a well-formed count is a literal.
    fn repetition(&mut self) -> Option<(u32, Option<u32>)> {
        for (sign, counts) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat(sign) {
                return Some(counts);
            }
        }
        let mut ahead = Parser {
            rest: self.rest.strip_prefix('{')?,
        };
        let low = ahead.count()?;
        let high = match ahead.eat(",") {
            true if ahead.rest.starts_with('}') => None,
            true => Some(ahead.count()?),
            false => Some(low),
        };
        self.rest = ahead.rest.strip_prefix('}')?;
        Some((low, high))
    }

    fn count(&mut self) -> Option<u32> {
        let digits = self.digits(10, usize::MAX);
        let is_sound = digits.len() == 1 || digits.starts_with(|c| c != '0');
        is_sound.then(|| digits.parse().unwrap_or(u32::MAX))
    }

    fn atom(&mut self, flags: Flags) -> Parsed<Piece> {
        let fixed = [
            ("^", if flags.multiline { "(?m:^)" } else { "^" }),
            ("$", if flags.multiline { "(?m:$)" } else { "$" }),
            (".", if flags.dot_is_all { "(?s:.)" } else { "." }),
            (r"\A", "^"),
            (r"\z", "$"),
            (r"\b", r"(?-u:\b)"),
            (r"\B", r"(?-u:\B)"),
        ];
        if let Some((_, text)) = fixed.into_iter().find(|(sign, _)| self.eat(sign)) {
            return Ok(Piece::new(text));
        }
        if self.eat("[") {
            return Ok(Piece::class(&self.class_items()?, flags));
        }
        Ok(match self.escaped_class()? {
            Some(class) => Piece::class(&class, flags),
            None => Piece::literal(self.character()?, flags),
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
                let name = match is_braced {
                    true => ahead.until("}").map(String::from),
                    false => ahead.next().map(String::from),
                };
                name.and_then(|name| unicode_class(&name))
                    .ok_or(r"\p must name a Unicode category or script")?
            }
            _ => return Ok(None),
        };
        self.rest = ahead.rest;
        Ok(Some(format!(
            "[{}{items}]",
            if is_negated { "^" } else { "" }
        )))
    }

    /// One code point, plain or escaped.
    fn character(&mut self) -> Parsed<u32> {
        let is_escaped = self.eat("\\");
        let octal = if is_escaped { self.digits(8, 3) } else { "" };
        let code = match octal {
            "" => match self.next().ok_or("it ends too soon")? {
                plain if !is_escaped => Some(plain.into()),
                'x' if self.eat("{") => {
                    let digits = self.digits(16, usize::MAX);
                    u32::from_str_radix(digits, 16)
                        .ok()
                        .filter(|_| self.eat("}"))
                }
                'x' => {
                    let digits = self.digits(16, 2);
                    u32::from_str_radix(digits, 16)
                        .ok()
                        .filter(|_| digits.len() == 2)
                }
                sign if sign.is_ascii() && !sign.is_ascii_alphanumeric() => Some(sign.into()),
                letter => ['a', 't', 'n', 'v', 'f', 'r']
                    .into_iter()
                    .zip([7, 9, 10, 11, 12, 13])
                    .find_map(|(known, code)| (known == letter).then_some(code)),
            },
            // A lone digit would be a backreference.
            _ => u32::from_str_radix(octal, 8)
                .ok()
                .filter(|&code| code == 0 || octal.len() > 1),
        };
        code.filter(|&code| code <= char::MAX.into())
            .ok_or("it has an unknown escape")
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest
            .strip_prefix(prefix)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn next(&mut self) -> Option<char> {
        self.rest
            .chars()
            .next()
            .inspect(|next| self.rest = &self.rest[next.len_utf8()..])
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, after) = self.rest.split_once(end)?;
        self.rest = after;
        Some(before)
    }

    fn digits(&mut self, radix: u32, most: usize) -> &'a str {
        let count = self
            .rest
            .chars()
            .take(most)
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
        NOTHING.into()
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

/// Whether all of `text` matches `pattern`, in which `*` is any run of characters.
pub fn matches_wildcard(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text
        .strip_prefix(head)
        .and_then(|text| text.strip_suffix(tail));
    inner.is_some_and(|inner| {
        middle
            .split('*')
            .try_fold(inner, |left, part| Some(left.split_once(part)?.1))
            .is_some()
    })
}
