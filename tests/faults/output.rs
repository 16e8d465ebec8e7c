//! `--out` takes the place of nothing but an earlier result.

use std::fs;

use quantloom::gguf::Writer;

use crate::command_line::Folder;

#[cfg(unix)]
const GATHER: &str = "gather model.gguf token_embd.weight";

#[test]
fn no_input_is_replaced_by_any_name() {
    let folder = Folder::new();
    for (number, name) in [(1, "a"), (2, "b")] {
        let shard = Writer::new().tensor(name, 2, &[1, 32], &[0; 18]).shard(number, 2, 2);
        shard.write(folder.path(&format!("split-0000{number}-of-00002.gguf"))).unwrap();
    }
    fs::copy(folder.path("model.gguf"), folder.path("blob")).unwrap();
    folder.write_ids("ids.npy", &[1], &[0]);
    let cases = [
        ("matmul model.gguf token_embd.weight --input x32.npy", "x32.npy", "overwrite the input x32.npy"),
        ("matmul model.gguf experts --input x32.npy --experts ids.npy", "ids.npy", "overwrite the input ids.npy"),
        ("gather model.gguf token_embd.weight --ids ids.npy", "ids.npy", "overwrite the input ids.npy"),
        ("gather blob token_embd.weight", "blob", "overwrite a model"),
        ("gather split-00001-of-00002.gguf a", "split-00002-of-00002.gguf", "overwrite a model"),
    ];
    for (index, (line, input, cause)) in cases.into_iter().enumerate() {
        let mut names = vec![input.to_owned(), format!("./{input}"), format!("hard{index}.npy")];
        fs::hard_link(folder.path(input), folder.path(&names[2])).unwrap();
        #[cfg(unix)]
        std::os::unix::fs::symlink(input, folder.path(&format!("soft{index}.npy"))).unwrap();
        names.extend(cfg!(unix).then(|| format!("soft{index}.npy")));
        names.iter().for_each(|name| folder.assert_refuses(&format!("{line} --out {name}"), 1, cause));
    }
}

#[test]
fn a_bad_destination_is_reported_before_anything_is_read() {
    let folder = Folder::new();
    for out in ["absent/new.npy", ".", "new/", "x32.npy/new.npy", &"n".repeat(300)] {
        for line in ["gather absent.gguf w", "matmul absent.gguf w --input absent.npy"] {
            folder.assert_refuses(&format!("{line} --out {out}"), 1, &format!("--out {out}: "));
        }
    }
}

#[cfg(unix)]
#[test]
fn a_link_is_followed_to_a_file_that_is_not_there_yet() {
    let folder = Folder::new();
    fs::create_dir(folder.path("links")).unwrap();
    for (link, target) in [("links/first.npy", "second.npy"), ("links/second.npy", "../new.npy"), ("loop", "loop")] {
        std::os::unix::fs::symlink(target, folder.path(link)).unwrap();
    }
    assert!(folder.run(&format!("{GATHER} --out links/first.npy")).status.success());
    folder.result(GATHER);
    assert_eq!(fs::read(folder.path("new.npy")).unwrap(), fs::read(folder.path("result.npy")).unwrap());
    assert!(folder.path("links/first.npy").is_symlink() && folder.path("links/second.npy").is_symlink());
    folder.assert_refuses(&format!("{GATHER} --out loop"), 1, "symbolic links");
}

#[cfg(unix)]
#[test]
fn a_redirected_descriptor_is_appended_to() {
    let folder = Folder::new();
    folder.result(GATHER);
    let want = [b"before\n", &fs::read(folder.path("result.npy")).unwrap()[..], b"after\n"].concat();
    for script in [
        "echo before >log; \"$0\" $1 --out /dev/stdout >>log; echo after >>log",
        "echo before >log; \"$0\" $1 --out /dev/stderr 2>>log; echo after >>log",
        "echo before >log; \"$0\" $1 --out /dev/fd/3 3>>log; echo after >>log",
        "echo before >log; \"$0\" $1 --out log >>log; echo after >>log",
        "{ echo before; \"$0\" $1 --out /dev/stdout; echo after; } >log",
        "{ echo before; \"$0\" $1 --out /dev/stdout; echo after; } | cat >log",
    ] {
        assert!(folder.shell(script, GATHER).status.success());
        assert!(fs::read(folder.path("log")).unwrap() == want, "{script}");
    }
    let refused = folder.run("matmul model.gguf activations --input x256.npy --out /dev/stdout");
    assert!(!refused.status.success() && refused.stdout.is_empty());
}

#[cfg(target_os = "linux")]
#[test]
fn a_signal_in_the_middle_of_the_result_leaves_no_file() {
    use std::os::unix::process::ExitStatusExt;

    let folder = Folder::new();
    let rows = 1 << 20;
    let model = Writer::new().sparse_tensor("w", 2, &[rows, 4096], rows * 128 * 18, &[]);
    model.write(folder.path("large.gguf")).unwrap();
    fs::create_dir(folder.path("out")).unwrap();
    fs::write(folder.path("out/old.npy"), "an earlier result").unwrap();
    for signal in [15, 9] {
        let mut child = folder.command("gather large.gguf w --out out/old.npy").spawn().unwrap();
        let is_filling = |open: fs::DirEntry| {
            open.path().read_link().is_ok_and(|file| file.parent().is_some_and(|parent| parent.ends_with("out")))
                && open.path().metadata().is_ok_and(|file| file.len() > 1 << 20)
        };
        while !fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().flatten().any(is_filling) {
            assert!(child.try_wait().unwrap().is_none(), "it ended before it was interrupted");
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        folder.shell("kill $1", &format!("-{signal} {}", child.id()));
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert_eq!(fs::read_dir(folder.path("out")).unwrap().count(), 1);
        assert_eq!(fs::read(folder.path("out/old.npy")).unwrap(), b"an earlier result");
    }
}
