//! Ids as text: as a person types them, or as Python, NumPy or PyTorch prints them.

use super::error::IdListError;
use super::{Ids, MAX_DIMENSIONS};

/// Parses ids such as `3,1`, `[3, 1]`, `(3,)`, `[[3 1] [4 1]]` or `array([3, 1], dtype=int32)`.
///
/// Nested lists give more dimensions. Ids without brackets have one, even if there is only one id.
pub fn parse_ids(text: &str) -> Result<Ids, IdListError> {
    // `$(cat ids.txt)` keeps an editor's byte order mark.
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Err(IdListError::Empty);
    }
    if text.contains("...") {
        return Err(IdListError::Abbreviated);
    }
    let mut parser = Parser { rest: text, values: Vec::new() };
    let mut shape = parser.items(None, 0)?;
    // The text is read as a list without brackets, which adds no dimension to a list that has them.
    if shape.len() > 1 && shape[0] == 1 {
        shape.remove(0);
    }
    Ok(Ids { shape, values: parser.values })
}

struct Parser<'a> {
    rest: &'a str,
    values: Vec<i64>,
}

type Shape = Result<Vec<usize>, IdListError>;

impl<'a> Parser<'a> {
    /// Takes `symbol`, if it comes next.
    fn take(&mut self, symbol: char) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    /// Takes a number or a name.
    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let end = text.find(|c: char| c.is_whitespace() || ",[]()".contains(c)).unwrap_or(text.len());
        self.rest = &text[end..];
        &text[..end]
    }

    /// Takes items up to the bracket `close`, or to the end of the text.
    fn items(&mut self, close: Option<char>, depth: usize) -> Shape {
        let (mut count, mut inner, mut has_commas) = (0, Vec::new(), None);
        let mut after_comma = false;
        while !close.map_or(self.rest.trim_start().is_empty(), |close| self.take(close)) {
            let shape = self.item(depth)?;
            // In `1 000, 2 000` the spaces may be within the numbers.
            if count > 0 && *has_commas.get_or_insert(after_comma) != after_comma {
                return Err(IdListError::MixedSeparators);
            }
            if count > 0 && shape != inner {
                return Err(IdListError::Ragged);
            }
            (count, inner, after_comma) = (count + 1, shape, self.take(','));
        }
        Ok([vec![count], inner].concat())
    }

    fn item(&mut self, depth: usize) -> Shape {
        if depth > MAX_DIMENSIONS {
            return Err(IdListError::TooDeep);
        }
        for (open, close) in [('[', ']'), ('(', ')')] {
            if self.take(open) {
                return self.items(Some(close), depth + 1);
            }
        }
        let word = self.word();
        if let Ok(id) = word.parse() {
            self.values.push(id);
            return Ok(Vec::new());
        }
        if is_constructor(word) && self.take('(') {
            let shape = self.item(depth + 1)?;
            return self.skip_keywords().map(|()| shape);
        }
        Err(match word {
            "" if self.rest.starts_with(',') => IdListError::MissingId,
            "" => IdListError::Brackets,
            _ => IdListError::NotAnId(word.chars().take(40).collect()),
        })
    }

    /// Takes the rest of a constructor's call, such as `, shape=(2, 3), dtype=int32)`.
    fn skip_keywords(&mut self) -> Result<(), IdListError> {
        if self.take(')') {
            return Ok(());
        }
        self.take(',');
        match self.word() {
            "" => return Err(IdListError::Brackets),
            word if !word.contains('=') => return Err(IdListError::NotAnId(word.chars().take(40).collect())),
            _ => {}
        }
        let mut open = 1;
        let end = self.rest.find(|c| {
            open += i32::from(c == '(') - i32::from(c == ')');
            open == 0
        });
        self.rest = &self.rest[end.ok_or(IdListError::Brackets)? + 1..];
        Ok(())
    }
}

/// Whether `repr` puts this name before an array or an integer, as in `np.int64(3)`.
fn is_constructor(word: &str) -> bool {
    let name = word.rsplit('.').next().unwrap_or(word).trim_end_matches(|c: char| c.is_ascii_digit());
    ["array", "tensor", "int", "uint"].iter().any(|known| known.eq_ignore_ascii_case(name))
}
