//! Quoted strings and heredocs: read as a flat run of pieces, trimmed, and then nested.

use std::mem;

use super::Parser;
use crate::error::Result;
use crate::syntax::{Expression, Form, Loop, Part};

enum Piece {
    /// At most one line.
    Text(String),
    Interpolation(Part),
    If(Expression),
    For(Loop),
    Else,
    EndIf,
    EndFor,
}

#[derive(Default)]
struct Pieces {
    done: Vec<Piece>,
    text: String,
    /// Set by a `~}`.
    trim_next: bool,
}

impl Pieces {
    fn end_text(&mut self) {
        let text = mem::take(&mut self.text);
        if !text.is_empty() {
            let trim = mem::take(&mut self.trim_next);
            self.done.push(Piece::Text(if trim {
                text.trim_start().into()
            } else {
                text
            }));
        }
    }

    /// Removes the indentation that all lines share, blank ones aside.
    fn dedent(&mut self) {
        let (mut lines, mut common, mut at_line_start) = (Vec::new(), usize::MAX, true);
        for piece in &mut self.done {
            let starts_line = at_line_start;
            at_line_start = matches!(piece, Piece::Text(text) if text.ends_with('\n'));
            match piece {
                _ if !starts_line => {}
                Piece::Text(text) if at_line_start && text.trim().is_empty() => {}
                Piece::Text(text) => {
                    common = common.min(text.chars().take_while(|c| c.is_whitespace()).count());
                    lines.push(text);
                }
                _ => common = 0,
            }
        }
        for line in lines {
            *line = line.chars().skip(common).collect();
        }
    }
}

impl Parser<'_> {
    pub(super) fn quoted(&mut self) -> Result<Form> {
        let start = self.at;
        self.at += 1;
        let mut pieces = Pieces::default();
        loop {
            match self.rest().as_bytes() {
                [] | [b'\n', ..] => {
                    return Err(self.error(start, "this string does not end on its line"));
                }
                [b'"', ..] => break,
                [b'\\', ..] => pieces.text.push(self.escape()?),
                _ => self.advance(&mut pieces)?,
            }
        }
        self.at += 1;
        pieces.end_text();
        self.assemble(pieces, start)
    }

    pub(super) fn heredoc(&mut self) -> Result<Form> {
        let start = self.at;
        let indented = self.rest().starts_with("<<-");
        self.at += if indented { 3 } else { 2 };
        let delimiter = self.name("a word to end the heredoc")?;
        let Some(lines) = self
            .rest()
            .trim_start_matches([' ', '\t', '\r'])
            .strip_prefix('\n')
        else {
            return Err(self.error(self.at, "nothing may follow the word that opens a heredoc"));
        };
        self.at = self.source.len() - lines.len();
        let mut pieces = Pieces::default();
        loop {
            let line = self.rest().split('\n').next().unwrap_or_default();
            if line.trim() == delimiter {
                self.at += line.len();
                break;
            }
            while !pieces.text.ends_with('\n') {
                if self.rest().is_empty() {
                    return Err(
                        self.error(start, format!("no line {delimiter:.80} ends this heredoc"))
                    );
                }
                self.advance(&mut pieces)?;
            }
            pieces.end_text();
        }
        if indented {
            pieces.dedent();
        }
        self.assemble(pieces, start)
    }

    /// Takes one letter, or one whole `${ }` or `%{ }`.
    fn advance(&mut self, pieces: &mut Pieces) -> Result<()> {
        let rest = self.rest();
        match rest.as_bytes() {
            [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => {
                pieces.text.push_str(&rest[1..3]);
                self.at += 3;
            }
            [b'$' | b'%', b'{', ..] => self.nested(true, |this| this.sequence(pieces))?,
            _ => {
                let length = rest.chars().next().map_or(0, char::len_utf8);
                pieces.text.push_str(&rest[..length]);
                self.at += length;
            }
        }
        Ok(())
    }

    fn sequence(&mut self, pieces: &mut Pieces) -> Result<()> {
        let (start, is_directive) = (self.at, self.rest().starts_with('%'));
        self.at += 2;
        pieces.end_text();
        if let (true, Some(Piece::Text(before))) = (self.eat("~"), pieces.done.last_mut()) {
            before.truncate(before.trim_end().len());
        }
        let mut piece = match is_directive {
            true => self.directive()?,
            false => Piece::Interpolation(Part::Interpolation(0..0, self.expression()?)),
        };
        pieces.trim_next = self.eat("~");
        if !self.eat("}") {
            return self.expected("`}` (for a literal ${, write $${)");
        }
        if let Piece::Interpolation(Part::Interpolation(span, _)) = &mut piece {
            *span = start..self.at;
        }
        pieces.done.push(piece);
        Ok(())
    }

    fn directive(&mut self) -> Result<Piece> {
        Ok(match () {
            () if self.keyword("if") => Piece::If(self.expression()?),
            () if self.keyword("for") => Piece::For(self.loop_head()?),
            () if self.keyword("else") => Piece::Else,
            () if self.keyword("endif") => Piece::EndIf,
            () if self.keyword("endfor") => Piece::EndFor,
            () => return self.expected("`if` or `for` (for a literal %{, write %%{)"),
        })
    }

    fn escape(&mut self) -> Result<char> {
        let rest = self.rest();
        let code = |end| {
            Some((
                char::from_u32(u32::from_str_radix(rest.get(2..end)?, 16).ok()?)?,
                end,
            ))
        };
        let escaped = match rest.as_bytes().get(1) {
            Some(b'n') => Some(('\n', 2)),
            Some(b'r') => Some(('\r', 2)),
            Some(b't') => Some(('\t', 2)),
            Some(&same @ (b'"' | b'\\')) => Some((same.into(), 2)),
            Some(b'u') => code(6),
            Some(b'U') => code(10),
            _ => None,
        };
        let unknown = || self.error(self.at, "unknown escape; for a backslash, write two");
        let (letter, length) = escaped.ok_or_else(unknown)?;
        self.at += length;
        Ok(letter)
    }

    fn assemble(&mut self, pieces: Pieces, start: usize) -> Result<Form> {
        let parts = self
            .parts_until(&mut pieces.done.into_iter(), start, |end| end.is_none())?
            .0;
        Ok(match &parts[..] {
            [] => Form::Literal("".into()),
            [Part::Text(text)] => Form::Literal(text.as_str().into()),
            _ => Form::Template(parts),
        })
    }

    /// The parts up to the next piece that closes something, and that piece, if `closes` allows it.
    fn parts_until(
        &mut self,
        pieces: &mut impl Iterator<Item = Piece>,
        start: usize,
        closes: fn(&Option<Piece>) -> bool,
    ) -> Result<(Vec<Part>, Option<Piece>)> {
        let mut parts = Vec::new();
        loop {
            let piece = pieces.next();
            let mut inner =
                |closes| self.nested(false, |this| this.parts_until(pieces, start, closes));
            match (piece, parts.last_mut()) {
                (Some(Piece::Text(text)), Some(Part::Text(last))) => last.push_str(&text),
                (Some(Piece::Text(text)), _) => parts.push(Part::Text(text)),
                (Some(Piece::Interpolation(part)), _) => parts.push(part),
                (Some(Piece::For(head)), _) => {
                    parts.push(Part::For(
                        head,
                        inner(|end| matches!(end, Some(Piece::EndFor)))?.0,
                    ));
                }
                (Some(Piece::If(condition)), _) => {
                    let (then, end) = inner(|end| matches!(end, Some(Piece::Else | Piece::EndIf)))?;
                    let otherwise = match end {
                        Some(Piece::Else) => inner(|end| matches!(end, Some(Piece::EndIf)))?.0,
                        _ => Vec::new(),
                    };
                    parts.push(Part::If(condition, then, otherwise));
                }
                (end, _) if closes(&end) => return Ok((parts, end)),
                _ => {
                    return Err(
                        self.error(start, "the %{ } directives in this text do not pair up")
                    );
                }
            }
        }
    }
}
