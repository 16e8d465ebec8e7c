//! The prefix that keeps two generated copies apart in one program.

use super::Error;

/// How the identifiers that generated code shares with its host start.
const SHARED: [&str; 3] = ["quantloom", "QUANTLOOM_", "QL_"];

pub struct Symbols {
    /// Empty, or ending in an underscore.
    prefix: String,
}

/// Whether `name` is `snake_case`, which C++ does not reserve and no file system folds.
pub fn is_plain(name: &str, longest: usize) -> bool {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    name.len() <= longest && name.starts_with(|c: char| c.is_ascii_lowercase()) && name.split('_').all(is_word)
}

/// A C string literal that holds `text` and nothing else, before or after a [`Symbols::rename`].
pub fn c_string(text: &str) -> String {
    let escape = |(at, &byte): (usize, &u8)| {
        let is_renamed = SHARED.iter().any(|start| text.as_bytes()[at..].starts_with(start.as_bytes()));
        let is_plain = byte.is_ascii_alphanumeric() || b" ,.:-_()".contains(&byte);
        if is_plain && !is_renamed { char::from(byte).to_string() } else { format!("\\{byte:03o}") }
    };
    format!("\"{}\"", text.as_bytes().iter().enumerate().map(escape).collect::<String>())
}

impl Symbols {
    pub fn new(prefix: Option<&str>) -> Result<Self, Error> {
        let Some(given) = prefix else { return Ok(Self { prefix: String::new() }) };
        let bare = given.strip_suffix('_').unwrap_or(given);
        if !is_plain(bare, 16) || bare.starts_with(SHARED[0]) {
            return Err(Error::InvalidPrefix(given.to_owned()));
        }
        Ok(Self { prefix: format!("{bare}_") })
    }

    pub fn symbol(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// Prefixes quantloom's namespaces, functions, types and macros in C-family or CMake source.
    /// The first line is the banner, which names the tool.
    pub fn rename(&self, source: &str) -> String {
        if self.prefix.is_empty() {
            return source.to_owned();
        }
        let (banner, code) = source.split_at(source.find('\n').unwrap_or(0));
        let capitals = self.prefix.to_ascii_uppercase();
        let mut renamed = banner.to_owned();
        for word in code.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
            if SHARED.iter().any(|start| word.starts_with(start)) {
                renamed += if word.starts_with('q') { &self.prefix } else { &capitals };
            }
            renamed += word;
        }
        renamed
    }
}
