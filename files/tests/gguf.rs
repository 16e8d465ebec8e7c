//! GGUF files as users have them, whole and damaged.

use std::fs;

use quantloom_files::gguf::{BlockLayout, Error, Metadata, Model, Value, Writer, limits};
use tempfile::{TempDir, tempdir};

const F32: u32 = 0;
const Q4_0: u32 = 2;
const ROWS: &[u8] = &[7; 3 * 2 * 18];

fn layout_of(type_id: u32) -> Option<BlockLayout> {
    (type_id == Q4_0).then_some(BlockLayout { weights: 32, bytes: 18 })
}

fn table(name: &str) -> Writer {
    Writer::new().tensor(name, Q4_0, &[3, 64], ROWS)
}

fn open(writer: &Writer) -> (Result<Model, Error>, TempDir) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("m.gguf");
    writer.write(&path).unwrap();
    (Model::open(path, layout_of), folder)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let message = result.unwrap_err().cause.to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[track_caller]
fn assert_bytes_refused(bytes: &[u8], words: &str) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("m.gguf");
    fs::write(&path, bytes).unwrap();
    assert_refused(Model::open_header(&path, layout_of), words);
}

fn patched(mut bytes: Vec<u8>, at: usize, value: u64) -> Vec<u8> {
    bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
    bytes
}

#[test]
fn reads_both_versions_at_any_alignment() {
    for (version, alignment) in [(2, 32), (3, 1), (3, 2), (3, 256), (3, 65536)] {
        let writer = table("a").tensor("b", F32, &[], &[1, 2, 3, 4]).tensor("c", F32, &[0, 9], &[]);
        let (model, _folder) = open(&writer.version(version).alignment(alignment));
        let model = model.unwrap();
        let data: Vec<_> = model.tensors().iter().map(|t| model.data(t).unwrap()).collect();
        assert_eq!(data, [ROWS, &[1, 2, 3, 4], &[]]);
        assert_eq!(model.tensor("a").unwrap().shape, [3, 64]);
    }
}

#[test]
fn reads_metadata() {
    let tokens = [&b"a"[..], b"\xFF\xFE", b""];
    let writer = Writer::new()
        .metadata("small", -3i8)
        .metadata("large", u64::MAX)
        .metadata("epsilon", 1e-5f32)
        .metadata("flag", true)
        .metadata("name", "llama")
        .metadata("tokens", Metadata::array(tokens))
        .metadata("nested", Metadata::array([Metadata::array([1u16, 2])]));
    let (model, _folder) = open(&writer);
    let model = model.unwrap();
    assert_eq!(model.keys().count(), 7);
    assert_eq!(model.integer::<i32>("small").unwrap(), -3);
    assert_eq!(model.integer::<u64>("large").unwrap(), u64::MAX);
    assert_eq!(model.float("epsilon").unwrap() as f32, 1e-5);
    assert!(matches!(model.metadata("flag"), Some(Value::Bool(true))));
    assert_eq!(model.string("name").unwrap(), b"llama");
    assert!(model.array("tokens").unwrap().iter().filter_map(Value::as_string).eq(tokens));
    let inner = model.array("nested").unwrap().iter().find_map(Value::as_array).unwrap();
    assert!(inner.iter().filter_map(Value::as_integer::<u8>).eq([1, 2]));
    assert_refused(model.integer::<usize>("small"), "is -3, not an integer in range");
    assert_refused(model.float("absent"), "no key \"absent\"");
}

#[test]
fn an_unknown_type_spoils_only_its_own_tensor() {
    let (model, _folder) = open(&table("w").tensor("new", 213, &[5], &[0; 9]));
    let model = model.unwrap();
    assert_eq!(model.data(model.tensor("w").unwrap()).unwrap(), ROWS);
    assert_refused(model.data(model.tensor("new").unwrap()), "unknown type 213");
}

#[test]
fn an_odd_shape_spoils_only_its_own_tensor() {
    for (type_id, shape, bytes, words) in [
        (F32, &[2, 1, 1, 2, 2][..], 32, "\"odd\" has 5 dimensions"),
        (Q4_0, &[8, 4, 3, 3], 9 * 18, "\"odd\" has rows of 3 weights"),
    ] {
        let (model, _folder) =
            open(&table("a").tensor("odd", type_id, shape, &vec![0; bytes]).tensor("b", Q4_0, &[3, 64], ROWS));
        let model = model.unwrap();
        assert_eq!(["a", "b"].map(|name| model.data(model.tensor(name).unwrap()).unwrap()), [ROWS; 2]);
        assert_eq!(model.tensor("odd").unwrap().shape, shape);
        assert_refused(model.data(model.tensor("odd").unwrap()), words);
    }
}

#[test]
fn a_tensor_that_runs_into_the_next_is_refused_by_name() {
    // 64 bytes for eight blocks, which need 144. Such a tensor at the end runs past it.
    let forked = |writer: Writer, name| writer.tensor(name, Q4_0, &[4, 64], &[1; 64]);
    let writer = forked(Writer::new(), "forked").tensor("empty", F32, &[0], &[]).tensor("norm", F32, &[8], &[9; 32]);
    let (model, _folder) = open(&forked(writer, "last"));
    let model = model.unwrap();
    let data = |name| model.data(model.tensor(name).unwrap());
    assert_refused(data("forked"), "\"forked\" overlaps \"norm\": its type and shape need 144 bytes, and it has 64");
    assert_refused(model.reader(model.tensor("forked").unwrap()), "overlaps");
    assert_refused(data("last"), "past the end");
    assert_eq!(data("norm").unwrap(), [9; 32]);
}

#[test]
fn offsets_decide_which_tensor_is_the_next() {
    let writer = table("a").tensor("b", Q4_0, &[3, 64], ROWS).tensor("c", Q4_0, &[1, 32], &ROWS[..18]);
    // The three are written at 0, 128 and 256.
    for (offset_of_c, wanted) in [
        (96, [Some("overlaps \"c\""), None, None]),
        (128, [None, Some("overlaps \"c\""), Some("overlaps \"b\"")]),
        (238, [None, None, Some("multiple of the alignment")]),
    ] {
        let (_, folder) = open(&writer);
        let path = folder.path().join("m.gguf");
        fs::write(&path, patched(fs::read(&path).unwrap(), writer.header().len() - 8, offset_of_c)).unwrap();
        let model = Model::open(&path, layout_of).unwrap();
        for (tensor, refusal) in model.tensors().iter().zip(wanted) {
            match refusal {
                Some(words) => assert_refused(model.data(tensor), words),
                None => assert_eq!(model.data(tensor).unwrap().len() as u64, tensor.bytes.unwrap()),
            }
        }
    }
}

#[test]
fn suggests_the_nearest_name_with_control_characters_escaped() {
    let writer =
        ["output.weight", "\x1b[2Jw"].iter().fold(table("first"), |writer, name| writer.tensor(name, F32, &[0], &[]));
    let (model, _folder) = open(&writer);
    let model = model.unwrap();
    assert_refused(model.tensor("frist"), "\"frist\"; the nearest is \"first\"");
    assert_refused(model.tensor("output"), "\"output.weight\"");
    assert_refused(model.tensor("[2Jw"), r"\u{1b}[2Jw");
}

#[test]
#[cfg(unix)]
fn reaches_the_end_of_a_sparse_27_gib_table() {
    let (rows, row_bytes) = (3 << 20, 512 * 18);
    let bytes = rows * row_bytes;
    let last = [(bytes - 3, &b"end"[..])];
    let (model, _folder) = open(&Writer::new().sparse_tensor("w", Q4_0, &[rows, 16384], bytes, &last));
    let model = model.unwrap();
    let data = model.data(&model.tensors()[0]).unwrap();
    assert_eq!(data.len() as u64, 27 << 30);
    assert!(data.ends_with(b"\0end"));
}

#[test]
fn a_header_alone_gives_sizes_but_no_data() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("m.gguf");
    fs::write(&path, table("w").header()).unwrap();
    assert_refused(Model::open(&path, layout_of), "truncated");
    let model = Model::open_header(&path, layout_of).unwrap();
    assert_eq!(model.tensors()[0].bytes, Some(108));
    assert_refused(model.data(&model.tensors()[0]), "truncated");
}

#[test]
fn opens_a_split_model_by_any_shard() {
    let folder = tempdir().unwrap();
    let path = |number| folder.path().join(format!("m-0000{number}-of-00002.gguf"));
    let open = |number| Model::open(path(number), layout_of);
    table("a").shard(1, 2, 2).metadata("layers", 9u32).write(path(1)).unwrap();
    assert_refused(open(1), "shard 2 of 2 of this split model is missing");
    assert_eq!(open(1).unwrap_err().path, path(2));

    Writer::new().tensor("b", F32, &[1], &[9; 4]).shard(2, 2, 2).write(path(2)).unwrap();
    for model in [1, 2].map(|number| open(number).unwrap()) {
        let data: Vec<_> = model.tensors().iter().map(|t| model.data(t).unwrap()).collect();
        assert_eq!(data, [ROWS, &[9; 4]]);
        assert_eq!(model.integer::<u32>("layers").unwrap(), 9);
    }
    for (second, words) in [
        (table("b").shard(2, 3, 2), "its header says shard 2 of 3"),
        (table("b").shard(7, 2, 2), "its header says shard 7 of 2"),
        (table("b").shard(2, 2, 5), "expects 5 tensors"),
        (table("a").shard(2, 2, 2), "duplicate tensor name \"a\""),
    ] {
        second.write(path(2)).unwrap();
        assert_refused(open(1), words);
    }
}

#[test]
fn names_what_a_file_is_instead() {
    assert_refused(Model::open(tempdir().unwrap().path(), layout_of), "directory");
    assert_bytes_refused(b"", "empty");
    assert_bytes_refused(b"version https://git-lfs.github.com/spec/v1\n", "Git LFS");
    assert_bytes_refused(b"<html>", "not a GGUF");
    assert_bytes_refused(b"GGUF\0\0\0\x03", "big-endian");
    assert_bytes_refused(&table("w").version(1).header(), "version 1");
    assert_bytes_refused(&table("w").version(4).header(), "version 4");
}

#[test]
fn names_what_is_wrong_with_a_header() {
    for (writer, words) in [
        (table("w").alignment(0), "alignment is 0"),
        (table("w").alignment(48), "power of two"),
        (table("w").metadata("general.alignment", "32"), "is a string"),
        (table("w").tensor("w", F32, &[0], &[]), "duplicate tensor"),
        (table("w").metadata("k", 1).metadata("k", 2), "duplicate metadata"),
        (table("w").shard(1, 2, 2), "-00001-of-00002.gguf"),
        (table(&"w".repeat(1025)), "1025 bytes in a name"),
        (Writer::new().tensor("w", F32, &[1; 65], &[]), "65 tensor dimensions"),
        (Writer::new().tensor("w", F32, &[1 << 40, 0, 1 << 40], &[]), "overflows"),
    ] {
        assert_bytes_refused(&writer.header(), words);
    }
    let header = table("w").header();
    let offset_at = header.len() - 8;
    assert_bytes_refused(&patched(header.clone(), offset_at, u64::MAX - 31), "overflows");
    assert_bytes_refused(&patched(header.clone(), 8, 1 << 60), "tensors, more than");
    assert_bytes_refused(&patched(header, 16, 1 << 60), "metadata keys, more than");
    let array = Writer::new().metadata("k", Metadata::array([0u64; 0])).header();
    assert_bytes_refused(&patched(array.clone(), array.len() - 8, u64::MAX), "array elements");
}

#[test]
fn sizes_that_wrap_to_zero_are_refused() {
    let writer = ["a", "b", "c", "d"]
        .iter()
        .fold(Writer::new(), |writer, name| writer.sparse_tensor(name, F32, &[1 << 60], 1 << 62, &[]));
    assert_bytes_refused(&writer.header(), "overflows");
}

#[test]
fn arrays_nest_up_to_the_limit() {
    let nested = |depth| {
        let value = (0..depth).fold(Metadata::from(1), |inner, _| Metadata::array([inner]));
        open(&Writer::new().metadata("k", value)).0
    };
    assert_eq!(nested(limits::ARRAY_DEPTH).unwrap().array("k").unwrap().len(), 1);
    assert_refused(nested(limits::ARRAY_DEPTH + 1), "9 levels of nested arrays");
}

#[test]
fn every_proper_prefix_is_called_truncated() {
    let (_, folder) = open(&table("w").metadata("tokens", Metadata::array(["a", "b"])));
    let path = folder.path().join("m.gguf");
    let whole = fs::read(&path).unwrap();
    for length in 1..whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        assert_refused(Model::open(&path, layout_of), "truncated");
    }
}
