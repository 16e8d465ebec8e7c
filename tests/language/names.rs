//! Names in generated code: none clashes with another, and none moves after an edit elsewhere.

use quantloom::prelude::*;
use quantloom::{Generator, Machine, Target};
use quantloom_dsl::ir::Kernel;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use crate::common;

#[dsl]
fn mix(a: u32, b: u32) -> u32 {
    if a > b { a / (b + 1) } else { b - a }
}

/// Its argument is used twice, and so needs a temporary.
#[dsl(inline)]
fn square(value: u32) -> u32 {
    value * value
}

/// What needs a name on some target: temporaries, choices, calls, reads, loops and labels.
#[dsl(inline)]
fn work(input: Array<u32>, output: Array<u32>, seed: u32) {
    output[seed] = square(seed + 3);
    output[seed + 1] = square(if seed > 2 { input[seed] } else { mix(seed, 7) });
    for i in 0..seed {
        if input[i] > square(seed * i) {
            output[i] = square(mix(input[i], seed));
        }
    }
}

#[kernel]
fn edited(is_edited: &bool, input: Array<u32>, mut output: Array<u32>, first: u32, extra: u32, last: u32) {
    workgroup(1, 1);
    work(input, output, first);
    output[0] = extra;
    match is_edited {
        true => work(input, output, extra),
        false => {}
    }
    work(input, output, last);
    let mut total = 0;
    for i in 0..last {
        total += square(total + input[i]);
    }
    output[1] = total;
}

#[test]
fn an_edit_renames_nothing_after_it() {
    let texts = [false, true].map(|is_edited| {
        let build = move |_: &Machine| edited(&is_edited);
        let mut generator = Generator::new();
        generator.format("Q8_K").operation(quantloom::Operation::Gather).kernel("edited", build).listings();
        let tree = generator.generate().unwrap();
        let is_read = |path: &str| path.contains("/custom/edited.") && !path.ends_with(".spv");
        let files = tree.files().filter(|(path, _)| is_read(path));
        let files = files.map(|(path, text)| (path.to_owned(), String::from_utf8(text.to_vec()).unwrap()));
        files.chain([("the IR".to_owned(), edited(&is_edited).unwrap().to_string())]).collect::<Vec<_>>()
    });
    assert_eq!(texts[0].len(), Target::defaults().len() + 1);
    for ((path, before), (_, after)) in texts[0].iter().zip(&texts[1]) {
        let diff = TextDiff::from_lines(before, after);
        let count = |tag| diff.iter_all_changes().filter(|change| change.tag() == tag).count();
        assert!(count(ChangeTag::Insert) > 8 && count(ChangeTag::Delete) == 0, "{path}:\n{}", diff.unified_diff());
    }
}

#[test]
fn the_ir_reads_as_text() {
    #[kernel]
    fn sample(input: Array<u32>, mut output: Array<u32>, count: u32) {
        workgroup(32, 2);
        let mut total = 1;
        for i in (thread_index()..count).step_by(32) {
            let before = total;
            total += square(input[i] + 1);
            output[i] = mix(before, total);
        }
    }
    let wanted = "\
kernel sample: 32 threads, 2 resident
input @input
output @output

fn mix(a: u32, b: u32) -> u32 {
  let a_b_choice: u32 = if a > b {
    a / (b + 1)
  } else {
    b - a
  }
  a_b_choice
}

fn sample(input: *@input, output: *@output, count: u32) {
  var total: u32 = 1
  for i: u32 in thread()..count step 32 {
    let before: u32 = total
    let input_i_sum: u32 = load<u32>(input, i) + 1
    total = total + (input_i_sum * input_i_sum)
    let before_total_mix: u32 = mix(before, total)
    store(output, i, before_total_mix)
  }
}
";
    pretty_assertions::assert_eq!(sample().unwrap().to_string(), wanted);
}

const RISING: [i8; 16] = [-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7];
const SQUARES: [i8; 16] = [0, 1, 4, 9, 16, 25, 36, 49, 64, 81, 100, 121, -1, -4, -9, -16];

const LEVELS: Table = Table { name: "levels", words: &[7, 8, 9] };
const CAPITALISED: Table = Table { name: "Levels", words: &[4, 5, 6] };

/// [`twins`], where the first table ends in `last`.
fn twins_with(last: u32) -> Result<Kernel, quantloom_dsl::Error> {
    twins(&Table { name: "levels", words: &[1, 2, last] })
}

/// Its pointers' names differ only by an underscore.
#[dsl]
fn add_words(row_1: Array<u32>, row1: Array<u32>) -> u32 {
    row_1[0] + row1[1]
}

/// Has two of everything that the compiler or its author names, and names that the compiler uses itself.
#[kernel]
fn twins(first_levels: &Table, input: Array<u32>, mut output: Array<u32>, zero: u32, parameters: u32) {
    workgroup(1, 1);
    output[0] = lookup(RISING, input[0], false);
    output[1] = lookup(SQUARES, input[0], true);
    output[2] = lookup_dot(SQUARES, input[0], (0x0101_0101, 0), 0) as u32;
    output[3] = first_levels.array()[zero + 2];
    output[4] = CAPITALISED.array()[parameters];
    output[5] = LEVELS.array()[parameters];
    let words = shared::<u32>(1);
    words[0] = 10;
    let first = words;
    let words = shared::<u32>(2);
    words[1] = 20;
    output[6] = add_words(first, words);
}

#[test]
fn namesakes_keep_their_own_values_on_every_device() {
    let word = |bytes: [i8; 4]| u32::from_le_bytes(bytes.map(i8::cast_unsigned));
    let wanted = [word([-7, -5, -3, -1]), word([4, 16, 36, 64]), 1 + 4 + 9 + 16, 3, 5, 8, 30];
    for device in common::devices() {
        let (input, output) = (device.buffer(&[0x21, 0x43, 0x65, 0x87]).unwrap(), device.allocate(28).unwrap());
        let arguments = vec![(&input).into(), (&output).into(), 0u32.into(), 1u32.into()];
        device.run(&[device.load(&twins_with(3).unwrap()).unwrap().launch(1, arguments).unwrap()]).unwrap();
        assert_eq!(output.read().unwrap(), wanted.map(u32::to_le_bytes).concat(), "{}", device.kind());
    }
}

#[test]
fn tables_of_one_name_each_have_a_file() {
    let mut generator = Generator::new();
    generator.format("Q8_K").operation(quantloom::Operation::Gather);
    let tree = generator.kernel("a", |_| twins_with(3)).kernel("b", |_| twins_with(4)).generate().unwrap();
    for target in Target::defaults().into_iter().filter(|target| target.facts().binds_tables) {
        let file = |name: &str| tree.file(&format!("{target}/custom/{name}")).unwrap();
        let manifest: Value = serde_json::from_slice(file("manifest.json")).unwrap();
        for (listed, last) in manifest["kernels"].as_array().unwrap().iter().zip([3, 4]) {
            let files = listed["tables"].as_array().unwrap().iter().map(|table| file(table["file"].as_str().unwrap()));
            let kernel: Kernel =
                quantloom_codegen::lower(twins_with(last).unwrap(), target, Default::default()).unwrap();
            let bytes = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
            let wanted = Vec::from_iter(kernel.tables().into_iter().map(|(_, words)| bytes(words)));
            assert!(wanted.len() >= 3);
            assert_eq!(Vec::from_iter(files), wanted, "{target}");
        }
    }
}
