//! NumPy arrays in every layout that `numpy.save` produces, and the files mistaken for them.

use std::fs;

use quantloom_files::destination::Destination;
use quantloom_files::npy::{self, Element, Error, Floats, Ids};
use tempfile::{NamedTempFile, tempdir};

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

fn array(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> NamedTempFile {
    let text = format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    let length = (text.len() as u16).to_le_bytes();
    file_of(&[b"\x93NUMPY\x01\x00", &length[..], text.as_bytes(), data].concat())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, words: &str) {
    let message = result.unwrap_err().cause.to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[test]
fn what_is_written_reads_back() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("a.npy");
    for element in [Element::F32, Element::F16, Element::Bf16] {
        for shape in [vec![], vec![0], vec![5], vec![0, 7], vec![2, 3, 4]] {
            let length = shape.iter().product::<usize>() * element.bytes();
            let bytes: Vec<u8> = (0..length as u8).collect();
            npy::write(&path, &shape, element, &bytes).unwrap();
            assert_eq!(npy::read_floats(&path).unwrap(), Floats { shape, element, bytes });
        }
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn big_endian_column_major_doubles_become_row_major_floats() {
    let data = [0.1, 4.0, 2.0, 5.0, 3.0, -0.0].map(f64::to_be_bytes);
    let floats = npy::read_floats(array("'>f8'", "True", "(2, 3)", data.as_flattened())).unwrap();
    let bytes = [0.1, 2.0, 3.0, 4.0, 5.0, -0.0].map(f32::to_le_bytes).concat();
    assert_eq!(floats, Floats { shape: vec![2, 3], element: Element::F32, bytes });
}

#[test]
fn column_major_order_is_undone_in_three_dimensions() {
    let data: Vec<u8> = (0..12).collect();
    let ids = npy::read_ids(array("'|u1'", "True", "(2, 3, 2)", &data)).unwrap();
    assert_eq!(ids.values, [0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11]);
}

#[test]
fn ids_of_any_integer_type_are_widened() {
    let all_ones = |descr| npy::read_ids(array(descr, "False", "(1,)", &[0xFF; 8]));
    for (descr, value) in [("'|i1'", -1), ("'<u2'", 0xFFFF), ("'>i4'", -1), ("'<i8'", -1)] {
        assert_eq!(all_ones(descr).unwrap().values, [value]);
    }
    assert_refused(all_ones("'<u8'"), "18446744073709551615");
    assert_refused(all_ones("'<f4'"), "float32, but ids must be integers");
}

#[test]
fn ids_parse_as_they_are_typed_or_printed() {
    let cases: [(&[usize], &[i64], &[&str]); 6] = [
        (&[3], &[3, -1, 4], &["3, -1,4", "3 -1 4", "[ 3 -1  4]", "(3, -1, 4)", "\u{feff}3,-1,4,\r\n", "3\n-1\n4"]),
        (&[1], &[3], &["3", "[3]", "(3,)", "np.int64(3)", "tensor([3], device='cuda:0', dtype=torch.int32)"]),
        (&[2], &[3, 1], &["array([3, 1])", "array([3, 1], dtype=uint8)", "[np.int64(3), np.uint32(1)]"]),
        (&[1, 2], &[3, 1], &["[[3, 1]]", "tensor([[3, 1]])", "array([[3, 1]], shape=(1, 2))", "[array([3, 1])]"]),
        (&[2, 2], &[3, 1, 4, 1], &["[[3 1]\n [4 1]]", "[(3, 1), (4, 1)]", "[3,1],[4,1]"]),
        (&[0], &[], &["[]", "array([], dtype=int64)"]),
    ];
    for (shape, values, texts) in cases {
        for text in texts {
            assert_eq!(npy::parse_ids(text), Ok(Ids { shape: shape.into(), values: values.into() }), "{text}");
        }
    }
}

#[test]
fn names_what_is_wrong_with_a_list_of_ids() {
    for (text, words) in [
        (" ", "blank"),
        ("1,,2", "no id before it"),
        ("1, 2.5", "\"2.5\" is not an id"),
        ("[3. 1.]", "\"3.\" is not an id"),
        ("range(3)", "\"range\" is not an id"),
        ("array(3, 1)", "\"1\" is not an id"),
        ("9223372036854775808", "64-bit"),
        ("[   0    1    2 ... 1997 1998 1999]", "in place of some ids"),
        ("1 000, 2 000", "use one or the other"),
        ("[3, 1", "brackets"),
        ("[3, 1)", "brackets"),
        ("3]", "brackets"),
        ("array([3], dtype=int32", "brackets"),
        ("[[3, 1], [4]]", "differ in length"),
        ("[3, [1]]", "differ in length"),
        (&"[".repeat(100_000), "limit of 64"),
        (&"array(".repeat(100_000), "limit of 64"),
    ] {
        let message = npy::parse_ids(text).unwrap_err().to_string();
        assert!(message.contains(words), "{text:.40}: {message}");
    }
}

#[test]
fn names_what_is_wrong_with_a_file() {
    let nested = format!("{}{}", "[".repeat(2000), "]".repeat(2000));
    for (file, words) in [
        (file_of(b""), "empty"),
        (file_of(b"PK\x03\x04...."), ".npz"),
        (file_of(b"\x80\x04\x95...."), "pickle"),
        (file_of(b"1.0,2.0,3.0"), "not a .npy"),
        (file_of(b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (file_of(b"\x93NUMPY\x01\x00\x40\x00{"), "truncated"),
        (file_of(b"\x93NUMPY\x02\x00\xFF\xFF\xFF\xFF"), "4294967295 bytes"),
        (array("'|O'", "False", "(1,)", &[]), "Python objects"),
        (array("[('a', '<f4')]", "False", "(1,)", &[]), "structured"),
        (array(&nested, "False", "(1,)", &[]), "structured"),
        (array("'<i4'", "False", "(1,)", &[0; 4]), "int32"),
        (array("'<f4'", "False", "(-1,)", &[]), "malformed"),
        (array("'<f4'", "False", "(1000000000000,)", &[0; 4]), "truncated"),
        (array("'<f4'", "False", "(4294967296, 4294967296, 0)", &[]), "overflows"),
    ] {
        assert_refused(npy::read_floats(file), words);
    }
    assert_refused(npy::read_floats(tempdir().unwrap()), "directory");
}

#[test]
fn a_failed_write_changes_nothing() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("a.npy");
    fs::write(&path, "old").unwrap();
    assert_refused(npy::write(&path, &[2], Element::F32, &[0; 4]), "4 bytes");
    assert_refused(npy::write(&folder, &[0], Element::F32, &[]), "directory");
    assert!(npy::write(folder.path().join("n".repeat(300)), &[0], Element::F32, &[]).is_err());
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_result_that_another_thread_discards_never_appears() {
    let folder = tempdir().unwrap();
    let destination = Destination::open(&folder.path().join("a.npy"), &[]).unwrap();
    let discard = destination.discarder();
    let mut writer = npy::Writer::new(destination, &[1], Element::F32).unwrap();
    writer.write(&[0; 4]).unwrap();
    std::thread::spawn(discard).join().unwrap();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    assert_refused(writer.finish(), "interrupted");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
#[cfg(unix)]
fn output_has_ordinary_permissions_and_follows_links() {
    let folder = tempdir().unwrap();
    let [plain, array, link] = ["plain", "a.npy", "link.npy"].map(|name| folder.path().join(name));
    fs::write(&plain, "").unwrap();
    npy::write(&array, &[0], Element::F32, &[]).unwrap();
    assert_eq!(array.metadata().unwrap().permissions(), plain.metadata().unwrap().permissions());

    std::os::unix::fs::symlink(&array, &link).unwrap();
    npy::write(&link, &[1], Element::F16, &[1, 2]).unwrap();
    assert_eq!(npy::read_floats(&array).unwrap().bytes, [1, 2]);
}
