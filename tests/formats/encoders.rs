//! Rows that are encoded into a table have the bytes of ggml's `quantize_row_*_ref`. Tables of floats are gathered.

use ggml_reference as ggml;
use quantloom::runtime::{Activations, Device, Element, Encode, Error, Ids, Samples, Shape};
use quantloom::{BUILT_IN, Codec, FLOATS};

use crate::answer_key::codec;
use crate::interpreter;

const WIDTH: usize = 1056;

/// The table, of twice as many rows as `values` has, once those have replaced the rows that `ids` name.
fn encode(device: &Device, codec: Codec, values: &[u8], element: Element, ids: &[i64]) -> Result<Vec<u8>, Error> {
    let shape = Shape::matrix(2 * ids.len(), WIDTH);
    let table = device.upload(codec, shape, &vec![0xee; shape.rows * shape.row_bytes(codec)])?;
    let list = device.buffer(&Vec::from_iter(ids.iter().flat_map(|id| id.to_le_bytes())))?;
    let input = Activations { data: &device.buffer(values)?, element, rows: ids.len(), stride: WIDTH };
    device.encode(&Encode { table: &table, ids: Ids::I64(&list), input })?;
    table.read()
}

fn encoders() -> Vec<Codec> {
    BUILT_IN.iter().copied().filter(Codec::can_encode).collect()
}

#[test]
fn the_named_rows_have_ggmls_bytes_and_the_others_keep_theirs() {
    let (device, ids) = (interpreter(), [9, 0, 4, 5, 11, 2]);
    let names = Vec::from_iter(encoders().iter().map(Codec::name));
    assert_eq!(names, ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL"]);
    for (codec, element) in encoders().into_iter().flat_map(|codec| Element::ALL.map(|element| (codec, element))) {
        let mut samples = Samples::new(&device, 3);
        let values = [samples.activations(3 * WIDTH), samples.awkward_activations(3 * WIDTH)].concat();
        let bytes = element.encode(&values);
        let table = encode(&device, codec, &bytes, element, &ids).unwrap();
        let block_bytes = codec.block_bytes() as usize;
        let mut want = vec![0xee; table.len()];
        for (&id, row) in ids.iter().zip(element.decode(&bytes).chunks(WIDTH)) {
            let blocks = want[id as usize * WIDTH / 32 * block_bytes..].chunks_mut(block_bytes);
            for (block, values) in blocks.zip(row.chunks(32)) {
                block.copy_from_slice(&ggml::encode(codec.gguf_type(), values));
                // Here ggml's indices are uninitialised memory. Ours name the level that is nearest to zero.
                if codec.name() == "IQ4_NL" && values.iter().all(|value| value.abs() < 1e-15) {
                    block[2..].fill(0x88);
                }
            }
        }
        for (index, (got, want)) in table.chunks(block_bytes).zip(want.chunks(block_bytes)).enumerate() {
            assert_eq!(got, want, "{} from {element:?}, block {index}", codec.name());
        }
    }
}

/// ggml leaves these undefined.
#[test]
fn a_value_that_is_not_finite_counts_as_zero() {
    let device = interpreter();
    let mut values = Samples::new(&device, 3).activations(WIDTH);
    for codec in encoders() {
        let [zero, others @ ..] = [0.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY].map(|value| {
            values[37] = value;
            encode(&device, codec, &Element::F32.encode(&values), Element::F32, &[1]).unwrap()
        });
        assert!(others.iter().all(|other| *other == zero), "{}", codec.name());
    }
}

#[test]
fn a_bad_id_writes_nothing_and_a_format_with_no_encoder_is_named() {
    let (device, values) = (interpreter(), Element::F32.encode(&[1.0; WIDTH]));
    for id in [2, -1, 1 << 32] {
        assert!(encode(&device, codec("Q8_0"), &values, Element::F32, &[id]).unwrap().iter().all(|&byte| byte == 0xee));
        assert_ne!(device.take_status().unwrap(), 0, "id {id} went unnoticed");
    }
    let error = encode(&device, codec("MXFP4"), &values, Element::F32, &[0]).unwrap_err().to_string();
    assert!(error.contains("MXFP4") && error.contains("encode"), "{error}");
}

#[test]
fn a_table_of_floats_is_gathered_to_each_element() {
    let (device, width, ids) = (interpreter(), 77, [4, 0, 4, 2]);
    let values = Samples::new(&device, 5).awkward_activations(512)[..5 * width].to_vec();
    for (&codec, stored) in FLOATS.iter().zip([Element::F32, Element::F16, Element::Bf16]) {
        let bytes = stored.encode(&values);
        let table = device.upload(codec, Shape::matrix(5, width), &bytes).unwrap();
        let rows = ids.map(|id| stored.decode(&bytes)[id as usize * width..][..width].to_vec()).concat();
        for element in Element::ALL {
            assert_eq!(device.gather(&table, &ids, element).unwrap(), element.encode(&rows), "{}", codec.name());
        }
    }
}
