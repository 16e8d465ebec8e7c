//! Writing harms nothing else in the folder.

use std::fs;
use std::time::SystemTime;

use quantloom::{Error, Target, Tree};
use tempfile::tempdir;

use crate::{gathers, snapshot};

fn tree(formats: &[&str]) -> Tree {
    gathers(formats).generate().unwrap()
}

#[test]
fn only_generated_files_are_removed() {
    let out = tempdir().unwrap();
    tree(&["Q4_0", "Q5_0", "Q8_0"]).write(&out).unwrap();
    fs::write(out.path().join("cuda/q5_0/mine.cu"), "mine").unwrap();
    tree(&["Q4_0"]).write(&out).unwrap();

    let fresh = tempdir().unwrap();
    tree(&["Q4_0"]).write(&fresh).unwrap();
    let mut wanted = snapshot(fresh.path());
    wanted.extend([("cuda/q5_0".into(), None), ("cuda/q5_0/mine.cu".into(), Some(b"mine".into()))]);
    assert_eq!(snapshot(out.path()), wanted);
}

#[test]
fn an_unchanged_file_is_not_rewritten() {
    let out = tempdir().unwrap();
    tree(&["Q4_0"]).write(&out).unwrap();
    let kernel = out.path().join("cuda/q4_0/gather.cu");
    fs::File::options().write(true).open(&kernel).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert!(tree(&["Q4_0"]).write(&out).unwrap().is_empty());
    assert!(!tree(&["Q4_0", "Q8_0"]).write(&out).unwrap().is_empty());
    assert_eq!(kernel.metadata().unwrap().modified().unwrap(), SystemTime::UNIX_EPOCH);
}

#[test]
fn a_file_of_the_users_is_never_replaced() {
    for mine in ["cuda/CMakeLists.txt", "cuda/q4_0", "cuda/q4_0/gather.cu/notes"] {
        let out = tempdir().unwrap();
        let path = out.path().join(mine);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "mine").unwrap();
        let before = snapshot(out.path());
        let error = tree(&["Q4_0"]).write(&out).unwrap_err();
        assert!(matches!(&error, Error::NotOurs(named) if path.starts_with(named)), "{mine}: {error}");
        assert_eq!(snapshot(out.path()), before);
    }
}

#[test]
fn a_list_that_leads_out_of_the_folder_is_refused() {
    let parent = tempdir().unwrap();
    let (out, neighbour) = (parent.path().join("out"), parent.path().join("neighbour"));
    tree(&["Q4_0"]).write(&out).unwrap();
    fs::write(&neighbour, "mine").unwrap();
    let list = fs::read_to_string(out.join("quantloom-files.txt")).unwrap();
    for edited in
        [format!("{list}../neighbour\n"), format!("{list}{}\n", neighbour.display()), list.replace("n 1", "n 2")]
    {
        fs::write(out.join("quantloom-files.txt"), edited).unwrap();
        assert!(matches!(tree(&["Q4_0"]).write(&out), Err(Error::Ledger { .. })));
        assert!(neighbour.exists());
    }
}

#[cfg(unix)]
#[test]
fn a_failure_halfway_leaves_the_old_tree_whole() {
    let out = tempdir().unwrap();
    tree(&["Q4_0"]).write(&out).unwrap();
    // Nothing is found here beforehand, but no folder can be made, and other files are moved first.
    std::os::unix::fs::symlink("nowhere", out.path().join("cuda/q8_0")).unwrap();
    let before = snapshot(out.path());
    assert!(matches!(tree(&["Q5_0", "Q8_0"]).write(&out), Err(Error::Io { .. })));
    assert_eq!(snapshot(out.path()), before);
}

#[test]
fn a_list_that_an_editor_has_saved_means_the_same() {
    let (old, new, fresh) = (tree(&["Q4_0", "Q8_0"]), tree(&["Q4_0"]), tempdir().unwrap());
    new.write(&fresh).unwrap();
    let edits: [fn(&str) -> String; 4] = [
        |list| format!("\u{feff}{list}"),
        |list| format!("\n{list}\n\n"),
        |list| list.replace('\n', " \r\n\r\n"),
        |list| list.trim_end().to_owned(),
    ];
    for edit in edits {
        let out = tempdir().unwrap();
        old.write(&out).unwrap();
        let list = out.path().join("quantloom-files.txt");
        fs::write(&list, edit(&fs::read_to_string(&list).unwrap())).unwrap();
        assert!(old.compare(&out).unwrap().is_empty());
        new.write(&out).unwrap();
        assert_eq!(snapshot(out.path()), snapshot(fresh.path()));
    }
}

#[test]
fn line_ends_count_in_tables_and_not_in_text() {
    let tree = gathers(&["IQ1_S"]).target(Target::Wgsl).generate().unwrap();
    let out = tempdir().unwrap();
    tree.write(&out).unwrap();
    let convert = |path: &str| {
        let bytes = fs::read(out.path().join(path)).unwrap();
        let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').collect();
        assert!(lines.len() > 1, "{path} has no line end");
        fs::write(out.path().join(path), lines.join(&b"\r\n"[..])).unwrap();
    };
    let table = "wgsl/iq1_s/iq1_grid.bin";
    tree.files().map(|(path, _)| path).filter(|&path| path != table).chain(["quantloom-files.txt"]).for_each(convert);
    let checked_out = snapshot(out.path());
    assert!(tree.compare(&out).unwrap().is_empty() && tree.write(&out).unwrap().is_empty());
    assert_eq!(snapshot(out.path()), checked_out);
    convert(table);
    assert_eq!(Vec::from_iter(tree.compare(&out).unwrap().paths()), [table]);
}

#[test]
fn a_hidden_folder_of_the_users_is_not_taken_for_staging() {
    let out = tempdir().unwrap();
    let mine = out.path().join(".quantloom-cache/notes.txt");
    fs::create_dir(mine.parent().unwrap()).unwrap();
    fs::write(&mine, "mine").unwrap();
    tree(&["Q4_0"]).write(&out).unwrap();
    assert_eq!(fs::read(mine).unwrap(), b"mine");
}
