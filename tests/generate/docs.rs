//! The files that the docs quote are quoted as they are.

use std::fs;
use std::path::Path;

use pretty_assertions::assert_eq;

use crate::gathers;

/// A comment `<!-- quote PATH -->` before a fenced block names its file. Paths in `targets/` are
/// generated afresh. With `QUANTLOOM_BLESS` set, the pages are rewritten.
#[test]
fn quoted_files_are_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let tree = gathers(&["Q4_K"]).generate().unwrap();
    for page in ["docs/dsl.md", "docs/integration.md"].map(|page| root.join(page)) {
        let text = fs::read_to_string(&page).unwrap();
        let mut parts = text.split("<!-- quote ");
        let mut current = parts.next().unwrap().to_owned();
        assert!(current.len() < text.len(), "{} quotes nothing", page.display());
        for part in parts {
            let (path, fenced) = part.split_once(" -->\n").unwrap();
            let (fence, rest) = (fenced.lines().next().unwrap(), fenced.split_once("\n```\n").unwrap().1);
            let quoted = match path.strip_prefix("targets/") {
                Some(generated) => String::from_utf8(tree.file(generated).unwrap().to_vec()).unwrap(),
                None => fs::read_to_string(root.join(path)).unwrap(),
            };
            current += &format!("<!-- quote {path} -->\n{fence}\n{quoted}```\n{rest}");
        }
        if std::env::var_os("QUANTLOOM_BLESS").is_some() {
            fs::write(&page, &current).unwrap();
        } else {
            assert_eq!(text, current, "run this test with QUANTLOOM_BLESS=1");
        }
    }
}
