//! Quoted strings and heredocs.
//!
//! A template is read as a flat list of tokens, so that strip markers (`~`) and indentation can be
//! handled first. The tokens are then nested by their `if` and `for` directives.

use std::mem;
use std::ops::Range;

use super::Parser;
use crate::error::Result;
use crate::syntax::{Expression, ExpressionKind, ForClause, TemplatePart};

enum Token {
    /// At most one line.
    Text(String),
    Interpolation(Range<usize>, Expression),
    If(Expression),
    For(ForClause),
    End(End),
}

/// What ends a list of parts.
#[derive(Clone, Copy, PartialEq)]
enum End {
    /// `%{ else }`
    Else,
    /// `%{ endif }`
    If,
    /// `%{ endfor }`
    For,
    /// The end of the string or heredoc.
    Template,
}

#[derive(Default)]
struct Tokens {
    finished: Vec<Token>,
    /// Literal text that is not yet a token.
    text: String,
    /// Set by a `~}`.
    strip_next: bool,
}

impl Tokens {
    fn finish_text(&mut self) {
        let mut text = mem::take(&mut self.text);
        if !text.is_empty() {
            if mem::take(&mut self.strip_next) {
                text = text.trim_start().into();
            }
            self.finished.push(Token::Text(text));
        }
    }

    /// Removes the indentation that all lines share, blank ones aside.
    fn dedent(&mut self) {
        let mut lines = Vec::new();
        let mut at_line_start = true;
        for token in &mut self.finished {
            let starts_line = at_line_start;
            let ends_line = matches!(token, Token::Text(text) if text.ends_with('\n'));
            at_line_start = ends_line;
            if !starts_line {
                continue;
            }
            let Token::Text(text) = token else {
                // This line starts with `${` or `%{`, so it has no indentation to share.
                return;
            };
            let is_blank = ends_line && text.trim().is_empty();
            if !is_blank {
                lines.push(text);
            }
        }
        let indentation = |line: &str| line.chars().take_while(|c| c.is_whitespace()).count();
        let shared = lines
            .iter()
            .map(|line| indentation(line))
            .min()
            .unwrap_or(0);
        for line in lines {
            *line = line.chars().skip(shared).collect();
        }
    }
}

impl Parser<'_> {
    pub(super) fn quoted(&mut self) -> Result<ExpressionKind> {
        let start = self.offset;
        self.offset += 1;
        let mut tokens = Tokens::default();
        loop {
            match self.rest().as_bytes() {
                [] | [b'\n', ..] => {
                    return Err(self.error(start, "this string does not end on its line"));
                }
                [b'"', ..] => break,
                [b'\\', ..] => tokens.text.push(self.escape()?),
                _ => self.advance(&mut tokens)?,
            }
        }
        self.offset += 1;
        tokens.finish_text();
        self.nest_tokens(tokens, start)
    }

    pub(super) fn heredoc(&mut self) -> Result<ExpressionKind> {
        let start = self.offset;
        let indented = self.rest().starts_with("<<-");
        self.offset += if indented { 3 } else { 2 };
        let delimiter = self.name("a word to end the heredoc")?;
        let Some(lines) = self
            .rest()
            .trim_start_matches([' ', '\t', '\r'])
            .strip_prefix('\n')
        else {
            return Err(self.error(
                self.offset,
                "nothing may follow the word that opens a heredoc",
            ));
        };
        self.offset = self.source.len() - lines.len();
        let mut tokens = Tokens::default();
        loop {
            let line = self.rest().split('\n').next().unwrap_or_default();
            if line.trim() == delimiter {
                self.offset += line.len();
                break;
            }
            while !tokens.text.ends_with('\n') {
                if self.rest().is_empty() {
                    return Err(
                        self.error(start, format!("no line {delimiter:.80} ends this heredoc"))
                    );
                }
                self.advance(&mut tokens)?;
            }
            tokens.finish_text();
        }
        if indented {
            tokens.dedent();
        }
        self.nest_tokens(tokens, start)
    }

    /// Reads one character, or one whole `${ }` or `%{ }`.
    fn advance(&mut self, tokens: &mut Tokens) -> Result<()> {
        let rest = self.rest();
        match rest.as_bytes() {
            [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => {
                tokens.text.push_str(&rest[1..3]);
                self.offset += 3;
            }
            [b'$' | b'%', b'{', ..] => self.nested(true, |this| this.sequence(tokens))?,
            _ => {
                let length = rest.chars().next().map_or(0, char::len_utf8);
                tokens.text.push_str(&rest[..length]);
                self.offset += length;
            }
        }
        Ok(())
    }

    /// Reads an interpolation or a directive, from its `${` or `%{` to its `}`.
    fn sequence(&mut self, tokens: &mut Tokens) -> Result<()> {
        let start = self.offset;
        let is_directive = self.rest().starts_with('%');
        self.offset += 2;
        tokens.finish_text();
        if self.eat("~")
            && let Some(Token::Text(before)) = tokens.finished.last_mut()
        {
            before.truncate(before.trim_end().len());
        }
        let token = if is_directive {
            let directive = self.directive()?;
            self.close_sequence(tokens)?;
            directive
        } else {
            let expression = self.expression()?;
            self.close_sequence(tokens)?;
            Token::Interpolation(start..self.offset, expression)
        };
        tokens.finished.push(token);
        Ok(())
    }

    fn close_sequence(&mut self, tokens: &mut Tokens) -> Result<()> {
        tokens.strip_next = self.eat("~");
        if self.eat("}") {
            Ok(())
        } else {
            self.expected("`}` (for a literal ${, write $${)")
        }
    }

    fn directive(&mut self) -> Result<Token> {
        if self.eat_keyword("if") {
            self.expression().map(Token::If)
        } else if self.eat_keyword("for") {
            self.for_clause().map(Token::For)
        } else if self.eat_keyword("else") {
            Ok(Token::End(End::Else))
        } else if self.eat_keyword("endif") {
            Ok(Token::End(End::If))
        } else if self.eat_keyword("endfor") {
            Ok(Token::End(End::For))
        } else {
            self.expected("`if` or `for` (for a literal %{, write %%{)")
        }
    }

    fn escape(&mut self) -> Result<char> {
        let Some((character, length)) = decode_escape(self.rest()) else {
            return Err(self.error(self.offset, "unknown escape; for a backslash, write two"));
        };
        self.offset += length;
        Ok(character)
    }

    fn nest_tokens(&mut self, tokens: Tokens, start: usize) -> Result<ExpressionKind> {
        let mut tokens = tokens.finished.into_iter();
        let (parts, _) = self.parts_until(&[End::Template], &mut tokens, start)?;
        Ok(match &parts[..] {
            [] => ExpressionKind::Literal("".into()),
            [TemplatePart::Text(text)] => ExpressionKind::Literal(text.as_str().into()),
            _ => ExpressionKind::Template(parts),
        })
    }

    /// The parts up to the next end, which must be one of `ends`, and which one it was.
    fn parts_until(
        &mut self,
        ends: &[End],
        tokens: &mut impl Iterator<Item = Token>,
        start: usize,
    ) -> Result<(Vec<TemplatePart>, End)> {
        let mut parts = Vec::new();
        loop {
            match tokens.next().unwrap_or(Token::End(End::Template)) {
                Token::Text(text) => match parts.last_mut() {
                    Some(TemplatePart::Text(last)) => last.push_str(&text),
                    _ => parts.push(TemplatePart::Text(text)),
                },
                Token::Interpolation(span, expression) => {
                    parts.push(TemplatePart::Interpolation(span, expression));
                }
                Token::For(clause) => {
                    let (body, _) = self.nested_parts_until(&[End::For], tokens, start)?;
                    parts.push(TemplatePart::For(clause, body));
                }
                Token::If(condition) => {
                    let (then, end) =
                        self.nested_parts_until(&[End::Else, End::If], tokens, start)?;
                    let mut otherwise = Vec::new();
                    if end == End::Else {
                        (otherwise, _) = self.nested_parts_until(&[End::If], tokens, start)?;
                    }
                    parts.push(TemplatePart::If {
                        condition,
                        then,
                        otherwise,
                    });
                }
                Token::End(end) if ends.contains(&end) => return Ok((parts, end)),
                Token::End(_) => {
                    let cause = "the %{ } directives in this text do not pair up";
                    return Err(self.error(start, cause));
                }
            }
        }
    }

    fn nested_parts_until(
        &mut self,
        ends: &[End],
        tokens: &mut impl Iterator<Item = Token>,
        start: usize,
    ) -> Result<(Vec<TemplatePart>, End)> {
        self.nested(false, |this| this.parts_until(ends, tokens, start))
    }
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
fn decode_escape(text: &str) -> Option<(char, usize)> {
    match text.as_bytes().get(1)? {
        b'n' => Some(('\n', 2)),
        b'r' => Some(('\r', 2)),
        b't' => Some(('\t', 2)),
        b'"' => Some(('"', 2)),
        b'\\' => Some(('\\', 2)),
        b'u' => decode_code_point(text, 4),
        b'U' => decode_code_point(text, 8),
        _ => None,
    }
}

fn decode_code_point(text: &str, hex_digits: usize) -> Option<(char, usize)> {
    let length = 2 + hex_digits;
    let code = u32::from_str_radix(text.get(2..length)?, 16).ok()?;
    Some((char::from_u32(code)?, length))
}
