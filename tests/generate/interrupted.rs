//! A run that is killed, or that meets another, leaves a folder that the next run makes equal to a fresh one.

use std::path::Path;

use quantloom::Tree;
use tempfile::tempdir;

use crate::{gathers, snapshot};

fn tree(formats: &[&str]) -> Tree {
    gathers(formats).generate().unwrap()
}

/// What writing `tree` to `out` leaves there.
fn after(tree: &Tree, out: &Path) -> impl PartialEq + use<> {
    tree.write(out).unwrap();
    snapshot(out)
}

#[test]
fn runs_at_once_take_turns() {
    let trees = [&["Q4_0", "Q5_0"][..], &["Q5_0", "Q8_0"], &["Q4_1"], &["Q4_1"]].map(tree);
    let fresh = trees.each_ref().map(|tree| after(tree, tempdir().unwrap().path()));
    for _ in 0..20 {
        let parent = tempdir().unwrap();
        let out = &parent.path().join("new/out");
        std::thread::scope(|scope| trees.iter().for_each(|tree| drop(scope.spawn(|| tree.write(out).unwrap()))));
        let last =
            trees.iter().position(|tree| tree.compare(out).unwrap().is_empty()).expect("one run's tree is whole");
        assert!(after(&trees[last], out) == fresh[last]);
    }
}

/// strace kills the command as it enters its nth call of one kind, for every n until it ends first.
#[cfg(target_os = "linux")]
#[test]
fn a_run_may_be_killed_at_any_change_to_the_folder() {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    if !Command::new("strace").arg("true").output().is_ok_and(|output| output.status.success()) {
        return crate::common::not_run("killing gen", "it needs strace");
    }
    // The next run wants neither the old files nor those of the killed one.
    let (old, next) = (tree(&["Q4_0"]), tree(&["Q5_0"]));
    let fresh = after(&next, tempdir().unwrap().path());
    for calls in ["flock", "/^mkdir", "/^rename", "/^(rmdir|unlink)"] {
        let is_killed_at = |nth: &u32| {
            let out = tempdir().unwrap();
            old.write(&out).unwrap();
            let mut strace = Command::new("strace");
            strace.arg(format!("--inject={calls}:signal=KILL:when={nth}")).arg(format!("--trace={calls}"));
            strace.arg(env!("CARGO_BIN_EXE_quantloom")).args("gen --target cuda --op gather --codec q8_0".split(' '));
            let status = strace.arg("--out").arg(out.path()).output().unwrap().status;
            assert!(after(&next, out.path()) == fresh, "killed at call {nth} of {calls}");
            assert!(status.success() || status.signal() == Some(9), "{status}");
            !status.success()
        };
        assert!((1..).take_while(is_killed_at).count() > 0, "gen never calls {calls}");
    }
}
